"""Spark tasks read and validate an input's files, and leave the rows as Parquet beside the tables.

What is then audited and committed cannot change, whatever happens to the files or to an executor.
"""

import pickle
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from gace_core import storage
from gace_core.config.inputs import LogInput
from gace_core.errors import InputError
from gace_core.ingest.rows import Findings, Validator
from gace_core.ingest.sources import SourceFile, require_unchanged
from gace_core.ingest.tables import chosen_columns, is_table, open_source, rows_since, table_header
from gace_core.readers.batches import RawBatch
from gace_core.readers.date_orders import DAY_FIRST, EITHER, MONTH_FIRST, settled_order
from gace_core.readers.files import Piece, columns_to_read, pieces_of
from gace_core.readers.values import TOO_LONG, blanks_as_null
from gace_core.spark.engines import cores_of
from gace_core.spark.parquet import read_parquet
from gace_core.spark.tasks import map_batches, results_of
from gace_core.warehouse.tables import Warehouse

STAGING = "staging-"
TASKS_PER_CORE = 4
# So many rows past a limit end the reading of a file, if they are most of its rows so far.
MOST_OVERSIZED = 50


@dataclass(frozen=True)
class Stretch:
    """Rows of one day, and the first and last of their times in microseconds."""

    rows: int
    first: int
    last: int

    def __add__(self, other: "Stretch") -> "Stretch":
        first, last = min(self.first, other.first), max(self.last, other.last)
        return Stretch(self.rows + other.rows, first, last)


@dataclass
class Tally:
    """The counts of what was read from one file."""

    rows: int = 0
    rejected: int = 0
    open_line: int | None = None
    filled: Counter[str] = field(default_factory=Counter)
    """For each field, the usable rows that have a value."""
    findings: Findings = field(default_factory=Findings)
    clicks: int = 0
    days: dict[date, Stretch] = field(default_factory=dict)

    def __add__(self, other: "Tally") -> "Tally":
        both = {day: self.days[day] + other.days[day] for day in self.days.keys() & other.days}
        return Tally(
            self.rows + other.rows,
            self.rejected + other.rejected,
            self.open_line or other.open_line,
            self.filled + other.filled,
            self.findings + other.findings,
            self.clicks + other.clicks,
            self.days | other.days | both,
        )


@dataclass(frozen=True)
class Staged:
    validator: Validator
    rows: DataFrame
    """Every row, usable or not, in the validator's schema."""
    tallies: dict[SourceFile, Tally]

    @property
    def total(self) -> Tally:
        return sum(self.tallies.values(), Tally())

    @property
    def open_lines(self) -> dict[str, int]:
        return {
            file.checksum: tally.open_line
            for file, tally in self.tallies.items()
            if tally.open_line
        }


@dataclass
class _TaskResult:
    """An exception would reach the user as a stack trace, so a refusal is a result too."""

    path: str
    tallies: dict[SourceFile, Tally]
    refusal: str | None = None


DateOrders = Mapping[SourceFile, str | None]
Writer = Callable[[Iterable[tuple[SourceFile, RawBatch]]], _TaskResult]


def staging_folder(warehouse: Warehouse, cleanup: ExitStack) -> str:
    """A folder of its own until the stack closes. Its date tells a killed job's from one in use."""
    folder = warehouse.scratch(f"{STAGING}{datetime.now(UTC).date()}-{uuid.uuid4().hex}")
    cleanup.callback(storage.remove_folder, folder)
    return folder


def task_file(folder: str, name: str) -> str:
    """A second attempt at a task must not write over the first's file."""
    return f"{folder}/{name}-{uuid.uuid4().hex}.parquet"


def stage(
    spark: SparkSession,
    files: Sequence[SourceFile],
    validator: Validator,
    folder: str,
    earlier_orders: Collection[str] = (),
) -> Staged:
    """Files are read again if they turn out to have another order of day and month than was tried.

    `earlier_orders` are those that the input's former files have shown.
    """
    tried = settled_order(earlier_orders) or DAY_FIRST
    staged = _stage(spark, dict.fromkeys(files, tried), validator, folder)
    of_input, orders = {*earlier_orders, *staged.total.findings.date_orders}, {}
    for file, tally in staged.tallies.items():
        shown = tally.findings.date_orders
        if shown >= {DAY_FIRST, MONTH_FIRST}:
            raise InputError(
                f"{file.path} has dates with the day first, as in 13/03/2025, and others with the "
                "month first. A spreadsheet does that to dates that it cannot read: export the "
                "file again. Nothing was changed."
            )
        orders[file] = settled_order(shown) or settled_order(of_input) if EITHER in shown else tried
    is_right = set(orders.values()) <= {tried}
    return staged if is_right else _stage(spark, orders, validator, folder)


