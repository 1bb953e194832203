"""`ads`, `users` and `placements`, which follow their files unless these have suddenly shrunk."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.inputs import BID_COLUMNS, InputWithFeatures, ReportedAdsInput, UsersInput
from gace_core.errors import InputError
from gace_core.ingest.alarms import Alarm, blank_columns, count_is_off, is_sudden_loss
from gace_core.ingest.fields import LATEST
from gace_core.ingest.ledger import Plan
from gace_core.ingest.rejects import require_few
from gace_core.ingest.rows import Validator
from gace_core.ingest.staging import Staged
from gace_core.ingest.update import Update, currencies_of, require_rows, summary_line
from gace_core.spark.caching import cached
from gace_core.spark.unions import union_with_nulls
from gace_core.warehouse.tables import IS_DROPPED, Table, Warehouse, listed

# In `ads`, where they are read from the log's files: the time of the row that each is from.
DESCRIBED_AT = "_described_at"


def catalogue_update(plan: Plan, staged: Staged, config: Config, cleanup: ExitStack) -> Update:
    source, total = plan.validator.source, staged.total.rows
    features = source.features()
    described = [*features, *(name for name in BID_COLUMNS if name in source.roles)]
    read = cached(_with_repeats(staged.rows, plan.validator), cleanup)
    is_usable = F.isnull("reason")
    is_kept = is_usable & ~F.col("repeat")
    rejected, repeats, kept, *filled = read.agg(
        F.count("reason"),
        F.count_if(is_usable & F.col("repeat")),
        F.count_if(is_kept),
        *(F.count_if(is_kept & F.isnotnull(name)) for name in features),
    ).collect()[0]
    reasons = require_few(plan.table, read, total, rejected, config.ingest.max_rejects)
    if plan.is_whole:
        require_rows(source, staged.total)
    currencies, alarms = currencies_of(staged, plan.before)
    _require_one_length(read.where(is_kept), plan)
    rows, table = read.where(is_kept), Warehouse(config.warehouse).table(plan.table)
    outdated = None
    if isinstance(source, ReportedAdsInput):
        rows = _with_earlier_ads(rows, table, described)
        outdated = None if plan.is_whole else [file.checksum for file in plan.read]
    elif plan.before.files:
        counts = dict(zip(features, filled, strict=True))
        stored = table.read(rows.sparkSession)
        alarms += _losses(plan, listed(stored), rows, kept, counts, config)
        alarms += _cut_files(plan, staged)
        if not isinstance(source, UsersInput):
            rows = _with_dropped_ads(rows, stored, plan)
    remarks = {
        "repeated or outdated rows collapsed"
        if source.latest_by
        else "repeated rows collapsed": repeats,
        "file(s) skipped as copies": len(plan.present) - len(plan.read) if plan.is_whole else 0,
    }
    ledger = plan.after.changed(currencies=currencies, open_lines=staged.open_lines)
    lines = [summary_line(staged.total, rejected, remarks), *reasons]
    further = [name for name in rows.columns if name in (*described, DESCRIBED_AT, IS_DROPPED)]
    commit = partial(table.replace, rows, further)
    return Update(plan, rows, read, commit, ledger, lines, outdated, alarms, rejected=rejected)


def _require_one_length(rows: DataFrame, plan: Plan) -> None:
    for name, column in plan.validator.source.features("vectors").items():
        place = F.struct(F.size(name), "source_file", "ad_id")
        shortest, longest = rows.dropna(subset=name).agg(F.min(place), F.max(place)).collect()[0]
        if shortest and shortest[0] != longest[0]:
            both = (
                f"{size} for ad {ad[:60]!r} in {path}" for size, path, ad in (shortest, longest)
            )
            raise InputError(
                f"column {column!r}: its vectors differ in length: {' and '.join(both)}. "
                "Nothing was changed."
            )


def size_alarms(table: str, rows: int, before: int, config: Config) -> Iterator[Alarm]:
    """A catalogue of ads that a live version embeds must not double either."""
    is_watched = table == "ads" and Warehouse(config.warehouse).table("embeddings").exists()
    has_grown = is_watched and count_is_off(rows, before, config.nightly.max_change)
    if has_grown or is_sudden_loss(rows, before, config.ingest.max_loss):
        path = getattr(config, table).path
        yield Alarm(f"{path} has {rows:,} {table}, against {before:,} before")


def _with_earlier_ads(rows: DataFrame, table: Table, features: list[str]) -> DataFrame:
    """A report covers a period, so an ad that it lacks has not left. Each keeps its newest row."""
    rows = rows.select("ad_id", *features, F.col("time").alias(DESCRIBED_AT))
    if not table.exists():
        return rows
    stored = _typed_like(rows, table.read(rows.sparkSession))
    both = union_with_nulls(rows.withColumn("_arrives", F.lit(True)), stored)
    newest = Window.partitionBy("ad_id").orderBy(F.desc(DESCRIBED_AT), F.desc("_arrives"))
    return both.withColumn("_rank", F.row_number().over(newest)).where("_rank = 1")


def _with_dropped_ads(rows: DataFrame, stored: DataFrame, plan: Plan) -> DataFrame:
    """An ad that the files have lost keeps its last rows, since its impressions stay in the log."""
    names = [field.name for field in plan.validator.fields]
    rows = rows.select(*names)
    dropped = _typed_like(rows, stored).join(rows.select("ad_id"), "ad_id", "anti")
    for name in plan.validator.source.features("vectors").keys() & set(dropped.columns):
        # A vector of another length is that of a model which the catalogue no longer uses.
        lengths = [row[0] for row in rows.dropna(subset=name).select(F.size(name)).head(1)]
        dropped = dropped.withColumn(name, F.when(F.size(name).isin(lengths), F.col(name)))
    dropped = dropped.withColumn(IS_DROPPED, F.lit(True))
    return union_with_nulls(rows.withColumn(IS_DROPPED, F.lit(False)), dropped)


def _typed_like(rows: DataFrame, stored: DataFrame) -> DataFrame:
    """Return those stored columns that the rows have too, in the rows' types."""
    kinds = [(name, kind) for name, kind in rows.dtypes if name in stored.columns]
    return stored.select(*(F.col(name).try_cast(kind).alias(name) for name, kind in kinds))


