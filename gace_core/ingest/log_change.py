"""Works out what arriving files change in the log. Only days on which files meet are compared."""

import math
import operator
import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config.inputs import (
    OPTIONAL_ROLES,
    OPTIONAL_ROLES_OF_EVENTS,
    EventsInput,
    ImpressionsInput,
    LogInput,
)
from gace_core.errors import InputError
from gace_core.ingest.fields import BREAKDOWN, LATEST
from gace_core.ingest.ledger import Ledger
from gace_core.ingest.matching import Source
from gace_core.ingest.merging import (
    CONVERSION_ID,
    IDENTITY,
    IDENTITY_WITH_IDS,
    IS_NEW,
    MergeRules,
    Outcome,
    export_of,
    merge,
)
from gace_core.ingest.negatives import with_negatives
from gace_core.ingest.repeated_totals import key_of_totals
from gace_core.ingest.restating import restate
from gace_core.ingest.sources import SourceFile
from gace_core.ingest.staging import Staged, Stretch, Tally, task_file
from gace_core.spark.local_rows import planned_apart
from gace_core.spark.parquet import read_parquet
from gace_core.spark.tasks import map_groups
from gace_core.spark.timeline import among_days, days_from, on_days
from gace_core.warehouse.tables import CLICKED_AT, REPEATS, Table, repeats_type, schema_of

ROWS_PER_TASK = 1_000_000
EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class LogChange:
    rows: DataFrame
    """To be added to the table, after `replaced` is taken out. IS_NEW marks new impressions."""
    replaced: list[date] | None
    """None for the whole table."""
    outcome: Outcome = field(default_factory=Outcome)

    def commit(self, table: Table, source: LogInput) -> None:
        rows, spark = self.rows.drop(IS_NEW), self.rows.sparkSession
        if isinstance(source, ImpressionsInput) and source.negatives:
            stored = table.read(spark) if self.replaced is not None else None
            rest = stored and stored.where(~on_days(self.replaced or []))
            rows = with_negatives(rows, rest, source.negatives)
        further = [
            *further_columns(source),
            *(n for n in (REPEATS, CLICKED_AT) if n in rows.columns),
        ]
        if self.replaced == []:
            table.append(rows, further)
        else:
            table.replace(rows, further, among_days(self.replaced) if self.replaced else None)


def further_columns(source: LogInput) -> list[str]:
    optional = OPTIONAL_ROLES if isinstance(source, ImpressionsInput) else OPTIONAL_ROLES_OF_EVENTS
    roles = [role for role in optional if role in source.roles]
    versions = [LATEST, *[BREAKDOWN] * source.has_totals] if source.latest_by else []
    return [*roles, *source.features(), *versions]


def as_delivered(log: DataFrame, source: LogInput) -> DataFrame:
    """Return the stored rows without what gace has added: made-up negatives, and click events."""
    if CLICKED_AT in log.columns:
        return log.withColumn("click", F.expr(f"if(isnull({CLICKED_AT}), click, 0)")).drop(
            CLICKED_AT
        )
    has_negatives = isinstance(source, ImpressionsInput) and source.negatives
    return log.where("click = 1") if has_negatives else log


def no_change(stored: DataFrame, source: LogInput) -> LogChange:
    rows = planned_apart(as_delivered(stored, source).limit(0))
    return LogChange(rows.withColumn(IS_NEW, F.lit(False)), [])


def delivered_by(checksums: Sequence[str]) -> Column:
    among_repeats = F.arrays_overlap(f"{REPEATS}.source", F.array(*map(F.lit, checksums)))
    return F.col("source").isin(*checksums) | F.coalesce(among_repeats, F.lit(False))