def _stage(spark: SparkSession, orders: DateOrders, validator: Validator, folder: str) -> Staged:
    write = partial(_write, validator=validator, orders=orders, folder=folder)
    tables = [file for file in orders if is_table(file.path)]
    plain = [file for file in orders if file not in tables]
    results = _stage_files(spark, plain, validator, write) if plain else []
    for table in tables:
        results += _stage_table(spark, table, validator, write)
    if refusals := [result.refusal for result in results if result.refusal]:
        raise InputError(min(refusals))
    for file in plain:
        require_unchanged(file, validator.columns)
    tallies = dict.fromkeys(orders, Tally())
    for file, tally in (pair for result in results for pair in result.tallies.items()):
        tallies[file] += tally
    paths = [result.path for result in results if result.tallies]
    rows = read_parquet(spark, *paths, schema=from_arrow_schema(validator.schema))
    return Staged(validator, rows, tallies)


def _stage_files(
    spark: SparkSession, files: Sequence[SourceFile], validator: Validator, write: Writer
) -> list[_TaskResult]:
    def in_shares(items: Sequence[Any]) -> list[Sequence[Any]]:
        tasks = min(len(items), TASKS_PER_CORE * cores_of(spark))
        return [
            items[len(items) * at // tasks : len(items) * (at + 1) // tasks] for at in range(tasks)
        ]

    def cut(file: SourceFile) -> list[Piece] | str:
        try:
            return pieces_of(file.path, validator.columns, validator.source)
        except InputError as error:
            return str(error)

    def read(assigned: Iterable[tuple[SourceFile, Piece]]) -> _TaskResult:
        batches = ((file, batch) for file, piece in assigned for batch in piece.batches())
        return write(batches)

    work = []
    pieces_by_file = chain(*results_of(spark, in_shares(files), lambda some: list(map(cut, some))))
    for file, pieces in zip(files, pieces_by_file, strict=True):
        if isinstance(pieces, str):
            raise InputError(pieces)
        work += [(file, piece) for piece in pieces]
    return results_of(spark, in_shares(work), read)


def _stage_table(
    spark: SparkSession, table: SourceFile, validator: Validator, write: Writer
) -> list[_TaskResult]:
    version = table.commit.version if table.commit else None
    rows = table.appended.rows(spark) if table.appended else open_source(spark, table.path, version)
    rows = rows_since(rows, table.path, validator, table.first_day)
    columns = columns_to_read(validator.columns, table_header(rows), validator.source)

    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        named = partial(zip, columns, strict=True)
        raw = (RawBatch(dict(named(b.columns)), np.zeros(len(b), int)) for b in batches if len(b))
        result = write((table, batch) for batch in raw)
        yield pa.RecordBatch.from_pydict({"result": [pickle.dumps(result)]})

    results = map_batches(chosen_columns(rows, table.path, columns), read, "result binary")
    return [pickle.loads(row.result) for row in results.collect()]


def _write(
    batches: Iterable[tuple[SourceFile, RawBatch]],
    validator: Validator,
    orders: DateOrders,
    folder: str,
) -> _TaskResult:
    path = task_file(folder, "read")
    tallies: dict[SourceFile, Tally] = defaultdict(Tally)
    oversized: Counter[SourceFile] = Counter()

    def checked() -> Iterator[pa.RecordBatch]:
        for file, raw in batches:
            rows, findings = validator.check(raw, file.path, file.checksum, orders[file])
            tallies[file] += tally_of(rows, validator, raw.open_line, findings)
            too_long = rows.filter(pc.match_substring(rows["reason"], TOO_LONG))
            oversized[file] += len(too_long)
            if len(too_long) and oversized[file] > max(MOST_OVERSIZED, tallies[file].rows / 2):
                reason, row = too_long["reason"][-1], too_long["source_row"][-1]
                raise InputError(f"{file.path} row {row} and most rows before it: {reason}")
            # Spark writes a day's rows far faster in a run than among other days'.
            yield rows.take(pc.sort_indices(rows["day"]))

    try:
        # The file is read once, so that dictionaries of ids would cost more than they save.
        constant = ["source", "source_file"]
        storage.write_parquet(
            path, checked(), use_dictionary=constant, write_statistics=["reason", "day"]
        )
    except InputError as error:
        return _TaskResult(path, {}, str(error))
    return _TaskResult(path, dict(tallies))


def tally_of(
    rows: pa.RecordBatch, validator: Validator, open_line: int | None, findings: Findings
) -> Tally:
    rejected = len(rows) - rows["reason"].null_count
    usable = rows.filter(rows["reason"].is_null()) if rejected else rows
    filled = {item.name: len(usable) - usable[item.name].null_count for item in validator.fields}
    if "user_id" in filled:
        filled["user_id"] -= blanks_as_null(usable["user_id"]).null_count
    tally = Tally(len(rows), rejected, open_line, Counter(filled), findings)
    if isinstance(validator.source, LogInput):
        times = pa.table({"day": usable["day"], "time": usable["time"].cast(pa.int64())})
        days = times.group_by("day").aggregate([("time", how) for how in ("count", "min", "max")])
        if "click" in usable.schema.names:
            tally.clicks = pc.sum(usable["click"]).as_py() or 0
        tally.days = {
            row["day"]: Stretch(row["time_count"], row["time_min"], row["time_max"])
            for row in days.to_pylist()
        }
    return tally
