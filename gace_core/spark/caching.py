from contextlib import ExitStack

from pyspark.sql import DataFrame


def cached(rows: DataFrame, until: ExitStack) -> DataFrame:
    """Keep the rows in Spark's cache until the stack closes, also after an error."""
    until.callback(rows.unpersist)
    return rows.persist()
