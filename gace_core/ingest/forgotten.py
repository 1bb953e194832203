"""Keeps the users that `forget` has removed out of whatever is read later."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.warehouse.tables import Warehouse

# A reject's record is JSON, which may quote a line that could not be parsed.
QUOTED = r'"((?:[^"\\]|\\.)*+)"'
BETWEEN_WORDS = r'[\s"\\,;|:{}\[\]]+'


def digest(user_id: Column | str) -> Column:
    return F.sha2(user_id, 256)


def without_forgotten(rows: DataFrame, warehouse: Warehouse) -> DataFrame:
    """Drops the rows whose `user_id` is a forgotten one, or whose `record` mentions one."""
    table = warehouse.table("forgotten_users")
    if not table.exists():
        return rows
    digests = table.read(rows.sparkSession).selectExpr("digest AS _digest")
    if "user_id" in rows.columns:
        rows = rows.join(digests, digest("user_id") == F.col("_digest"), "anti")
    if "record" not in rows.columns:
        return rows
    cells = F.transform(
        F.regexp_extract_all("record", F.lit(QUOTED), 0),
        lambda cell: F.trim(F.get_json_object(cell, "$")),
    )
    words = F.explode(F.concat(cells, F.split("record", BETWEEN_WORDS)))
    rejected = rows.where(F.isnotnull("record"))
    mentions = rejected.select("record", words.alias("_word"))
    mentions = mentions.join(digests, digest("_word") == F.col("_digest"), "semi")
    kept = rejected.join(mentions.select("record"), "record", "anti")
    return rows.where(F.isnull("record")).unionByName(kept)