def without_sources(log: DataFrame, checksums: Sequence[str]) -> DataFrame:
    """An impression that another source also delivered stays, as that one gave it."""
    shown_row = F.array(F.struct(*sorted(set(log.columns) - {REPEATS})))
    shown_row = shown_row.cast(log.schema[REPEATS].dataType)
    every = F.coalesce(F.concat(shown_row, REPEATS), shown_row)
    left = log.select(F.filter(every, lambda row: ~row["source"].isin(*checksums)).alias("rows"))
    others = F.when(F.size("rows") > 1, F.slice("rows", 2, F.size("rows")))
    rows = (
        planned_apart(left)
        .where(F.size("rows") > 0)
        .select(F.get("rows", 0).alias("row"), others.alias(REPEATS))
    )
    return rows.select("row.*", REPEATS).select(*log.columns)


def log_change(
    staged: Staged, stored: DataFrame | None, ledger: Ledger, folder: str, overlap: str
) -> LogChange:
    """Compare the staged rows with the `stored` ones. Without those, they become the whole log."""
    source = staged.validator.source
    assert isinstance(source, LogInput)
    columns = [*schema_of(source.table).columns, *further_columns(source)]
    rows = staged.rows.where(F.isnull("reason")).select(*columns)
    rows = rows.withColumns({REPEATS: F.lit(None).cast(repeats_type(rows)), IS_NEW: F.lit(True)})
    rules = MergeRules(
        arrivals(staged.tallies, ledger),
        ledger.open_lines,
        overlap,
        key_of_rows(source),
        source.has_totals and not source.latest_by,
        source.roles if source.table == "conversions" else None,
    )
    is_only_source = len(ledger.latest) == len(rules.arrivals) == 1
    if is_only_source and not rules.key and _only_adds(rules.arrivals[0], staged.total, stored):
        return LogChange(rows, [])
    stretches: dict[date, list[tuple[str | None, Stretch]]] = defaultdict(list)
    for arrival, tally in zip(rules.arrivals, staged.tallies.values(), strict=True):
        for day, stretch in (
            _whole_period(tally) if source.has_totals and arrival.former else tally.days
        ).items():
            stretches[day].append((arrival.export, stretch))
    untouched: list[date] | None = None
    if stored is not None:
        stored, untouched = as_delivered(stored, source).withColumn(IS_NEW, F.lit(False)), []
        for day, stretch in _stored_stretches(
            stored, rows, list(stretches), rules.id_column
        ).items():
            stretches[day].append((None, stretch))
    sizes = {
        day: sum(stretch.rows for _, stretch in of_day)
        for day, of_day in sorted(stretches.items())
        if rules.key or _meet(of_day)
    }
    if not sizes:
        return LogChange(rows, untouched)

    is_compared = on_days(list(sizes))
    compared = rows if stored is None else rows.unionByName(stored)
    merged, outcome = _merged(compared.where(is_compared), _task(sizes, rules), rules, folder)
    rows = rows.where(~is_compared).unionByName(merged)
    if outcome.changed and stored is not None:
        beside = stored.where(on_days(list(stretches)) & ~is_compared)
        return LogChange(rows.unionByName(beside), sorted(stretches), outcome)
    return LogChange(rows.where(IS_NEW), untouched, outcome)


def _only_adds(arrival: Source, tally: Tally, stored: DataFrame | None) -> bool:
    """Tell whether appended rows lie on days that hold no row which has left their table."""
    if not arrival.is_appended or stored is None:
        return False
    former = sorted(arrival.former - {arrival.checksum})
    return not former or stored.where(on_days(list(tally.days)) & delivered_by(former)).isEmpty()


def key_of_rows(source: LogInput) -> list[str] | None:
    """Return the columns that make rows one, where these leave nothing to guess."""
    if isinstance(source, EventsInput):
        return [CONVERSION_ID] if CONVERSION_ID in source.roles else [*source.link, "time"]
    if source.columns.impression_id:
        return IDENTITY_WITH_IDS
    if source.latest_by:
        return key_of_totals(source) if source.has_totals else IDENTITY
    return None


