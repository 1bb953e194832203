"""Counts the outages that are marked in real logs, as they are and with their last clicks removed.

    python -m benchmarks first_logs DATA_FOLDER

In the second trial of each log, the last 30% of its rows lose their clicks.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

import gace_core
from gace_core.ingest.stage import on_ingested
from gace_core.warehouse.outages import in_words, stored_outages
from tests.support.helpers import configure

NO_VISITS = {"user_id": None, "page_id": None}
TOTALS = NO_VISITS | {"count": "impressions", "click": "clicks"}
LOGS: dict[str, dict[str, str | None]] = {
    "ranklens/impressions": {"ad_id": "item_id", "time": "time_ms"},
    "ebnerd/impressions": {},
    "deskdrop/impressions": {"page_id": None},
    "kuairand/log_*": {
        "ad_id": "video_id",
        "page_id": "tab",
        "time": "time_ms",
        "click": "is_click",
    },
    "movielens-1m/ratings": {
        "ad_id": "item_id",
        "page_id": None,
        "time": "timestamp",
        "click": "label",
    },
    "trivago/impressions": {},
    "ipinyou/impressions": {"user_id": None, "ad_id": "creative_id", "page_id": "ad_exchange"},
    "adwords/totals": TOTALS,
    "upworthy/totals": TOTALS,
}


def marks(spark: SparkSession, log: pd.DataFrame, columns: dict[str, str | None]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        log.to_parquet(f"{folder}/log.parquet", coerce_timestamps="us")
        source = {"path": "log.parquet", "columns": columns}
        config = configure(Path(folder), impressions=source, ads=None)
        with on_ingested(spark, config) as (scope, _):
            outages, counted = stored_outages(scope.output), scope.impressions(spark).count()
    lines = (f"\n    {in_words(outage, 'UTC')}" for outage in outages)
    return f"{len(outages)} mark(s), with {1 - counted / len(log):.2%} of the rows{''.join(lines)}"


def main() -> None:
    spark = gace_core.start_spark()
    for name, columns in LOGS.items():
        log = pd.concat(map(pd.read_parquet, Path(sys.argv[1]).glob(f"{name}.parquet")))
        times, click = log[columns.get("time", "time")], columns.get("click", "click")
        broken = log.assign(**{str(click): log[click] * (times < times.quantile(0.7))})
        print(f"{name}: {marks(spark, log, columns)}", flush=True)
        print(f"  broken: {marks(spark, broken, columns)}", flush=True)


if __name__ == "__main__":
    main()
