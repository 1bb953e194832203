"""Writes the Parquet shards that training reads."""

from collections.abc import Sequence
from pathlib import Path

from pyspark.sql import DataFrame

from gace_core import storage
from gace_core.spark.engines import is_embedded
from gace_core.spark.local_files import new_folder

# Workers share out and shuffle whole row groups, so this bounds their memory.
ROW_GROUP_BYTES = 8 * 2**20


def write_shards(rows: DataFrame, folder: str, by: Sequence[str] = ()) -> None:
    """`by` names the columns whose values get a folder each."""
    if not (storage.is_remote(folder) and is_embedded(rows.sparkSession)):
        _write(rows, folder, by)
        return
    _write(rows, local := new_folder(), by)
    storage.remove_folder(folder)
    for file in storage.files_under(local):
        storage.upload(Path(file), folder + file.removeprefix(local))
    storage.remove_folder(local)


def _write(rows: DataFrame, folder: str, by: Sequence[str]) -> None:
    writer = rows.write.mode("overwrite").option("parquet.block.size", ROW_GROUP_BYTES)
    # Vectors seldom repeat, so a dictionary would only cost time.
    writer = writer.option("parquet.enable.dictionary", False)
    writer.partitionBy(*by).parquet(storage.url(folder))
