"""Keeps what is worked out from each large file of a table, so that no refresh reads it again.

A Delta table's files never change, so an entry holds for as long as its file. Any may be deleted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame

from gace_core import storage
from gace_core.model.live.clock import DAY
from gace_core.spark.blocks import write_blocks
from gace_core.spark.caching import can_broadcast
from gace_core.spark.local_rows import planned_apart
from gace_core.spark.parallel import side_by_side
from gace_core.spark.tasks import ROWS_PER_TASK, map_tables
from gace_core.spark.unions import united
from gace_core.storage.blocks import KEY, blocks_in, rows_with_keys
from gace_core.storage.delta_files import Snapshot
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.tables import Table, Warehouse

# A smaller file is read faster than its entry could be written.
FEWEST_CACHED_ROWS = 20_000
# With fewer stored rows than this for each wanted one, reading them all costs no more.
FEWEST_ROWS_PER_KEY = 3
# The entries of these kinds are for recent rows, and go once those are so old.
KEPT_FOR = {"visits": 2 * DAY, "identities": 2 * DAY, "scores": 4 * DAY}
FINISHED = "_SUCCESS"


def large_files(snapshot: Snapshot) -> Snapshot:
    return snapshot.where(lambda file: snapshot.is_plain and file.rows >= FEWEST_CACHED_ROWS)


def cache_entries(
    table: Table,
    files: Snapshot,
    kind: str,
    recipe: object,
    write: Callable[[Snapshot, str], object],
) -> list[str]:
    """Return a folder for each file, which `write` fills unless it has done so by this recipe."""

    def entry(path: str) -> str:
        name = f"{_name_of(table, path)}-{fingerprint(recipe)[:8]}"
        folder = f"{table.caches}/{kind}/{name}"
        if not storage.exists(f"{folder}/{FINISHED}"):
            storage.remove_folder(folder)
            write(files.of_files([path]), folder)
            storage.write_bytes(f"{folder}/{FINISHED}", b"")
        return folder

    return side_by_side((partial(entry, path) for path in files.files), at_once=2)


def delete_outdated_entries(warehouse: Warehouse, cutoff: int) -> None:
    for table in map(warehouse.table, storage.names_in(warehouse.caches)):
        for kind in storage.names_in(table.caches):
            files = large_files(table.snapshot())
            if kind in KEPT_FOR:
                files = files.between(cutoff - KEPT_FOR[kind], None)
            kept = {_name_of(table, path) for path in files.files}
            for name in storage.names_in(f"{table.caches}/{kind}"):
                if name.partition("-")[0] not in kept:
                    storage.remove_folder(f"{table.caches}/{kind}/{name}")


def _name_of(table: Table, path: str) -> str:
    return fingerprint(path.removeprefix(table.path))[:16]


@dataclass(frozen=True)
class KeyIndex:
    """Finds a table's rows by a key, at a cost that follows the wanted rows and not the stored."""

    kind: str
    key: str
    """The SQL for a 64-bit hash of a row."""

    def rows_like(
        self,
        wanted: DataFrame,
        table: Table,
        files: Snapshot | None = None,
        columns: Sequence[str] | None = None,
    ) -> DataFrame:
        """Return the rows of these files, by default all, that have a wanted row's key."""
        spark, files = wanted.sparkSession, files or table.snapshot()
        columns = list(columns or files.column_names)
        keys = wanted.selectExpr(f"{self.key} AS {KEY}")
        # Each task would have to download the entries from an object store.
        large = large_files(files).where(lambda _: not storage.is_remote(table.path))
        if large.files:
            keys = planned_apart(keys.distinct())
            count = keys.count()
            pays = can_broadcast(count) and large.rows > FEWEST_ROWS_PER_KEY * count
            keys = keys.hint("broadcast") if can_broadcast(count) else keys
            large = large.where(lambda _: pays)

        def read(some: Snapshot) -> DataFrame:
            named = (f"`{name}`" for name in columns)
            return table.read_files(spark, some).selectExpr(*named, f"{self.key} AS {KEY}")

        rows = read(files.without(large)).join(keys, KEY, "semi").drop(KEY)
        if not large.files:
            return rows
        recipe = [self.key, rows.schema.simpleString()]
        folders = cache_entries(
            table, large, self.kind, recipe, lambda file, to: write_blocks(read(file), to)
        )

        def look_up(some: pa.Table) -> list[pa.RecordBatch]:
            blocks = [block for folder in folders for block in blocks_in(folder)]
            return [
                entries.select(columns) for entries in rows_with_keys(blocks, some[KEY].to_numpy())
            ]

        return united(rows, map_tables(keys, look_up, rows.schema.toNullable(), ROWS_PER_TASK))


def by_id(column: str) -> KeyIndex:
    return KeyIndex("ids", f"xxhash64({column})")
