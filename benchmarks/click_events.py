"""Gives a real log its clicks as events, and holds what is stored against its column of clicks.

    python -m benchmarks click_events deskdrop|ebnerd DATA_FOLDER EMPTY_FOLDER [HOURS]

Deskdrop has real events, which go by user and ad. EB-NeRD's are made from its labels, with
log-normal delays and by `impression_id`. Its last 24 HOURS arrive one by one, and each hour's
clicks come with their impressions, an hour before them or an hour after them.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

import gace_core
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.config import Config
from gace_core.spark.session import preload_models
from gace_core.warehouse.tables import Warehouse
from tests.support.mishaps import HOUR, deliver, settings
from tests.support.recounts import miscount

MEDIAN_SECONDS, MOST_SECONDS = 100, 7200


def read(path: Path) -> pd.DataFrame:
    rows = pd.read_parquet(path).astype({"user_id": str, "ad_id": str})
    return rows.assign(time=pd.to_datetime(rows["time"], utc=True))


def deskdrop(spark: SparkSession, data: Path, folder: Path) -> tuple[Config, pd.DataFrame]:
    log, likes = read(data / "impressions.parquet"), read(data / "likes.parquet")
    keys = ["clicks.path=clicks", "clicks.window=365d", "impressions.columns.page_id=null"]
    deliver(folder, "all", log.drop(columns="click"))
    deliver(folder, "all", likes, "clicks")
    train_ctr(spark, config := settings(folder, *keys))
    refresh(spark, config)
    return config, log


def ebnerd(spark: SparkSession, data: Path, folder: Path) -> tuple[Config, pd.DataFrame]:
    log, random = read(data / "impressions.parquet"), np.random.default_rng(0)
    count, dusk = int(sys.argv[4]) if sys.argv[4:] else 24, log["time"].max().floor("D") - 4 * HOUR
    dawn = dusk - count * HOUR
    log = log[log["time"] < dusk].assign(id=lambda rows: rows.index.astype(str))
    clicks = log.loc[log["click"] == 1, ["id", "time"]]
    delays = (random.lognormal(0, 2, len(clicks)) * MEDIAN_SECONDS).clip(max=MOST_SECONDS)
    clicks["time"] += pd.to_timedelta(delays.round(), "s")
    # By the last refresh, every click has happened and has arrived.
    clicks["time"] = clicks["time"].clip(upper=dusk - pd.Timedelta(seconds=1))
    hours = (clicks["time"] - dawn) // HOUR
    arrivals = (hours + (hours >= 0) * random.integers(-1, 2, count)[hours.clip(0)]).clip(
        upper=count - 1
    )
    keys = ["clicks.path=clicks", "impressions.columns.impression_id=id", "refresh.every=1h"]
    shown, seconds = log.drop(columns="click"), []
    deliver(folder, "first", shown[shown["time"] < dawn])
    deliver(folder, "first", clicks[arrivals < 0], "clicks")
    train_ctr(spark, config := settings(folder, *keys))
    for hour in range(count):
        deliver(folder, str(hour), shown[(shown["time"] - dawn) // HOUR == hour])
        deliver(folder, str(hour), clicks[arrivals == hour], "clicks")
        started, until = time.monotonic(), (dawn + (hour + 1) * HOUR).to_pydatetime()
        refresh(spark, config, until=until)
        seconds.append(time.monotonic() - started)
    print(f"A refresh takes a median of {np.median(seconds):.0f} s")
    return config, log


def main() -> None:
    spark = gace_core.start_spark(small=True)
    preload_models(spark)
    play = {"deskdrop": deskdrop, "ebnerd": ebnerd}[sys.argv[1]]
    config, log = play(spark, Path(sys.argv[2]), Path(sys.argv[3]).resolve())
    columns = ["user_id", "ad_id", "time", "click"]
    stored = Warehouse(config.warehouse).table("impressions").read(spark).select(*columns)
    counts = stored.toArrow().to_pandas().astype(log[columns].dtypes).value_counts()
    differing = counts.sub(log[columns].value_counts(), fill_value=0).abs().sum()
    print(f"{len(log):,} rows with {log['click'].sum():,} clicks, of which {differing:,.0f} differ")
    print(f"The sums are at most {miscount(config, log):.0e} from a recount of the column")


if __name__ == "__main__":
    main()
