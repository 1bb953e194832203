"""Feeds a day of a real log to `refresh` hour by hour, and holds `Ranker` against the replay.

    python benchmarks/hourly.py CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]

The log must have gace's own column names. The days before its last whole one train the version.
Then come late rows, late clicks, `forget` and a promotion, each followed by a recount.
"""

import sys
import time
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from scipy.special import expit, logit

import gace_core
from gace_core.batch.scorer import Scorer
from gace_core.commands.forget import forget
from gace_core.commands.refresh import refresh
from gace_core.commands.releases import promote
from gace_core.commands.training import train_ctr
from gace_core.config import Config
from gace_core.ingest.traffic import Traffic, traffic_alarms
from gace_core.model.live.statistics import AD, USER
from gace_core.model.stored_ranker import live_statistics_of
from gace_core.train.ctr.shards import row_identity
from gace_core.update.log_changes import Position
from gace_core.warehouse.live import live_rows, require_live
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.tables import Warehouse

HOUR = timedelta(hours=1)
KEY = ["user_id", "ad_id", "page_id", "time"]


def served(config: Config, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with the score that `Ranker` gives each at its time, from the export as it is."""
    ranker, rows = (
        gace_core.Ranker.load(f"{config.warehouse}/exports"),
        rows[KEY].assign(served=0.0),
    )
    for (user, page, at), own in rows.groupby(["user_id", "page_id", "time"]):
        rows.loc[own.index, "served"] = ranker.score(
            user_id=user, page_id=page, ads=list(own["ad_id"]), time=at
        )
    return rows


def replay_difference(spark: SparkSession, config: Config, rows: pd.DataFrame) -> float:
    """The largest between `served` and the backtest's code, with the same weights and shift."""
    warehouse = Warehouse(config.warehouse)
    live, log = (
        require_live(warehouse),
        read_log(spark, config).withColumn("identity", row_identity()),
    )
    with ExitStack() as cleanup:
        scorer = Scorer.of(config, live, live_rows(spark, warehouse, live), cleanup)
        found = scorer.replayed(F.col("time") >= rows["time"].min().to_pydatetime()).join(
            log, "identity"
        )
        shifts = warehouse.table("served_scores").read(spark).select("identity", "shift")
        found = found.join(shifts, "identity")
        both = rows.merge(
            found.select(*KEY, "score", "shift").distinct().toArrow().to_pandas(), "left", KEY
        )
    return float(
        np.max(
            abs(both["served"].to_numpy() - expit(logit(both["score"]) + both["shift"]).to_numpy())
        )
    )


def miscount(config: Config, log: pd.DataFrame) -> float:
    """The largest difference of a stored sum by ad or user from pandas' over the true log."""
    warehouse = Warehouse(config.warehouse)
    manifest = require_live(warehouse)
    live, counted = live_statistics_of(manifest), Position.load(warehouse, manifest).counted
    assert live
    stores, worst = counted.stores(warehouse.export(manifest.version), live.sides), 0.0
    age = (
        counted.cutoff
        - log["time"].dt.tz_convert(None).astype("datetime64[us]").astype(np.int64).to_numpy()
    )
    shares = np.exp2(-age.clip(min=0)[:, None] / live.lives) * (age > 0)[:, None]
    terms = np.stack([shares, shares * log["click"].to_numpy()[:, None]], axis=2)
    keys = [key for own in live.keys.values() for key in own]
    for name in (AD, USER):
        expected = pd.DataFrame(terms.reshape(len(log), -1)).groupby(log[name].to_numpy()).sum()
        hashes, at = (
            live.hashes(pa.table({name: list(expected.index)})),
            np.full(len(expected), counted.cutoff),
        )
        sums = live.read(stores, hashes, at, at)["sums"].reshape(-1, *live.shape)[
            :, keys.index((name,)), :, :2
        ]
        worst = max(worst, abs(sums.reshape(len(expected), -1) - expected.to_numpy()).max())
    return worst


def false_refusals(log: pd.DataFrame, factor: float) -> str:
    """The rules of a refresh, for every hour of the log against that hour of earlier days."""
    sums = log.groupby([log["time"].dt.hour.rename("hour"), log["time"].dt.date, "page_id"])[
        "click"
    ].agg(["size", "sum"])
    refused, hours = [], 0
    for hour, own in sums.groupby("hour"):
        days: dict[date, dict[str | None, Traffic]] = {}
        for (_, day, page), counts in own.iterrows():
            days.setdefault(day, {})[page] = Traffic(*counts)
        hours += len(days)
        found = (
            [a.text for a in traffic_alarms(days, day, False, factor, f"{hour}:00")] for day in days
        )
        refused += [texts[0] for texts in found if texts]
    return f"{len(refused)} of {hours} hours refused: {refused}"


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
    print(false_refusals(log, config.nightly.max_change))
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
