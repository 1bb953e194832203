from contextlib import ExitStack

from pyspark.sql import DataFrame

from gace_core.spark.engines import is_embedded
from gace_core.spark.local_rows import planned_apart

MOST_BROADCAST = 1_500_000


def cached(rows: DataFrame, until: ExitStack) -> DataFrame:
    """Return the rows, which are worked out only once until the stack closes."""
    if is_embedded(rows.sparkSession):
        return planned_apart(rows)
    until.callback(rows.unpersist)
    return rows.persist()


def can_broadcast(count: int) -> bool:
    """Tell whether so many narrow rows may go to every task."""
    return count <= MOST_BROADCAST


def ids_of(rows: DataFrame, key: str = "ad_id") -> DataFrame:
    """Return the rows' ids. A few go to every task, so that a join shuffles nothing wide."""
    ids = rows.select(key)
    return ids.hint("broadcast") if can_broadcast(ids.count()) else ids


def only(rows: DataFrame, among: DataFrame | None) -> DataFrame:
    """Return the rows that have one of the `ids_of` some others, or without those all rows."""
    return rows if among is None else rows.join(among, among.columns, "semi")


def for_joining(ids: DataFrame, count: int) -> DataFrame:
    """Narrow rows of so many ads. Left to its own guess, Spark may broadcast all their edges."""
    return ids.hint("broadcast" if can_broadcast(count) else "merge")
