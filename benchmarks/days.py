"""A real log that is delivered one day at a time."""

import shutil
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Self

import pandas as pd
from pyspark.sql import SparkSession

import gace_core
from gace_core.commands.nightly import nightly
from gace_core.config import Config
from gace_core.ingest.stage import ingest
from gace_core.spark.embedded import start_embedded
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.tables import Warehouse

COLUMNS = ["user_id", "ad_id", "page_id", "time", "click"]


@dataclass(frozen=True)
class Days:
    spark: SparkSession
    path: str
    overrides: list[str]
    folder: Path
    rows: dict[date, pd.DataFrame]

    @classmethod
    def of(cls, path: str, folder: str, overrides: list[str]) -> Self:
        """Without a first or last day that has less than half of the usual rows."""
        spark, home = start_embedded(), Path(folder).resolve()
        whole = gace_core.load_config(path, [f"warehouse={home / 'whole'}"])
        ingest(spark, whole, [whole.impressions])
        names = whole.impressions.columns
        columns = [name for name in COLUMNS if getattr(names, name)] + ["count"] * bool(names.count)
        log = read_log(spark, whole).withColumnRenamed("impressions", "count")
        days = list(log.select(*columns, "day").toArrow().to_pandas().groupby("day"))
        usual = pd.Series([len(rows) for _, rows in days]).median()
        ends = days[0][0], days[-1][0]
        rows = {day: own[columns] for day, own in days if day not in ends or len(own) > usual / 2}
        return cls(spark, path, overrides, home / "first", rows)

    @property
    def config(self) -> Config:
        own = [f"warehouse={self.folder / 'warehouse'}", f"impressions.path={self.folder / 'log'}"]
        own += [f"impressions.columns.{name}={name}" for name in next(iter(self.rows.values()))]
        return gace_core.load_config(self.path, [*own, "scoring.top=0", *self.overrides])

    def branch(self, name: str) -> Self:
        """A copy, which goes its own way from here."""
        return replace(self, folder=shutil.copytree(self.folder, self.folder.with_name(name)))

    def deliver(self, *days: date) -> None:
        (self.folder / "log").mkdir(parents=True, exist_ok=True)
        for day in days:
            self.rows[day].to_parquet(self.folder / f"log/{day}.parquet", index=False)

    def night(self, day: date) -> None:
        self.deliver(day)
        nightly(self.spark, self.config, day, accept=True)

    def table(self, name: str) -> pd.DataFrame:
        return Warehouse(self.config.warehouse).table(name).read(self.spark).toArrow().to_pandas()

    def served(self, day: date) -> pd.DataFrame:
        """That day's rows with their `score` and `shift`."""
        log = read_log(self.spark, self.config).select(*COLUMNS, "identity")
        scores = self.table("served_scores")
        return log.toArrow().to_pandas().merge(scores[scores["day"] == day])
