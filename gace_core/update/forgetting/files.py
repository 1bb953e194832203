"""Removes the impressions and clicks that one file alone delivered."""

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.config.inputs import LogInput
from gace_core.errors import InputError
from gace_core.ingest.click_events import has_click_events, store_with_clicks
from gace_core.ingest.ledger import Ledger
from gace_core.ingest.log_change import LogChange, as_delivered, without_sources
from gace_core.ingest.merging import IS_NEW
from gace_core.ingest.rejects import of_files
from gace_core.model.manifest import Manifest
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import among_days, on_days
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import REPEATS, Warehouse
from gace_core.warehouse.versions import finished_versions

MOST_SHOWN = 10


def forget_file(spark: SparkSession, config: Config, state: State, name: str) -> Summary:
    """`name` is a path, or the checksum of one of the contents that a path has had."""
    warehouse = Warehouse(config.warehouse)
    path = storage.canonical(name)
    summaries = []
    for source in config.logs():
        files = Ledger.load(warehouse, source.table).files
        if named := {f.checksum: f.path for f in files if name == f.checksum or path == f.path}:
            with step(f"Removing the file's {source.table}"):
                summaries.append(_forget(spark, config, state, source, named))
    if not summaries:
        raise InputError(f"--source: no impressions were read from {path}")
    summary = sum(summaries, Summary())
    return summary if summary.outputs else Summary(notes=[f"No row of {name} is stored."])


def _forget(
    spark: SparkSession, config: Config, state: State, source: LogInput, paths: dict[str, str]
) -> Summary:
    """`paths` has the path of each checksum that may be meant."""
    warehouse, summary = state.warehouse, Summary()
    ledger, table = Ledger.load(warehouse, source.table), warehouse.table(source.table)
    log = as_delivered(table.read(spark), source)
    contents = _contents(log, list(paths))
    if not contents:
        return summary
    checksum, days = contents[0].source, sorted(contents[0].days)
    if len(contents) > 1:
        lines = [
            f"{content.source}: {min(content.days)} to {max(content.days)}" for content in contents
        ]
        heading = (
            f"{paths[checksum]} has had {len(lines):,} contents. Give one's checksum as --source:"
        )
        raise InputError("\n  ".join([heading, *lines[:MOST_SHOWN]]))
    # A copy under the same checksum is that same delivery, and stays out too.
    ledger.changed(forgotten=[*ledger.forgotten, checksum]).save(warehouse, source.table)
    rows = log.where(on_days(days))
    kept = without_sources(rows, [checksum])
    sizes = [
        F.count("*"),
        *(F.sum(name) for name in ("click", "conversions") if name in rows.columns),
    ]
    had, left = (part.agg(*sizes).collect()[0] for part in (rows, kept))
    stored_at = ledger.stored_at.get(checksum, 0)
    tainted = (
        _taint(state, table.name, paths[checksum], stored_at) if tuple(had) != tuple(left) else []
    )
    if (rejects := warehouse.table("rejects")).exists():
        rejects.delta(spark).delete(of_files(table.name, [checksum]))
    # A day whose scores have been deleted cannot be measured again, and must not stay as it is.
    measured = [] if source is config.conversions else ["quality"]
    for quality in map(warehouse.table, [*measured, "conversion_quality"]):
        if quality.exists():
            quality.delta(spark).delete(among_days(days))
    state.discard_sums()
    change = LogChange(kept.withColumn(IS_NEW, F.lit(False)), days)
    if has_click_events(config) and source is not config.conversions:
        store_with_clicks(spark, config, {table.name: change}, days)
    else:
        change.commit(table, source)
    summary.wrote(table.path, f"{had[0] - left[0]:,} rows removed, from {days[0]} to {days[-1]}")
    if tainted:
        summary.notes.append(
            f"{len(tainted)} version(s) were trained on these rows, the newest being "
            f"{tainted[-1]}. None of them can go live again without --force."
        )
    if state.live in tainted:
        summary.notes.append(
            f"WARNING: {state.live} is one of them, and stays live. Train anew, or `gace rollback`."
        )
    return summary


def _contents(log: DataFrame, checksums: list[str]) -> list[Row]:
    """Return the `source` and `days` of each checksum that has rows, the newest first."""
    shown_row = F.array(F.struct("source", "day"))
    others = F.transform(
        REPEATS, lambda row: F.struct(row["source"].alias("source"), row["day"].alias("day"))
    )
    every = F.coalesce(F.concat(shown_row, others), shown_row)
    rows = log.select(every.alias("every")).select(
        F.explode("every.source").alias("source"), F.col("every.day").alias("days")
    )
    rows = rows.where(F.col("source").isin(checksums)).select(
        "source", F.explode("days").alias("day")
    )
    by_source = rows.groupBy("source").agg(F.collect_set("day").alias("days")).collect()
    return sorted(by_source, key=lambda content: max(content.days), reverse=True)


def _taint(state: State, table: str, path: str, stored_at: int) -> list[str]:
    manifests = (
        Manifest.load(state.warehouse.model(v)) for v in finished_versions(state.warehouse)
    )
    trained = [m.version for m in manifests if (m.table_versions.get(table, -1) or 0) >= stored_at]
    state.tainted = dict.fromkeys(trained, path) | state.tainted
    return trained
