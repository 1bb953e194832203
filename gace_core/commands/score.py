"""`score`: the live CTR model on given rows, or each user's best new ads."""

from contextlib import ExitStack

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import require_same_inputs
from gace_core.batch.recommending import recommend, why_no_recommendations
from gace_core.batch.scorer import Scorer
from gace_core.config import Config, ImpressionsInput, PairColumns, PairsInput, header_key
from gace_core.errors import InputError
from gace_core.ingest.sources import first_header
from gace_core.ingest.stage import read_every_row
from gace_core.model.features.space import field_columns
from gace_core.model.manifest import Manifest
from gace_core.spark.progress import Summary, step
from gace_core.warehouse.live import live_rows, require_live
from gace_core.warehouse.migrations.steps import writing
from gace_core.warehouse.tables import Warehouse


def score(spark: SparkSession, config: Config, pairs: str | None = None) -> Summary:
    warehouse = Warehouse(config.warehouse)
    with writing(spark, warehouse):
        live = require_live(warehouse)
        require_same_inputs(config, live)
        if pairs:
            return _score_pairs(spark, config, live, pairs)
        if reason := why_no_recommendations(config, live):
            raise InputError(reason)
        return recommend(spark, config, live, None)


def _score_pairs(spark: SparkSession, config: Config, live: Manifest, path: str) -> Summary:
    warehouse = Warehouse(config.warehouse)
    table = warehouse.table("scores")
    with step("Scoring"), ExitStack() as cleanup:
        log = Config.model_validate(live.configuration).impressions
        source = _pairs_input(log, storage.canonical(path))
        rows, lines = read_every_row(spark, config, source, cleanup)
        scorer = Scorer.of(config, live, live_rows(spark, warehouse, live), cleanup)
        stored = {name: own for own, name in source.features().items()}
        wanted = log.features()
        context = {
            field: F.col(stored[wanted[name]])
            for field, name in field_columns(log).items()
            if wanted[name] in stored
        }
        keep = ["user_id", "ad_id", "page_id", "source_file", "source_row"]
        scored = scorer.scored(rows.withColumns(context), keep)
        table.replace(scored.withColumn("model_version", F.lit(live.version)))
    if absent := [name for name in wanted.values() if name not in stored]:
        lines.append(f"the rows lack {absent}, which were scored as unknown")
    if unknown := table.read(spark).where(F.isnull("score")).count():
        lines.append(f"{unknown:,} rows have no score: their ads are not embedded yet")
    return Summary({table.path: tuple(lines)})


def _pairs_input(log: ImpressionsInput, path: str) -> PairsInput:
    """Columns go by the log's names, or else by gace's. Its context is read if it is there."""
    own = log.columns.model_dump(include=set(PairColumns.model_fields))
    likely = [*own, *filter(None, own.values())]
    header = set(
        map(header_key, first_header(path, likely, log.model_copy(update={"header": None})))
    )
    names = {
        role: role if name and header_key(name) not in header and role in header else name
        for role, name in own.items()
    }
    context = {
        kind: [name for name in getattr(log, kind) if header_key(name) in header]
        for kind in ("categorical", "numeric")
    }
    reading = log.model_dump(include={"encoding", "decimal"})
    return PairsInput.model_validate({"path": path, "columns": names} | context | reading)
