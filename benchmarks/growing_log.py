"""The time of a night's ingest, as the stored log grows tenfold.

    python -m benchmarks growing_log EMPTY_FOLDER

Each night overwrites one file with the next day and a few stragglers, and passes a night's checks.
"""

import statistics
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import gace_core
from gace_core.config.loading import config_from
from gace_core.ingest.impressions import DueDays
from gace_core.ingest.stage import ingest
from gace_core.warehouse.tables import Warehouse

ROWS_A_DAY, STRAGGLERS, NIGHTS = 100_000, 50, 3
FIRST_DAY, FIRST_SECOND = date(2023, 11, 15), 1_700_006_400


def write_days(path: Path, first: int, stop: int) -> None:
    random, size = np.random.default_rng(first), (stop - first) * ROWS_A_DAY
    seconds = np.sort(random.integers(first * 86_400, stop * 86_400, size))
    seconds[:STRAGGLERS] -= random.integers(3600, size=STRAGGLERS) * bool(first)
    rows = {
        "id": random.integers(2**62, size=size),
        "user_id": random.integers(10**6, size=size),
        "ad_id": random.integers(10**5, size=size),
        "page_id": random.integers(3, size=size),
        "time": FIRST_SECOND + seconds,
        "click": (random.random(size) < 0.05).astype(int),
    }
    pyarrow.csv.write_csv(pa.table(rows), path)


def main() -> None:
    spark = gace_core.start_spark()
    for id_column in (None, "id"):
        folder, day = Path(sys.argv[1]).resolve() / str(id_column), 0
        folder.mkdir(parents=True)
        log = {"path": "today.csv", "columns": {"impression_id": id_column}}
        settings = {"warehouse": "warehouse", "impressions": log, "ads": {"path": "none"}}
        config = config_from(settings, folder / "gace.yaml")
        # The checks of a day's traffic begin once something is served.
        served = Warehouse(config.warehouse).table("embeddings")
        for stored_days in (10, 100):
            write_days(folder / "today.csv", day, stored_days)
            ingest(spark, config, [config.impressions])
            spark.range(1).write.format("delta").mode("ignore").save(served.path)
            seconds = []
            for day in range(stored_days + 1, stored_days + NIGHTS + 2):
                write_days(folder / "today.csv", day - 1, day)
                started, due = time.monotonic(), DueDays([FIRST_DAY + timedelta(day - 1)])
                ingest(spark, config, [config.impressions], due=due)
                seconds.append(time.monotonic() - started)
            median = statistics.median(seconds[1:])
            print(
                f"impression_id {id_column}, {stored_days} days stored: {median:.1f} s", flush=True
            )


if __name__ == "__main__":
    main()
