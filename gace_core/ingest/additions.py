"""Appends the files that a catalogue has gained, where a whole reading would give the same."""

from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.ingest.catalogues import key_of, size_alarms
from gace_core.ingest.ledger import GROWING, Plan
from gace_core.ingest.rejects import has_rejects
from gace_core.ingest.staging import Staged
from gace_core.ingest.update import Update, currencies_of, summary_line
from gace_core.readers.date_orders import EITHER
from gace_core.spark.local_rows import planned_apart
from gace_core.warehouse.file_caches import by_id
from gace_core.warehouse.tables import IS_DROPPED, Table, Warehouse, is_listed, listed

# More rows than this share of the stored ones could blank a column, which needs a whole reading.
MOST_ADDED_SHARE = 0.1


def plan_of_additions(plan: Plan, warehouse: Warehouse) -> Plan | None:
    """Return the plan for the new files alone, if all the others are stored as they are."""
    before, held = plan.before, {file.checksum for file in plan.before.files}
    if isinstance(plan.validator.source, GROWING) or before.unfinished:
        return None
    has_only_gained = held and held < {file.checksum for file in plan.present}
    if not has_only_gained or plan.settings != before.settings:
        return None
    # An id whose rows differ is in `rejects` alone, and would seem to be new.
    if has_rejects(warehouse, plan.table):
        return None
    added = [file for file in plan.read if file.checksum not in held]
    # Files that are surely too large are not read twice.
    if sum(file.size for file in added) > sum(file.size for file in before.files):
        return None
    return replace(plan, read=added, is_whole=False)


def addition(plan: Plan, staged: Staged, config: Config) -> Update | None:
    """Return None if the rows bear on stored ones, or need any judgement."""
    total = staged.total
    rows = staged.rows
    before = plan.before
    has_new_date_order = total.findings.date_orders - {EITHER, *before.date_orders}
    if not total.rows or total.rejected or has_new_date_order:
        return None
    table, source = Warehouse(config.warehouse).table(plan.table), plan.validator.source
    stored, (currencies, alarms) = table.read(rows.sparkSession), currencies_of(staged, before)
    had = listed(stored).count() if IS_DROPPED in stored.columns else table.snapshot().rows
    alarms += size_alarms(plan.table, had + total.rows, had, config)
    if alarms or total.rows > MOST_ADDED_SHARE * had:
        return None
    if any(_differ_in_length(stored, rows, name) for name in source.features("vectors")):
        return None
    if _bears_on_other_rows(rows, table, key_of(plan.validator)):
        return None
    further = [name for name in rows.columns if name in source.features()]
    commit = partial(table.append, rows.coalesce(1), further)
    ledger = plan.after.changed(
        currencies=currencies, open_lines=before.open_lines | staged.open_lines
    )
    lines = [summary_line(total, 0, {"stored before": had})]
    return Update(plan, rows, None, commit, ledger, lines)


def _bears_on_other_rows(rows: DataFrame, table: Table, key: list[str]) -> bool:
    """Tell whether a key is repeated, or whether an ad returns to replace its dropped rows."""
    stored = by_id(key[0]).rows_like(rows, table)
    # An ad that has a dropped row counts twice, as a repeated key does.
    dropped = stored.where(~is_listed(stored)).select(key)
    keys = planned_apart(stored.select(key).union(rows.select(key)).union(dropped))
    return not keys.groupBy(key).count().where("count > 1").isEmpty()


def _differ_in_length(stored: DataFrame, rows: DataFrame, column: str) -> bool:
    old, new = (part.dropna(subset=column).select(F.size(column)) for part in (stored, rows))
    return old.limit(1).union(new).distinct().count() > 1
