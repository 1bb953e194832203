"""`embed-new-ads`, and the public UDF behind it."""

from collections.abc import Callable
from contextlib import ExitStack
from os import PathLike

import pandas as pd
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.caching import cached
from gace_core.config import Config
from gace_core.embedding.applying import (
    changed_rows,
    described_ads,
    require_same_inputs,
    text_model_notes,
)
from gace_core.embedding.publishing import chosen_version, live_rows, require_live
from gace_core.ingest.spellings import Spellings
from gace_core.ingest.stage import ingest
from gace_core.migrations import writing
from gace_core.progress import Summary, step
from gace_core.scope import Scope
from gace_core.warehouse import Warehouse


def embedding_udf(
    spark: SparkSession, warehouse: str | PathLike[str], version: str | None = None
) -> Callable[[Column], Column]:
    """A pandas UDF from a struct of an ad's columns to its embedding.

    The struct holds the text and attribute columns that the encoder was trained with. It may also
    hold `ad_id`, so that a known ad keeps its history, and `booked_on`, an array of page ids. The
    UDF stays with `version`, by default the one that is live now.
    """
    store = Warehouse(storage.canonical(warehouse))
    manifest = chosen_version(spark, store, version)
    folder, spellings = store.model(manifest.version), Spellings.of(store)
    if manifest.knowledge.text_model:
        manifest.knowledge.text_model.check_unchanged()
        manifest.knowledge.text_model.ship(spark)

    def embed(ads: pd.DataFrame) -> pd.Series:
        # Imported on the executors alone: the driver has no use for torch here.
        from gace_core.embedding.embedder import embedder_of

        return pd.Series(list(embedder_of(folder, spellings).embed(ads)))

    return F.pandas_udf(embed, "array<float>")  # type: ignore[call-overload]


def embed_new_ads(spark: SparkSession, config: Config) -> Summary:
    """Embed the ads that are new, edited or listed again.

    Only a night marks an ad inactive, because only a night checks that the catalogue is whole.
    """
    scope = Scope.production(config.warehouse, config.seed)
    warehouse = scope.inputs
    with writing(spark, warehouse), ExitStack() as cleanup:
        live, table = require_live(spark, warehouse), warehouse.table("embeddings")
        require_same_inputs(config, live)
        summary = ingest(spark, config, [part for part in (config.ads, config.placements) if part])
        summary.notes += text_model_notes(config, live)
        before, ads = live_rows(spark, warehouse, live), described_ads(spark, scope, live)
        with step("Embedding new and edited ads"):
            changed = cached(changed_rows(ads, before, warehouse, live), cleanup)
            known = changed.join(before.selectExpr("ad_id", "true AS had"), "ad_id", "left")
            total, edited = known.agg(F.count("*"), F.count("had")).collect()[0]
            if not total:
                summary.notes.append("No ad is new or edited.")
                return summary
            if edited or table.read(spark).columns != changed.columns:
                table.replace(before.join(changed, "ad_id", "anti").unionByName(changed))
            else:
                table.append(changed)
    summary.wrote(
        table.path, f"{total - edited:,} new and {edited:,} edited ads, version {live.version}"
    )
    return summary