def key_of(validator: Validator) -> list[str]:
    names = [field.name for field in validator.fields]
    if isinstance(validator.source, InputWithFeatures):
        return names[:1]
    return names[:2] if validator.source.latest_by else names


def _with_repeats(rows: DataFrame, validator: Validator) -> DataFrame:
    """Add `repeat`, true for all but the row that counts for a key, and reject conflicts."""
    source, key = validator.source, key_of(validator)
    is_report, latest = isinstance(source, ReportedAdsInput), [LATEST] * bool(source.latest_by)
    newest_first = list(map(F.desc, ["time", *latest, "source_file"] if is_report else latest))
    peers = Window.partitionBy(*key, "reason").orderBy(*newest_first, "source_file", "source_row")
    rows = rows.withColumn("repeat", F.row_number().over(peers) > 1)
    if is_report or not isinstance(source, InputWithFeatures):
        return rows
    content = F.struct(*(field.name for field in validator.fields))
    everyone = peers.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    is_newest = F.col(LATEST).eqNullSafe(F.first(LATEST).over(peers)) if latest else F.lit(True)
    rows = rows.withColumn("_newest", F.when(is_newest, content))
    differ = F.min("_newest").over(everyone) != F.max("_newest").over(everyone)
    cause = f"column {source.roles[key[0]]!r}: rows with this id differ" + (
        f", and have the same {source.latest_by!r}"
        if latest
        else ". If they are versions, name the column of their times as `latest_by`"
    )
    rows = rows.withColumn("conflict", F.isnull("reason") & differ).drop("_newest")
    return rows.withColumns(
        {
            "reason": F.when(F.col("conflict"), cause).otherwise(F.col("reason")),
            "record": F.when(F.col("conflict"), F.to_json(content)).otherwise(F.col("record")),
        }
    )


def _losses(
    plan: Plan,
    stored: DataFrame,
    rows: DataFrame,
    size: int,
    filled: dict[str, int],
    config: Config,
) -> list[Alarm]:
    key, factor = key_of(plan.validator)[:2], config.nightly.max_change
    shared = [name for name in filled if name in stored.columns]
    joined = stored.join(rows.select(*key, F.lit(1).alias("_stays")).distinct(), key, "left")
    had, stay, *counts = joined.agg(F.count("*"), *map(F.count, ["_stays", *shared])).collect()[0]
    alarms = list(size_alarms(plan.table, size, had, config))
    if not alarms and is_sudden_loss(stay, had, 1 - 1 / factor):
        path = plan.validator.source.path
        alarms.append(Alarm(f"{path} has only {stay:,} of the {had:,} {plan.table} that it had"))
    names = plan.validator.source.features()
    usual = {names[name]: count / max(had, 1) for name, count in zip(shared, counts, strict=True)}
    now = {names[name]: count for name, count in filled.items()}
    return [*alarms, *blank_columns(plan.table, size, now, usual, factor)]


def _cut_files(plan: Plan, staged: Staged) -> Iterator[Alarm]:
    latest = plan.before.latest
    for file, tally in staged.tallies.items():
        former = latest.get(file.path)
        was_closed = former and former.checksum not in plan.before.open_lines
        if former and was_closed and tally.open_line and file.size < former.size:
            yield Alarm(
                f"{file.path} has shrunk, and ends in the middle of line {tally.open_line:,}"
            )
