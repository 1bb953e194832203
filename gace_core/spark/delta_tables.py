"""Changes Delta tables: on Spark by its own SQL, and beside the embedded engine by delta-rs.

A condition is SQL that both read alike.
"""

import json
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import deltalake
import pyarrow.compute as pc
from deltalake.transaction import AddAction, RemoveAction
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.spark.engines import is_embedded
from gace_core.spark.local_rows import as_struct, collected
from gace_core.spark.parquet import arrow_table_of, read_snapshot
from gace_core.spark.unions import union_with_nulls
from gace_core.storage.delta_files import Snapshot, open_table, snapshot_of, storage_options
from gace_core.storage.room import require_room

BY_DAY = ["day"]
SMALL_FILE = "spark.databricks.delta.optimize.minFileSize"


@dataclass(frozen=True)
class DeltaInSpark:
    spark: SparkSession
    path: str

    def overwrite(
        self, rows: DataFrame, by: Sequence[str], where: str | None, properties: Mapping[str, str]
    ) -> None:
        """Replace the rows, and without `where` the columns. `properties` are a new table's."""
        writer = rows.write.format("delta").mode("overwrite").options(**properties)
        option = ("replaceWhere", where) if where else ("overwriteSchema", "true")
        writer.option(*option).partitionBy(*by).save(storage.url(self.path))

    def append(self, rows: DataFrame) -> None:
        writer = rows.write.format("delta").mode("append").option("mergeSchema", "true")
        writer.save(storage.url(self.path))

    def delete(self, where: str) -> None:
        self._run("DELETE FROM", f"WHERE {where}")

    def delete_matches(self, others: DataFrame, on: str) -> None:
        """`on` calls the table `stored`, and the other rows `given`."""
        view_name = f"given_{uuid.uuid4().hex}"
        others.createTempView(view_name)
        try:
            self._run(
                "MERGE INTO", f"stored USING {view_name} given ON {on} WHEN MATCHED THEN DELETE"
            )
        finally:
            self.spark.catalog.dropTempView(view_name)

    def add_columns(self, ddl: str) -> None:
        self._run("ALTER TABLE", f"ADD COLUMNS ({ddl})")

    def set_properties(self, properties: Mapping[str, object]) -> None:
        pairs = ", ".join(f"'{name}' = '{value}'" for name, value in properties.items())
        self._run("ALTER TABLE", f"SET TBLPROPERTIES ({pairs})")

    def restore(self, version: int) -> None:
        self._run("RESTORE TABLE", f"TO VERSION AS OF {version}")

    def compact(self, partition: Mapping[str, str], files: Snapshot) -> None:
        """Merge the smallest files of one partition. Readers of the table's changes see none."""
        self.spark.conf.set(SMALL_FILE, max(file.size for file in files.data_files) + 1)
        terms = " AND ".join(f"{name} = '{value}'" for name, value in partition.items())
        try:
            self._run("OPTIMIZE", f"WHERE {terms}" if terms else "")
        finally:
            self.spark.conf.unset(SMALL_FILE)

    def vacuum(self, days: int) -> None:
        self._run("VACUUM", f"RETAIN {24 * days} HOURS")

    def _run(self, command: str, rest: str) -> None:
        name = storage.url(self.path).replace("`", "``")
        self.spark.sql(f"{command} delta.`{name}` {rest}").collect()


class DeltaInProcess(DeltaInSpark):
    """delta-rs never rewrites a file here: it would note types in it that Arrow 14 cannot read."""

    def overwrite(
        self, rows: DataFrame, by: Sequence[str], where: str | None, properties: Mapping[str, str]
    ) -> None:
        """Replace the rows. If the table is partitioned by day, `where` must select whole days."""
        if where and list(by) != BY_DAY:
            rows, where = union_with_nulls(rows, self._without(where)), None
        table = collected(rows)
        require_room(self.path, table)
        deltalake.write_deltalake(
            self.path,
            table,
            partition_by=list(by) or None,
            mode="overwrite",
            configuration=properties or None,
            predicate=where,
            schema_mode="merge" if where else "overwrite",
            storage_options=storage_options(self.path),
        )

    def append(self, rows: DataFrame) -> None:
        if len(table := collected(rows)):
            require_room(self.path, table)
            deltalake.write_deltalake(
                self.path,
                table,
                mode="append",
                schema_mode="merge",
                storage_options=storage_options(self.path),
            )

    def delete(self, where: str) -> None:
        if self._partitions == BY_DAY:
            open_table(self.path).delete(where)
        else:
            self._keep_only(self._without(where))

    def delete_matches(self, others: DataFrame, on: str) -> None:
        stored = self._rows().alias("stored")
        self._keep_only(stored.join(others.alias("given"), F.expr(on), "anti"))

    def add_columns(self, ddl: str) -> None:
        added = deltalake.Schema.from_json(as_struct(self.spark, ddl).json())
        open_table(self.path).alter.add_columns(added.fields)

    def set_properties(self, properties: Mapping[str, object]) -> None:
        given = {name: str(value) for name, value in properties.items()}
        open_table(self.path).alter.set_table_properties(given)

    def restore(self, version: int) -> None:
        open_table(self.path).restore(version)

    def compact(self, partition: Mapping[str, str], files: Snapshot) -> None:
        rows = arrow_table_of(self.path, files).drop_columns(list(partition))
        folder, now = files.files[0].rpartition("/")[0], time.time_ns() // 10**6
        merged = f"{folder}/part-{uuid.uuid4()}.snappy.parquet"
        storage.write_parquet(merged, iter(rows.combine_chunks().to_batches()), store_schema=False)
        statistics: dict[str, object] = {"numRecords": len(rows)}
        if "time" in rows.column_names and not rows["time"].null_count:
            for name, moment in pc.min_max(rows["time"]).as_py().items():
                statistics[f"{name}Values"] = {"time": moment.isoformat(timespec="milliseconds")}

        def named(path: str) -> str:
            return path.removeprefix(f"{self.path}/")

        values = dict[str, str | None](partition)
        added = AddAction(
            named(merged), storage.size(merged), values, now, False, json.dumps(statistics)
        )
        removed = [
            RemoveAction(named(f.path), False, now, f.size, values) for f in files.data_files
        ]
        table = open_table(self.path)
        table.create_write_transaction(
            [added, *removed], "append", table.schema(), table.metadata().partition_columns
        )

    def vacuum(self, days: int) -> None:
        table = open_table(self.path)
        table.vacuum(24 * days, dry_run=False, enforce_retention_duration=False, full=True)

    @property
    def _partitions(self) -> list[str]:
        return open_table(self.path).metadata().partition_columns

    def _rows(self) -> DataFrame:
        if not (snapshot := snapshot_of(self.path)).is_plain:
            return self.spark.read.format("delta").load(storage.url(self.path))
        return read_snapshot(self.spark, self.path, snapshot)

    def _without(self, where: str) -> DataFrame:
        return self._rows().where(f"NOT coalesce({where}, false)")

    def _keep_only(self, kept: DataFrame) -> None:
        if kept.count() < self._rows().count():
            self.overwrite(kept, self._partitions, None, {})


def delta_table(spark: SparkSession, path: str) -> DeltaInSpark:
    return (DeltaInProcess if is_embedded(spark) else DeltaInSpark)(spark, path)
