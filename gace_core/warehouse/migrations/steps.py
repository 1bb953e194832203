"""Brings a warehouse of an earlier format up to date, before the first write to it."""

import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import reduce

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import BOOKKEEPING_COLUMNS
from gace_core.spark.caching import cached
from gace_core.spark.progress import step
from gace_core.spark.timeline import last_instant
from gace_core.storage.formats import FORMAT_VERSION
from gace_core.storage.locks import committing, sole_writer
from gace_core.warehouse.tables import (
    INPUT_TABLES,
    REPEATS,
    Table,
    Warehouse,
    repeats_type,
    schema_of,
)


@contextmanager
def writing(spark: SparkSession, warehouse: Warehouse) -> Iterator[None]:
    """Be the warehouse's one job, with no refresh at work."""
    with sole_writer(warehouse.root), committing_to(spark, warehouse):
        yield


@contextmanager
def committing_to(spark: SparkSession, warehouse: Warehouse) -> Iterator[None]:
    """Hold the lock for commits, with the warehouse in today's format."""
    with committing(warehouse.root):
        if warehouse.format_version() < FORMAT_VERSION:
            if warehouse.has_tables():
                with step(f"Migrating the warehouse to format {FORMAT_VERSION}"):
                    _migrate(spark, warehouse)
            storage.write_json(warehouse.stamp("format"), {"format_version": FORMAT_VERSION})
        yield


def _migrate(spark: SparkSession, warehouse: Warehouse) -> None:
    tables = list(filter(Table.exists, map(warehouse.table, INPUT_TABLES)))
    if tables:
        _keep_spellings(spark, warehouse, tables)
    if (log := warehouse.table("impressions")).exists():
        _note_ends_of_training(warehouse, log.read(spark))
        if REPEATS not in log.read(spark).columns:
            kind = repeats_type(log.read(spark)).elementType.toDDL()  # type: ignore[attr-defined]
            log.alter(spark, f"ADD COLUMNS ({REPEATS} ARRAY<STRUCT<{kind}>>)")
    _note_served_catalogue(spark, warehouse)


def _note_ends_of_training(warehouse: Warehouse, log: DataFrame) -> None:
    """Format 1 left this to time travel. A version has seen nothing from after it was begun."""
    for version in storage.names_in(warehouse.models):
        manifest = storage.read_json(f"{warehouse.model(version)}/manifest.json")
        note = warehouse.stamp(f"trained-until-{version}")
        if manifest and manifest.get("trained_until") is None and not storage.exists(note):
            begun = datetime.fromisoformat(f"{version.partition('-')[0]}Z")
            earlier = log.where(F.col("time") <= begun)
            storage.write_json(note, last_instant(log if earlier.isEmpty() else earlier))


def _note_served_catalogue(spark: SparkSession, warehouse: Warehouse) -> None:
    """A night of format 2 stored a catalogue before it refused it."""
    path = warehouse.stamp("ledger-ads")
    if storage.exists(warehouse.stamp("nights")) and (ledger := storage.read_json(path)):
        served = warehouse.table("embeddings").read(spark).where("is_active").count()
        storage.write_json(path, ledger | {"served": served})


def _keep_spellings(spark: SparkSession, warehouse: Warehouse, tables: list[Table]) -> None:
    """Models know a value as it was stored, so that stays its spelling; of two, the commoner."""
    composed = F.udf(lambda text: unicodedata.normalize("NFC", text), "string")
    cells = reduce(DataFrame.union, (_accented(table.read(spark)) for table in tables))
    counted = cells.groupBy("column", "spelling").count()
    alike = Window.partitionBy("column", "composed").orderBy(F.desc("count"), "spelling")
    with ExitStack() as cleanup:
        found = counted.withColumn("composed", composed("spelling"))
        found = cached(found.withColumn("stored", F.first("spelling").over(alike)), cleanup)
        exceptions = found.where("spelling = stored AND stored != composed")
        exceptions.select("column", "composed", "stored").write.parquet(
            storage.url(warehouse.spellings_folder), mode="overwrite"
        )
        split = found.where("spelling != stored").localCheckpoint()
        columns = {row.column for row in split.select("column").distinct().collect()}
        for table in tables:
            _respell(table, table.read(spark), split, columns)


def _texts(rows: DataFrame) -> list[str]:
    return [n for n, kind in rows.dtypes if kind == "string" and n not in BOOKKEEPING_COLUMNS]


def _accented(rows: DataFrame) -> DataFrame:
    pairs = [
        F.struct(F.lit(name).alias("column"), F.col(name).alias("spelling"))
        for name in _texts(rows)
    ]
    cells = rows.select(F.inline(F.array(*pairs)))
    return cells.where(F.octet_length("spelling") > F.length("spelling"))


def _respell(table: Table, rows: DataFrame, split: DataFrame, columns: set[str]) -> None:
    if not (names := sorted(columns.intersection(_texts(rows)))):
        return
    order, key = rows.columns, list(schema_of(table.name).columns)
    for name in names:
        own = split.where(F.col("column") == name).select(
            F.col("spelling").alias(name), F.col("stored").alias("_stored")
        )
        rows = rows.join(own, name, "left").withColumn(name, F.coalesce("_stored", name))
        rows = rows.select(*order)
    rows = rows if table.name == "impressions" else rows.dropDuplicates(key)
    table.replace(rows, [name for name in order if name not in key])
