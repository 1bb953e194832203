"""Changes Delta tables: on Spark by its own SQL, and beside the embedded engine by delta-rs.

A condition is SQL that both read alike.
"""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import deltalake
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from gace_core import storage
from gace_core.spark.engines import is_embedded
from gace_core.spark.local_rows import as_struct, collected
from gace_core.spark.parquet import read_parquet
from gace_core.spark.unions import union_with_nulls
from gace_core.storage.delta_files import open_table, snapshot_of

BY_DAY = ["day"]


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

    def compact(self, first_day: str | None) -> None:
        self._run("OPTIMIZE", f"WHERE day >= DATE '{first_day}'" if first_day else "")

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
        deltalake.write_deltalake(
            self.path,
            collected(rows),
            partition_by=list(by) or None,
            mode="overwrite",
            configuration=properties or None,
            predicate=where,
            schema_mode="merge" if where else "overwrite",
        )

    def append(self, rows: DataFrame) -> None:
        if len(table := collected(rows)):
            deltalake.write_deltalake(self.path, table, mode="append", schema_mode="merge")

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

    def compact(self, first_day: str | None) -> None:
        where = f"day >= DATE '{first_day}'" if first_day else None
        folders = [file.rpartition("/")[0] for file in snapshot_of(self.path).files]
        if len(set(folders)) < len(folders):
            self.overwrite(self._rows().where(where or "true"), self._partitions, where, {})

    def vacuum(self, days: int) -> None:
        table = open_table(self.path)
        table.vacuum(24 * days, dry_run=False, enforce_retention_duration=False, full=True)

    @property
    def _partitions(self) -> list[str]:
        return open_table(self.path).metadata().partition_columns

    def _rows(self) -> DataFrame:
        if not (snapshot := snapshot_of(self.path)).is_plain:
            return self.spark.read.format("delta").load(storage.url(self.path))
        schema = StructType.fromJson(json.loads(snapshot.schema))
        return read_parquet(self.spark, *snapshot.files, schema=schema, base=self.path)

    def _without(self, where: str) -> DataFrame:
        return self._rows().where(f"NOT coalesce({where}, false)")

    def _keep_only(self, kept: DataFrame) -> None:
        if kept.count() < self._rows().count():
            self.overwrite(kept, self._partitions, None, {})


def delta_table(spark: SparkSession, path: str) -> DeltaInSpark:
    return (DeltaInProcess if is_embedded(spark) else DeltaInSpark)(spark, path)
