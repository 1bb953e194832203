"""`embed-new-ads`: the catalogue alone, between two nights."""

from contextlib import ExitStack

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.ingest.stage import ingest
from gace_core.pipeline.encoder.applying import (
    changed_rows,
    described_ads,
    require_same_inputs,
    text_model_notes,
)
from gace_core.registry.live import live_rows, require_live
from gace_core.serving.export import export_version, is_exported
from gace_core.spark.caching import cached
from gace_core.spark.progress import Summary, step
from gace_core.spark.scope import Scope
from gace_core.storage.migrations import writing


def embed_new_ads(spark: SparkSession, config: Config, accept: bool = False) -> Summary:
    """Embed the ads that are new, edited or listed again.

    Only a night marks an ad inactive.
    """
    scope = Scope.production(config.warehouse, config.seed)
    warehouse = scope.inputs
    with writing(spark, warehouse), ExitStack() as cleanup:
        live, table = require_live(warehouse), warehouse.table("embeddings")
        require_same_inputs(config, live)
        catalogue = [part for part in (config.ads, config.placements) if part]
        summary = ingest(spark, config, catalogue, accept)
        summary.notes += text_model_notes(config, live)
        before, ads = live_rows(spark, warehouse, live), described_ads(spark, scope, live)
        with step("Embedding new and edited ads"):
            changed = cached(changed_rows(ads, before, warehouse, live), cleanup)
            known = changed.join(before.selectExpr("ad_id", "true AS had"), "ad_id", "left")
            total, edited = known.agg(F.count("*"), F.count("had")).collect()[0]
            if not total:
                summary.notes.append("No ad is new or edited.")
            elif edited or table.read(spark).columns != changed.columns:
                table.replace(before.join(changed, "ad_id", "anti").unionByName(changed))
            else:
                table.append(changed)
        if total:
            counts = f"{total - edited:,} new and {edited:,} edited ads"
            summary.wrote(table.path, f"{counts}, version {live.version}")
        if is_exported(warehouse):
            summary += export_version(spark, config, live, is_live=True)
    return summary
