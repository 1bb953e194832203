"""`similar`: an ad's neighbours in the live graph, and why they are."""

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from tabulate import tabulate

from gace_core.config import Config
from gace_core.embedding.applying import require_same_inputs
from gace_core.embedding.embedder import Embedder
from gace_core.embedding.neighbourhoods import Neighbourhoods
from gace_core.embedding.publishing import require_live
from gace_core.errors import InputError
from gace_core.ingest.spellings import Spellings
from gace_core.knowledge.catalogue import catalogue
from gace_core.progress import printable
from gace_core.scope import Scope

SHOWN_CHARACTERS = 60


def similar(
    spark: SparkSession, config: Config, ad: str | None = None, text: str | None = None
) -> str:
    """For an ad of the catalogue, or for a text as if it were a new ad without attributes."""
    if (ad is None) == (text is None):
        raise InputError("give either --ad or --text")
    scope = Scope.production(config.warehouse, config.seed)
    live = require_live(spark, scope.inputs)
    require_same_inputs(config, live)
    knowledge = live.knowledge
    ads = catalogue(spark, scope, list(knowledge.features), bool(live.configuration["placements"]))
    if ad is not None:
        found = ads.where(F.col("ad_id") == ad.strip()).withColumnRenamed("_booked_on", "booked_on")
        given = found.toArrow().to_pandas()
        if given.empty:
            raise InputError(f"--ad {ad!r}: the catalogue, as last ingested, has no such ad")
    elif knowledge.text:
        given = pd.DataFrame(
            [dict.fromkeys(knowledge.features) | {next(iter(knowledge.text)): text}]
        )
    else:
        raise InputError("--text: the live encoder reads no text, because ads.text names no column")

    embedder = Embedder(scope.inputs.model(live.version), Spellings.of(scope.inputs))
    own, neighbours, weights = embedder.place(given)
    attention = embedder.encoder.attention_on(
        Neighbourhoods.gather(own, embedder.pool, neighbours, weights)
    )
    is_edge = neighbours[0] >= 0
    theirs = embedder.pool.take(neighbours[0, is_edge])
    if not len(theirs):
        return "It has no neighbours: no ad with history is like it in text or attributes."
    ids = embedder.history["ad_id"].take(theirs.ad_index).to_pylist()
    shown = F.concat_ws(" · ", *(knowledge.text or knowledge.features))
    texts = dict(map(tuple, ads.where(F.col("ad_id").isin(ids)).select("ad_id", shown).collect()))
    figures = [
        theirs.semantic @ own.semantic[0],
        theirs.page @ own.page[0],
        weights[0, is_edge],
        attention[0, is_edge],
    ]
    lines = [
        [
            printable(name),
            *row,
            printable(texts.get(name, "(not in the catalogue)")[:SHOWN_CHARACTERS]),
        ]
        for name, row in zip(ids, np.column_stack(figures), strict=True)
    ]
    return tabulate(
        lines,
        ["ad", "α", "β", "weight", "attention", "text"],
        floatfmt=".3f",
        disable_numparse=[0, 5],
    )