def _whole_period(tally: Tally) -> dict[date, Stretch]:
    """A rewritten report also covers the days on which only an ad that it has lost had rows."""
    if not tally.days:
        return {}
    whole = reduce(operator.add, tally.days.values())
    rows = {day: stretch.rows for day, stretch in tally.days.items()}
    return {day: replace(whole, rows=rows.get(day, 0)) for day in days_from(min(rows), max(rows))}


def arrivals(tallies: Mapping[SourceFile, Tally], ledger: Ledger) -> list[Source]:
    sources, contents = [], ledger.contents
    for file, tally in tallies.items():
        largest = max((stretch.rows for stretch in tally.days.values()), default=0)
        main = [
            (day - EPOCH).days for day, stretch in tally.days.items() if 2 * stretch.rows >= largest
        ]
        former, export = contents.get(file.path, frozenset()), export_of(file.path)
        last = max((stretch.last for stretch in tally.days.values()), default=0)
        named = Source(file.checksum, file.path, tally.open_line, export, former, frozenset(main))
        sources.append(
            replace(named, last=last, is_appended=bool(file.appended), is_delta=bool(file.commit))
        )
    return sources


def _stored_stretches(
    stored: DataFrame, arriving: DataFrame, days: list[date], id_column: str | None
) -> dict[date, Stretch]:
    if id_column:  # A late row's earlier self may lie on any day.
        same = stored.join(arriving.select(id_column), id_column, "semi")
        days = [*days, *(row.day for row in same.select("day").distinct().collect())]
    instant = F.unix_micros("time")
    by_day = (
        stored.where(on_days(days)).groupBy("day").agg(F.count("*"), F.min(instant), F.max(instant))
    )
    return {day: Stretch(*rest) for day, *rest in by_day.collect()}


def _meet(stretches: list[tuple[str | None, Stretch]]) -> bool:
    """Whether two that are not parts of one export share a moment."""
    reached: dict[str | None, int] = {}
    for export, stretch in sorted(stretches, key=lambda pair: pair[1].first):
        if any(
            last >= stretch.first and not (other_export and other_export == export)
            for other_export, last in reached.items()
        ):
            return True
        reached[export] = max(stretch.last, reached.get(export, stretch.last))
    return False


def _task(sizes: Mapping[date, int], rules: MergeRules) -> Column:
    """Equal for equal rows. Small days share a task, and a large one is cut into even samples."""
    if rules.id_column:
        tasks = math.ceil(sum(sizes.values()) / ROWS_PER_TASK)
        return F.pmod(F.xxhash64(rules.id_column), F.lit(tasks))
    places = []
    first = 0
    rows = 0
    for day, size in sizes.items():
        if rows and rows + size > ROWS_PER_TASK:
            first, rows = first + math.ceil(rows / ROWS_PER_TASK), 0
        rows += size
        places += [F.lit(day), F.lit([first, max(1, math.ceil(size / ROWS_PER_TASK))])]
    place = F.create_map(*places)[F.col("day")]
    return place[0] + F.pmod(F.xxhash64(*(rules.key or IDENTITY)), place[1])


def _merged(
    rows: DataFrame, task: Column, rules: MergeRules, folder: str
) -> tuple[DataFrame, Outcome]:
    def merge_group(group: pa.Table) -> pa.Table:
        result: tuple[str, Outcome] | str
        try:
            merged, outcome = (restate if rules.has_totals else merge)(group.drop(["_task"]), rules)
            result = task_file(folder, "merged"), outcome
            storage.write_parquet(result[0], iter(merged.combine_chunks().to_batches()))
        except InputError as error:
            result = str(error)
        return pa.table({"result": [pickle.dumps(result)]})

    tasks = rows.withColumn("_task", task)
    collected = map_groups(tasks, ["_task"], merge_group, "result binary").collect()
    results = [pickle.loads(row.result) for row in collected]
    if refusals := [result for result in results if isinstance(result, str)]:
        raise InputError(min(refusals))
    merged = read_parquet(rows.sparkSession, *(path for path, _ in results), schema=rows.schema)
    return merged, sum((outcome for _, outcome in results), Outcome())
