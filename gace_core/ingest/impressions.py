"""Audits what arriving files would change in the log of impressions, or in that of clicks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.inputs import DATAFRAME_VIEW, ImpressionsInput, LogInput
from gace_core.errors import InputError
from gace_core.ingest.alarms import Alarm, blank_columns, count_is_off, is_sudden_loss
from gace_core.ingest.comparable_rows import comparable_rows
from gace_core.ingest.ledger import Ledger, Plan
from gace_core.ingest.log_change import (
    LogChange,
    as_delivered,
    delivered_by,
    log_change,
    without_sources,
)
from gace_core.ingest.long_periods import weekly_or_monthly
from gace_core.ingest.merging import IS_NEW, Outcome
from gace_core.ingest.rejects import require_few
from gace_core.ingest.removals import Mirrored, mirrored, rows_per_day
from gace_core.ingest.repeated_totals import require_told_apart
from gace_core.ingest.rows import WITHOUT_COLUMN
from gace_core.ingest.staging import Staged, Stretch
from gace_core.ingest.stored_traffic import stored_traffic, traffic_of
from gace_core.ingest.traffic import (
    daily_traffic,
    few_ads_explain,
    traffic_alarms,
    with_week_before,
)
from gace_core.ingest.update import Arriving, Update, currencies_of, require_rows, summary_line
from gace_core.spark.timeline import on_days
from gace_core.warehouse.tables import Warehouse

# Fewer rows may all be clicks by chance, or be the few that came late.
FEWEST_CLICKS_ALONE = 20
# A log's features vary from file to file, so only one that nearly vanishes is reported.
BLANK_FACTOR = 20
# Fewer rows do not tell what share of a log usually names its user.
FEWEST_TELLING = 100


@dataclass(frozen=True)
class DueDays:
    """Stored or arriving days that are about to be published, and so are judged in any case."""

    over: Sequence[date] = ()
    begun: Sequence[date] = ()


def log_update(plan: Plan, staged: Staged, config: Config, folder: str, due: DueDays) -> Update:
    source = plan.validator.source
    total = staged.total
    before = plan.before
    assert isinstance(source, LogInput)
    warehouse, spark = Warehouse(config.warehouse), staged.rows.sparkSession
    table = warehouse.table(plan.table)
    reasons = require_few(
        plan.table, staged.rows, total.rows, total.rejected, config.ingest.max_rejects
    )
    currencies, alarms = currencies_of(staged, before)
    stored = table.read(spark) if before.files else None
    is_dataframe = source.path.startswith(DATAFRAME_VIEW)
    if stored is not None and is_dataframe:
        former = sorted(
            before.contents.get(source.path, frozenset()) | {file.checksum for file in plan.read}
        )
        stored = without_sources(as_delivered(stored, source), former)
    if stored is not None and plan.is_whole:
        alarms += _whole_log_alarms(stored, plan, config)
    if plan.is_whole:
        require_rows(source, total)
    if isinstance(source, ImpressionsInput) and source.has_totals:
        require_told_apart(staged, source)
        dates = {file.path: tally.days.keys() for file, tally in staged.tallies.items()}
        alarms += weekly_or_monthly(dates, source)
    overlap, mirror = config.impressions.overlap, None
    if stored is not None and not plan.is_whole:
        mirror = mirrored(as_delivered(stored, source), staged.rows, plan)
    if stored is not None and mirror:
        change = log_change(staged, mirror.rest, _without(before, mirror), folder, overlap)
        change = _with_removals(change, mirror, as_delivered(stored, source), list(total.days))
    elif stored is None or plan.is_whole:
        change = log_change(staged, None, before, folder, overlap)
    else:
        compared = stored if is_dataframe else comparable_rows(table, staged, before)
        change = log_change(staged, compared, before, folder, overlap)
    if stored is not None and is_dataframe and not plan.is_whole:
        rest = stored.where(~on_days(change.replaced or [])).withColumn(IS_NEW, F.lit(False))
        change = LogChange(rest.unionByName(change.rows), None, change.outcome)
    outcome = change.outcome
    if outcome.shared_ids > config.ingest.max_rejects * total.rows:
        raise InputError(
            f"{source.path}: column {source.columns.impression_id!r} is no impression_id: in "
            f"{outcome.shared_ids:,} of {total.rows:,} rows, one id names several ads. Remove "
            "impressions.columns.impression_id. Nothing was changed."
        )

    usable = total.rows - total.rejected
    features = source.features()
    filled = {column: total.filled[name] for name, column in features.items()}
    if stored is not None and not plan.is_whole:
        alarms += _losses(
            plan, staged, as_delivered(stored, source), outcome, config.ingest.max_loss
        )
    alarms += blank_columns(plan.table, usable, filled, before.filled, BLANK_FACTOR)
    identified = total.filled["user_id"] / usable if usable else before.identified
    if stored is not None and source.roles["user_id"]:
        alarms += _lost_users(plan, identified, usable, config.nightly.max_change)
    is_watched = stored is not None and not is_dataframe and warehouse.table("embeddings").exists()
    if is_watched and isinstance(source, ImpressionsInput):
        alarms += [*traffic_check(spark, config, due, change, total.days)]
        if not (source.negatives or source.columns.count or plan.is_whole):
            alarms += _clicks_alone(staged, change)
    remarks = {
        "that restate totals" if source.has_totals else "of them repeats": outcome.repeats,
        "cut in mid-line": outcome.cut_lines,
        "stored rows taken back": outcome.removed.total(),
    }
    checksums = [file.checksum for file in plan.read]
    read_whole = [file.checksum for file in plan.read if not file.appended]
    shares = {name: count / usable for name, count in filled.items() if usable}
    ledger = plan.after.changed(
        currencies=currencies,
        open_lines=before.open_lines | staged.open_lines,
        stored_at=_stored_at(plan, table.version()),
        filled=shares or before.filled,
        identified=identified if plan.is_whole or usable >= FEWEST_TELLING else before.identified,
    )
    return Update(
        plan,
        change.rows,
        staged.rows,
        partial(change.commit, table, source),
        ledger,
        [summary_line(total, total.rejected, remarks), *reasons],
        None if change.replaced is None else [*read_whole, *outcome.superseded],
        alarms,
        Arriving(change, sorted(total.days), checksums),
        total.rejected,
    )


def _without(ledger: Ledger, mirror: Mirrored) -> Ledger:
    """Drop the mirrored contents, whose rest has expired and is not what the table corrects."""
    return ledger.changed(files=[f for f in ledger.files if f.checksum not in mirror.checksums])


def _with_removals(
    change: LogChange, mirror: Mirrored, stored: DataFrame, arriving_days: list[date]
) -> LogChange:
    """Count what each day loses on balance, since a corrected row goes and comes again."""
    change = mirror.applied_to(change, arriving_days)
    had, left = (rows_per_day(rows, mirror.days) for rows in (stored, change.rows))
    superseded = change.outcome.superseded + Counter(mirror.checksums)
    outcome = replace(change.outcome, stored=had, removed=had - left, superseded=superseded)
    return replace(change, outcome=outcome)


def _lost_users(plan: Plan, identified: float, rows: int, factor: float) -> Iterator[Alarm]:
    usual, column = plan.before.identified, plan.validator.source.roles["user_id"]
    if identified < usual and count_is_off(round(identified * rows), round(usual * rows), factor):
        yield Alarm(
            f"{plan.table} column {column!r} has a value in {identified:.0%} of the rows, "
            f"against {usual:.0%} before"
        )


def traffic_check(
    spark: SparkSession,
    config: Config,
    due: DueDays,
    change: LogChange | None = None,
    touched: Mapping[date, Stretch] | None = None,
) -> Iterator[Alarm]:
    """Yield the alarms of the due days, and those that a change causes on the days it touches."""
    judged, factor = {*due.over, *due.begun}, config.nightly.max_change
    touched = touched or {}
    if not (judged or touched):
        return
    source, days = config.impressions, with_week_before([*judged, *touched])
    rows = stored_traffic(spark, Warehouse(config.warehouse), source, days[0])
    rows, replaced = rows.withColumn("is_stored", F.lit(True)), []
    if change:
        rows = rows.union(traffic_of(change.rows, source).withColumn("is_stored", F.lit(False)))
        replaced = days if change.replaced is None else change.replaced
    before, after = daily_traffic(rows.where(on_days(days)), replaced)
    for day in sorted({*judged, *touched}):
        known = (
            []
            if day in judged
            else [alarm.subject for alarm in traffic_alarms(before, day, False, factor)]
        )
        is_over = day in due.over
        for alarm in traffic_alarms(after, day, is_over, factor):
            if alarm.subject in known:
                continue
            # The stored sums name no ads, so only a day in doubt pays for reading its week's rows.
            if alarm.is_of_volume:
                by_ad = _traffic_with_ads(spark, config, change, days[0])
                if few_ads_explain(by_ad, after, day, is_over, factor):
                    continue
            yield alarm


def _traffic_with_ads(
    spark: SparkSession, config: Config, change: LogChange | None, first_day: date
) -> DataFrame:
    """Return TRAFFIC and `ad_id` of the log from a day on, as it would be after the change."""
    of_rows = partial(traffic_of, source=config.impressions, keep=["ad_id"])
    if change and change.replaced is None:
        return of_rows(change.rows)
    stored = Warehouse(config.warehouse).table("impressions").read(spark, first_day)
    if not change:
        return of_rows(stored)
    return of_rows(stored.where(~on_days(change.replaced or []))).union(of_rows(change.rows))


def _stored_at(plan: Plan, last_version: int | None) -> dict[str, int]:
    fresh = {file.checksum for file in plan.read} - {file.checksum for file in plan.before.files}
    version = 0 if last_version is None else last_version + 1
    return dict.fromkeys(sorted(fresh), version) | plan.before.stored_at


def _whole_log_alarms(stored: DataFrame, plan: Plan, config: Config) -> list[Alarm]:
    """Refuses to read the log anew if some of it is in no file any more."""
    present, source = [file.checksum for file in plan.read], plan.validator.source
    assert isinstance(source, LogInput)
    for lost in without_sources(as_delivered(stored, source), present).head(1):
        raise InputError(
            f"the {plan.table} settings or the timezone changed, so all files must be read again, "
            f"but what {lost.source_file} held on {lost.day} is no longer at {plan.table}.path. "
            "Put it back, undo the change, or use a new warehouse."
        )
    if not isinstance(source, ImpressionsInput):
        return []
    return [
        Alarm(f"impressions.columns.{role} is null, and the stored log has {role[:-3]}s")
        for role in ("page_id", "user_id")
        if not config.impressions.roles[role]
        and not stored.where(F.col(role) != WITHOUT_COLUMN[role]).isEmpty()
    ]


def _losses(
    plan: Plan, staged: Staged, stored: DataFrame, outcome: Outcome, max_loss: float
) -> Iterator[Alarm]:
    latest = plan.before.latest
    rewritten = {
        file: file_tally
        for file, file_tally in staged.tallies.items()
        if file.path in latest and not file.appended
    }
    for day, removed in sorted(outcome.removed.items()):
        if is_sudden_loss(outcome.stored[day] - removed, had := outcome.stored[day], max_loss):
            paths = ", ".join(
                file.path for file, tally in rewritten.items() if file.commit or day in tally.days
            )
            yield Alarm(f"{paths} would remove {removed:,} of the {had:,} {plan.table} of {day}")
    for file, tally in rewritten.items():
        former = latest[file.path]
        if file.commit:  # A table may be emptied or let its rows expire, and the log keeps them.
            continue
        if not tally.rows:
            yield Alarm(f"{file.path} has been rewritten without rows")
        elif file.checksum in outcome.revisited and not 0 < former.size < file.size:
            # A source may drop its oldest rows, but not those of the time that it still covers.
            day, first = min((day, stretch.first) for day, stretch in tally.days.items())
            since = stored.where((F.col("day") >= day) & (F.unix_micros("time") >= first))
            had = since.where(delivered_by([former.checksum])).count()
            if is_sudden_loss(tally.rows + outcome.removed.total(), had, max_loss):
                yield Alarm(f"{file.path} has {tally.rows:,} of its {had:,} rows; the others stay")


def _clicks_alone(staged: Staged, change: LogChange) -> list[Alarm]:
    """Unless another file is its counterpart, as in a folder that is partitioned by the label."""
    tallies = staged.tallies.items()
    suspects = [
        file.checksum for file, tally in tallies if tally.clicks == tally.rows - tally.rejected
    ]
    if not suspects or any(tally.rows and not tally.clicks for _, tally in tallies):
        return []
    added = change.rows.where(F.col(IS_NEW) & F.col("source").isin(suspects))
    return [
        Alarm(f"{path} adds {count:,} impressions that are all clicks")
        for path, count in sorted(added.groupBy("source_file").count().collect())
        if count >= FEWEST_CLICKS_ALONE
    ]
