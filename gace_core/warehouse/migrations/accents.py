"""Puts all stored text into Unicode's NFC, and notes the spellings that stored versions know."""

import unicodedata
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config.inputs import BOOKKEEPING_COLUMNS
from gace_core.model.manifest import Manifest
from gace_core.model.old_formats.accents import RespeltKnowledge, Spellings
from gace_core.warehouse.tables import INPUT_TABLES, REPEATS, Table, Warehouse, schema_of

# Training writes these anew. All others are read again, or name users whom `forget` must find.
REWRITTEN_TABLES = ("nodes", "edges", "page_stats", "text_vectors")


def compose_tables(spark: SparkSession, warehouse: Warehouse) -> None:
    inputs = list(filter(Table.exists, map(warehouse.table, INPUT_TABLES)))
    format_3_folder, noted = f"{warehouse.root}/state/spellings", warehouse.stamp("spellings")
    if not storage.exists(noted):
        if warehouse.format_version() == 3:
            spellings = Spellings.in_format_3(format_3_folder)
        else:
            spellings = _commonest_spellings([table.read(spark) for table in inputs])
        storage.write_json(noted, spellings.model_dump())
    # It may name users, which the new note does not.
    storage.remove_folder(format_3_folder)
    if warehouse.format_version() == 3 and not storage.read_json(noted):
        return
    for table in warehouse.existing_tables():
        if table.name in REWRITTEN_TABLES:
            continue
        rows, key = table.read(spark), list(schema_of(table.name).columns)
        if not _text_columns(rows):
            continue
        if _accented_cells(rows).where("spelling != composed").isEmpty():
            continue
        rows = rows.withColumns({name: _composed(name) for name in _text_columns(rows)})
        if table.name in INPUT_TABLES and REPEATS not in rows.columns:
            rows = rows.dropDuplicates(key)
        elif table.name in ("embeddings", "ad_stats"):
            rows = rows.dropDuplicates(["ad_id"])
        table.replace(rows, [name for name in rows.columns if name not in key])


def with_current_ids(nodes: DataFrame, manifest: Manifest) -> DataFrame:
    """Give a version's nodes the ids that the tables have. Its own folder is never rewritten."""
    if not isinstance(manifest.knowledge, RespeltKnowledge):
        return nodes
    return nodes.withColumn("ad_id", _composed("ad_id")).dropDuplicates(["ad_id"])


def _commonest_spellings(tables: list[DataFrame]) -> Spellings:
    """Choose the commoner of a value's two spellings, about which a model has learnt more."""
    if not tables:
        return Spellings({})
    cells = reduce(DataFrame.union, map(_accented_cells, tables))
    alike = Window.partitionBy("column", "composed").orderBy(F.desc("count"), "spelling")
    counted = cells.groupBy(*cells.columns).count().withColumn("rank", F.row_number().over(alike))
    exceptions = counted.where("rank = 1 AND spelling != composed").select("column", "spelling")
    return Spellings.of(map(tuple, exceptions.toLocalIterator()))


def _composed(column: str) -> Column:
    return F.udf(lambda text: text and unicodedata.normalize("NFC", text), "string")(column)


def _text_columns(rows: DataFrame) -> list[str]:
    left_alone = set(BOOKKEEPING_COLUMNS) - {"record"}
    return [name for name, kind in rows.dtypes if kind == "string" and name not in left_alone]


def _accented_cells(rows: DataFrame) -> DataFrame:
    pairs = [
        F.struct(F.lit(name).alias("column"), F.col(name).alias("spelling"))
        for name in _text_columns(rows)
    ]
    cells = rows.select(F.inline(F.array(*pairs)))
    accented = cells.where(F.octet_length("spelling") > F.length("spelling"))
    return accented.withColumn("composed", _composed("spelling"))
