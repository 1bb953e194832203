"""How much of the log a version has counted, and what the log has gained or lost since."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

from pydantic import BaseModel
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.model.live.clock import now
from gace_core.model.live.layers import Counted
from gace_core.model.manifest import Manifest
from gace_core.model.stored_ranker import live_statistics_of
from gace_core.spark.timeline import local_day
from gace_core.storage.delta_files import snapshot_of
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.log_rows import log_rows
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import finished_versions, trained_until


class Position(BaseModel):
    """The sums are those of the rows in `files` that were known before the cutoff.

    One write of it commits a refresh, so a killed one has counted nothing.
    """

    counted: Counted
    files: list[str] = []
    """Of the table `impressions`, relative to it. A Delta table's files never change."""
    reading: str = ""
    """What decided how they were read."""
    embedded: str = ""
    """The `mark` as of which `embeddings` was last refreshed."""

    @property
    def mark(self) -> str:
        return fingerprint(self.counted.cutoff, self.files, self.reading)

    @classmethod
    def load(cls, warehouse: Warehouse, manifest: Manifest) -> Self:
        if stored := storage.read_json(_path(warehouse, manifest.base_version)):
            return cls.model_validate(stored)
        end = trained_until(warehouse, manifest) + period_of(manifest) + 1
        return cls(counted=Counted(cutoff=min(end, now())))

    def save(self, warehouse: Warehouse, version: str) -> None:
        storage.write_json(_path(warehouse, version), self.model_dump())

    def is_whole(self, warehouse: Warehouse, version: str) -> bool:
        return bool(self.reading) and _layers_exist(warehouse, version, self.counted)


def _layers_exist(warehouse: Warehouse, version: str, counted: Counted) -> bool:
    folders = (warehouse.export(f"{version}/{layer.name}") for layer in counted.layers)
    return all(map(storage.exists, folders))


def discard_sums(warehouse: Warehouse) -> None:
    """Every version will count the log anew, up to the cutoff that it had."""
    for version in finished_versions(warehouse):
        storage.remove_folder(_trained_path(warehouse, version))
        if stored := storage.read_json(_path(warehouse, version)):
            Position(counted=Counted(cutoff=stored["counted"]["cutoff"])).save(warehouse, version)


def note_trained_sums(warehouse: Warehouse, version: str, counted: Counted) -> None:
    storage.write_json(_trained_path(warehouse, version), counted.model_dump())


def trained_sums(warehouse: Warehouse, manifest: Manifest) -> Counted | None:
    """Those at which a warm start ended, if they are still there. A replay can begin with them."""
    stored = storage.read_json(_trained_path(warehouse, manifest.version))
    if not stored:
        return None
    counted = Counted.model_validate(stored)
    return counted if _layers_exist(warehouse, manifest.base_version, counted) else None


def period_of(manifest: Manifest) -> int:
    return live.period if (live := live_statistics_of(manifest)) else 0


def known_between(start: int | None, end: int | None, period: int, zone: str) -> Column:
    """The days let Spark pass over the other partitions."""
    instant = F.col("time")
    is_known = F.lit(True) if end is None else instant < F.timestamp_micros(F.lit(end - period))
    if start is None:
        return is_known
    is_later = F.col("day") >= local_day(start - period, zone)
    return is_known & is_later & (instant >= F.timestamp_micros(F.lit(start - period)))


@dataclass(frozen=True)
class Change:
    before: Position
    """Without layers, if all must be counted anew."""
    after: Position
    """With the layers of `before`."""
    rows: DataFrame | None
    """As `log_rows`. A row that has gone has a negative `weight`."""

    @classmethod
    def until(cls, spark: SparkSession, config: Config, manifest: Manifest, cutoff: int) -> Self:
        """A cutoff never goes back."""
        warehouse = Warehouse(config.warehouse)
        before, table = Position.load(warehouse, manifest), warehouse.table("impressions")
        snapshot, start = snapshot_of(table.path), before.counted.cutoff
        cutoff, had = max(cutoff, start), {f"{table.path}/{name}" for name in before.files}
        reading, has = fingerprint(snapshot.schema, config.timezone), set(snapshot.files)
        is_continued = (
            snapshot.is_plain
            and before.reading == reading
            and before.is_whole(warehouse, manifest.base_version)
            and all(map(storage.exists, had - has))
        )
        if not is_continued:
            before = Position(counted=Counted(cutoff=start))
        after = Position(
            counted=Counted(cutoff=cutoff, layers=before.counted.layers),
            files=[path.removeprefix(f"{table.path}/") for path in snapshot.files],
            reading=reading,
            embedded=before.embedded,
        )

        def known(rows: DataFrame, since: int | None, end: int) -> DataFrame:
            rows = rows.where(known_between(since, end, period_of(manifest), config.timezone))
            return log_rows(rows, config.impressions)

        def read(files: set[str]) -> DataFrame:
            return table.read_files(spark, replace(snapshot, files=sorted(files)))

        if not is_continued:
            return cls(before, after, known(table.read(spark), None, cutoff))
        parts = [known(read(has - had), None, cutoff)] if has - had else []
        if had - has:
            parts.append(known(read(had - has), None, start).withColumn("weight", -F.col("weight")))
        first_day = f"{table.path}/day={local_day(start - period_of(manifest), config.timezone)}"
        if cutoff > start and (waiting := {path for path in had & has if path > first_day}):
            parts.append(known(read(waiting), start, cutoff))
        return cls(before, after, reduce(DataFrame.union, parts) if parts else None)


def _path(warehouse: Warehouse, version: str) -> str:
    return warehouse.stamp(f"counted-{version}")


def _trained_path(warehouse: Warehouse, version: str) -> str:
    return warehouse.stamp(f"trained-sums-{version}")
