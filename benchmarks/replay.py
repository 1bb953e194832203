"""Replays a log night by night, as a scheduler would see it, and checks it against a fresh build.

    python -m benchmarks replay CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]

The first day trains a version, and the seventh a candidate that is then promoted. Day 3 comes
twice, a fifth of day 5 comes a night late, and night 10 is skipped.
"""

import shutil
import sys
import time
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

import gace_core
from gace_core.batch.embedding import trained_rows
from gace_core.commands.nightly import nightly
from gace_core.commands.releases import promote
from gace_core.commands.training import train_ctr
from gace_core.config import Config
from gace_core.ingest.stage import ingest
from gace_core.model.features.interaction import Count, by_fold
from gace_core.training.graph.stage import build_graph
from gace_core.update.changed_vectors import with_missing_ads
from gace_core.update.scorers import served_scorer
from gace_core.update.target import Target
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

RETRAINED, DOUBLED, LATE, SKIPPED = 7, 3, 5, 10


def stored(spark: SparkSession, config: Config, name: str) -> DataFrame:
    return Warehouse(config.warehouse).table(name).read(spark)


def night(spark: SparkSession, config: Config, day: date) -> str:
    try:
        nightly(spark, config, day)
    except gace_core.InputError as alarm:
        nightly(spark, config, day, accept=True)
        return "accepted:" + str(alarm).splitlines()[1]
    return ""


def auc(spark: SparkSession, config: Config, rows: DataFrame, refreshed: bool = True) -> float:
    state = State.load(Warehouse(config.warehouse))
    target = Target.of(spark, config, state, state.require_live())
    with ExitStack() as cleanup:
        if refreshed:
            scorer = served_scorer(target, state, cleanup)
        else:
            trained = trained_rows(spark, state.warehouse, target.manifest).drop(
                "neighbours", "weights"
            )
            scorer = served_scorer(target, state, cleanup, with_missing_ads(trained, rows, target))
        scored = scorer.scored(rows, ["click"]).toArrow()
    return roc_auc_score(scored["click"], scored["score"])


def check_equal(spark: SparkSession, replayed: Config, fresh: Config) -> None:
    columns = ["user_id", "ad_id", "page_id", "time", "click"]
    ours, theirs = (
        stored(spark, config, "impressions").select(*columns) for config in (replayed, fresh)
    )
    assert ours.exceptAll(theirs).union(theirs.exceptAll(ours)).isEmpty()
    tables = stored(spark, replayed, "ad_stats"), stored(spark, fresh, "nodes").where("has_history")
    nights, built = (table.orderBy("ad_id").toArrow().to_pandas() for table in tables)
    assert list(nights["ad_id"]) == list(built["ad_id"])
    counts = [
        by_fold(np.stack(table["counts"]))[..., : Count.EXPECTED_CLICKS]
        for table in (nights, built)
    ]
    np.testing.assert_array_equal(counts[0], counts[1])
    print(
        f"{ours.count():,} impressions and the counts of {len(built):,} ads equal the fresh build's"
    )


def joined(spark: SparkSession, config: Config, log: DataFrame) -> pd.DataFrame:
    """Every row after the first day, with the vector of the version that was live."""
    versions = stored(spark, config, "embedding_history").groupBy("model_version")
    parts = [
        gace_core.join_as_of(
            log.where(F.unix_micros("time") >= begins), config.warehouse, name
        ).toPandas()
        for name, begins in versions.agg(F.unix_micros(F.min("valid_from"))).collect()
    ]
    rows = pd.concat(parts).dropna(subset="embedding").sort_values("model_version")
    return rows.drop_duplicates("row", keep="last").sort_values("row")


def main() -> None:
    path, folder = sys.argv[1], Path(sys.argv[2]).resolve()

    def settings(name: str, files: str | None) -> Config:
        own = [f"impressions.path={folder / files}"] if files else []
        return gace_core.load_config(
            path, [f"warehouse={folder / name}", "refresh.every=never", *own, *sys.argv[3:]]
        )

    spark, source = gace_core.start_spark(), settings("source", None)
    ingest(spark, source)
    log = stored(spark, source, "impressions").selectExpr(
        "user_id", "ad_id", "page_id", "time", "click", "day", "xxhash64(source, source_row) AS row"
    )
    names = source.impressions.columns.model_dump(exclude_none=True)
    rows = log.toArrow().to_pandas()
    days = [part for _, part in rows.groupby("day")]

    def deliver(part: pd.DataFrame, name: str) -> None:
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        part[list(names)].rename(columns=names).to_parquet(folder / name, index=False)

    for number, part in enumerate(days[:-1]):
        deliver(part, f"clean/{number}.parquet")
    config, fresh = settings("replayed", "arrived"), settings("fresh", "clean")
    last_day, late = log.where(F.col("day") == days[-1]["day"].iloc[0]), days[LATE - 1][::5]
    for number, part in enumerate(days, start=1):
        if number == len(days):
            train_ctr(spark, fresh)
            figures = (
                auc(spark, config, last_day, False),
                auc(spark, config, last_day),
                auc(spark, fresh, last_day),
            )
            print(
                "Last day's AUC: {:.4f} without nights, {:.4f} replayed, {:.4f} fresh".format(
                    *figures
                )
            )
            shutil.copytree(config.warehouse, folder / "flipped")
            shutil.copytree(folder / "arrived", folder / "other")
            deliver(part.assign(click=1 - part["click"]), "other/flipped.parquet")
        deliver(part.drop(late.index, errors="ignore"), f"arrived/{number}.parquet")
        if number == DOUBLED:
            deliver(part, "arrived/again.parquet")
        if number == LATE + 1:
            deliver(late, "arrived/late.parquet")
        if number == 1:
            train_ctr(spark, config)
        if number != SKIPPED:
            started = time.monotonic()
            remark = night(spark, config, part["day"].iloc[0])
            print(
                f"Night {number}: {len(part):,} rows, {time.monotonic() - started:.0f} s {remark}",
                flush=True,
            )
        if number == RETRAINED:
            train_ctr(spark, config)
            print(promote(spark, config).notes[0])

    deliver(days[-1], "clean/last.parquet")
    build_graph(spark, fresh)
    check_equal(spark, config, fresh)
    found = joined(spark, config, log)
    dawn = pd.to_datetime(found["day"]).dt.tz_localize(config.timezone)
    assert (found["valid_from"].dt.tz_localize("UTC") <= dawn).all()
    assert len(found) == len(rows) - len(days[0])
    flipped = settings("flipped", "other")
    night(spark, flipped, days[-1]["day"].iloc[0])
    np.testing.assert_allclose(
        np.stack(found["embedding"]), np.stack(joined(spark, flipped, log)["embedding"]), atol=1e-6
    )
    print(f"{len(found):,} rows have a vector from before their day; flipping a day moves none")


if __name__ == "__main__":
    main()
