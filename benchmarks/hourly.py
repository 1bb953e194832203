"""Feeds a day of a real log to `refresh` hour by hour, and holds `Ranker` against the replay.

    python -m benchmarks hourly CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]

The log must have gace's own column names. The days before its last whole one train the version.
Then come late rows, late clicks, `forget` and a promotion, each followed by a recount.
"""

import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

import gace_core
from gace_core.commands.forget import forget
from gace_core.commands.refresh import refresh
from gace_core.commands.releases import promote
from gace_core.commands.training import train_ctr
from tests.support.recounts import KEY, miscount, replay_difference, served

HOUR = timedelta(hours=1)


def main() -> None:
    path, folder, spark = sys.argv[1], Path(sys.argv[2]).resolve(), gace_core.start_spark()
    log = pd.read_parquet(gace_core.load_config(path).impressions.path)[[*KEY, "click"]]
    log = log.astype(dict.fromkeys(KEY[:3], str)).assign(
        time=pd.to_datetime(log["time"], utc=True), id=log.index
    )
    own = [
        f"warehouse={folder / 'warehouse'}",
        f"impressions.path={folder / 'log'}",
        "refresh.every=1h",
    ]
    config = gace_core.load_config(
        path, [*own, "impressions.columns.impression_id=id", *sys.argv[3:]]
    )
    (folder / "log").mkdir(parents=True)
    start = log["time"].max().floor("D") - 24 * HOUR

    def deliver(name: str, rows: pd.DataFrame, hour: int | None) -> None:
        rows.to_parquet(folder / f"log/{name}.parquet", index=False)
        if hour is not None:
            refresh(spark, config, until=start + hour * HOUR)

    def of_hour(hour: int) -> pd.DataFrame:
        return log[log["time"].between(start + hour * HOUR, start + (hour + 1) * HOUR, "left")]

    deliver("first", log[log["time"] < start], None)
    train_ctr(spark, config)
    refresh(spark, config, until=start)
    scored, seconds = [], []
    for hour in range(24):
        scored.append(served(config, of_hour(hour)))
        began = time.monotonic()
        deliver(str(hour), of_hour(hour), hour + 1)
        seconds.append(time.monotonic() - began)
    rows = pd.concat(scored)
    print(f"24 refreshes, with a median of {np.median(seconds):.1f} s")
    difference = replay_difference(spark, config, rows)
    print(f"{len(rows):,} scores differ from the replay's by at most {difference:.1e}")

    def recount(event: str, truth: pd.DataFrame) -> None:
        print(f"After {event}, a sum is off by at most {miscount(config, truth):.1e}", flush=True)

    late, clicks = of_hour(24)[::10], of_hour(25).query("click == 1")[::2]
    deliver("24", of_hour(24).drop(late.index), 25)
    deliver(
        "25",
        of_hour(25).assign(click=lambda rows: rows["click"] * ~rows.index.isin(clicks.index)),
        26,
    )
    deliver("late", pd.concat([late, clicks]), 26)
    recount("late rows and clicks", log)
    gone = log["user_id"].isin(log["user_id"].unique()[:50])
    log[gone][["user_id"]].drop_duplicates().to_csv(folder / "gone.csv", index=False)
    forget(spark, config, users=str(folder / "gone.csv"))
    log = log.assign(click=log["click"] * ~gone, time=log["time"].where(~gone, log["time"].max()))
    recount("forget", log)
    train_ctr(spark, config)
    deliver("26", of_hour(26), 27)
    promote(spark, config, force=True, accept=True)
    recount("a promotion", log)


if __name__ == "__main__":
    main()
