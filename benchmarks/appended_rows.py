"""The time to store 20,000 rows that were appended to a Delta table, as that table grows.

    python -m benchmarks appended_rows EMPTY_FOLDER [STORED_ROWS]

A version is live, so all checks run. The larger table has 100,000 rows a day.
"""

import sys
import time
from pathlib import Path
from statistics import median

import gace_core
from gace_core.commands.training import train_vgae
from gace_core.ingest.stage import ingest

CONFIGURATION = "{warehouse: warehouse, impressions: {path: source}, vgae: {epochs: 1}}"
FEW, APPENDED, TRIALS, PER_DAY, START = 40_000, 20_000, 5, 100_000, 1_700_006_400


def main() -> None:
    folder, many = Path(sys.argv[1]).resolve(), int((sys.argv[2:] or ["40_000_000"])[0])
    folder.mkdir(parents=True)
    (folder / "gace.yaml").write_text(CONFIGURATION)
    spark, config = gace_core.start_spark(), gace_core.load_config(folder / "gace.yaml")

    def append(first: int, end: int) -> None:
        rows = spark.range(first, end).selectExpr(
            "pmod(hash(id), 1000000) AS user_id",
            "pmod(hash(id, 1), 1000) AS ad_id",
            "pmod(id, 3) AS page_id",
            f"timestamp_seconds({START} + floor(id * 86400 / {PER_DAY})) AS time",
            "pmod(hash(id, 2), 20) = 0 AS click",
        )
        rows.write.save(f"file://{folder}/source", "delta", "append")

    def timed(start: int) -> float:
        seconds = []
        for first in range(start, start + TRIALS * APPENDED, APPENDED):
            append(first, first + APPENDED)
            began = time.monotonic()
            assert f"{APPENDED:,} rows read" in str(ingest(spark, config))
            seconds.append(time.monotonic() - began)
        return median(seconds)

    append(0, FEW)
    train_vgae(spark, config)
    # The first round only lets the JVM compile.
    few = [timed(FEW + number * TRIALS * APPENDED) for number in range(2)][-1]
    append(-many, 0)
    ingest(spark, config, accept=True)
    large = timed(FEW + 2 * TRIALS * APPENDED)
    print(f"{few:.1f} s at first, {large:.1f} s with {many:,} more stored: {large / few:.2f} times")


if __name__ == "__main__":
    main()
