"""`score`: the live CTR model on given rows, or each user's best new ads."""

from contextlib import ExitStack

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.recommending import recommend, why_no_recommendations
from gace_core.batch.served_scorer import OF_CONVERSIONS, ServedScorer
from gace_core.config import Config
from gace_core.config.inputs import ImpressionsInput, PairColumns, PairsInput, as_list, header_key
from gace_core.errors import InputError
from gace_core.ingest.sources import first_header
from gace_core.ingest.stage import read_every_row
from gace_core.model.features.space import field_columns
from gace_core.serve.past_times import require_not_past
from gace_core.spark.progress import Summary, step
from gace_core.update.advance import advance
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import with_exposure
from gace_core.warehouse.writing import writing


def score(spark: SparkSession, config: Config, pairs: str | None = None) -> Summary:
    with writing(spark, config) as state:
        live = state.require_live()
        if not pairs and (reason := why_no_recommendations(config, live)):
            raise InputError(reason)
        live.require_ctr()
        target = Target.of(spark, config, state, live)
        summary = advance(target, state)
        scorer = ServedScorer(target.warehouse.exports, state.export)
        if pairs:
            return summary + _score_pairs(target, scorer, pairs)
        return summary + recommend(spark, config, live, scorer, None)


def _score_pairs(target: Target, scorer: ServedScorer, path: str) -> Summary:
    spark = target.spark
    config = target.config
    live = target.manifest
    table, pages = target.warehouse.table("scores"), sorted(scorer.load().pages or ())
    with step("Scoring"), ExitStack() as cleanup:
        log = live.configuration.impressions
        source = _pairs_input(log, storage.canonical(path))
        rows, lines = read_every_row(spark, config, source, cleanup)
        if source.columns.time:
            rows = rows.withColumn("instant", F.unix_micros("time"))
            instant, file, row = rows.agg(
                F.min(F.struct("instant", "source_file", "source_row"))
            ).collect()[0][0]
            subject = f"{file} row {row}, column {source.columns.time!r}"
            require_not_past(subject, instant, target.known_until, config.timezone)
        stored = {name: stored for stored, name in source.features().items()}
        wanted = log.features()
        context = {
            field: F.col(stored[wanted[name]])
            for field, name in field_columns(log).items()
            if wanted[name] in stored
        }
        keep = ["user_id", "ad_id", "page_id", "source_file", "source_row"]
        has_positions = source.columns.position and live.knowledge.positions
        rows = with_exposure(rows, live.knowledge.positions) if has_positions else rows
        exposure = F.expr("if(isnull(position), 1D, exposure)" if has_positions else "1D")
        rows = rows.withColumns(context | {"_exposure": exposure})
        scored = scorer.scored(rows, [*keep, "_exposure"], live, live.labels)
        scored = scored.withColumn("score", F.expr("score * least(_exposure, 1 / score)"))
        further = OF_CONVERSIONS if live.conversions else []
        known = spark.createDataFrame(
            pa.table({"page_id": pages, "_is_known": [True] * len(pages)})
        )
        results = {
            name: F.when(F.col("_is_known"), F.col(name))
            for name in ("score", "uncertainty", *further)
        }
        scored = scored.join(F.broadcast(known), "page_id", "left").withColumns(results)
        table.replace(scored.withColumn("model_version", F.lit(live.version)), further)
    if absent := [name for name in wanted.values() if name not in stored]:
        lines.append(f"the rows lack {absent}, which were scored as unknown")
    if unknown := table.read(spark).where(F.isnull("score")).count():
        lines.append(f"{unknown:,} rows have no score: their ad or their page is not known yet")
    return Summary({table.path: tuple(lines)})


def _pairs_input(log: ImpressionsInput, path: str) -> PairsInput:
    """Columns go by the log's names, or else by gace's. Its context is read if it is there."""
    log_names = log.columns.model_dump(include=set(PairColumns.model_fields))
    likely = [*log_names, *(column for names in log_names.values() for column in as_list(names))]
    header = set(
        map(header_key, first_header(path, likely, log.model_copy(update={"header": None})))
    )
    names = {
        role: role if role in header and not set(map(header_key, as_list(name))) <= header else name
        for role, name in log_names.items()
    }
    # Without a position, rows are scored for the top slot, and without a time for now.
    for role in ("position", "time"):
        names[role] = names[role] if header_key(names[role] or "") in header else None
    context = {
        kind: [name for name in getattr(log, kind) if header_key(name) in header]
        for kind in ("categorical", "numeric")
    }
    of_times = {"time_unit", "time_format"} if names["time"] == log.columns.time else set()
    reading = log.model_dump(include={"encoding", "decimal", *of_times})
    return PairsInput.model_validate({"path": path, "columns": names} | context | reading)
