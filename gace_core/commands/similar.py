"""`similar`: an ad's neighbours in the live graph, and what its effect is made of."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from tabulate import tabulate

from gace_core.batch.compatibility import require_same_inputs
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.logs import printable
from gace_core.model.embedders.explanation import Explanation
from gace_core.model.inference import VersionEmbedder
from gace_core.readers.values import composed
from gace_core.storage.delta_files import as_frame, read_batches
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

SHOWN_CHARACTERS = 60


def similar(config: Config, ad: str | None = None, text: str | None = None) -> str:
    """Describe an ad of the catalogue, or a text as if it were a new ad without attributes."""
    if (ad is None) == (text is None):
        raise InputError("give either --ad or --text")
    warehouse = Warehouse(config.warehouse)
    live = State.load(warehouse).require_live()
    require_same_inputs(config, live)
    knowledge, served = live.knowledge, None
    if ad is not None:
        ids = composed(pa.array([ad.strip()]))
        given = _rows_of(warehouse, "ads", ids, list(knowledge.features))
        if live.configuration.placements and len(given):
            given["booked_on"] = [
                list(_rows_of(warehouse, "placements", ids, ["page_id"])["page_id"])
            ]
        if given.empty:
            raise InputError(f"--ad {ad!r}: the catalogue, as last ingested, has no such ad")
        for vector in _rows_of(warehouse, "embeddings", ids, ["embedding"]).get("embedding", []):
            served = float(vector[0])
    elif knowledge.text:
        given = pd.DataFrame(
            [dict.fromkeys(knowledge.features) | {next(iter(knowledge.text)): text}]
        )
    else:
        raise InputError("--text: the live encoder reads no text, because ads.text names no column")

    embedder = VersionEmbedder(warehouse.model(live.version))
    node, neighbours, weights = embedder.place(given)
    attention = embedder.results(node, neighbours, weights)["attention"]
    is_edge = neighbours[0] >= 0
    theirs = embedder.pool.take(neighbours[0, is_edge])
    why = embedder.explain(node, neighbours, weights, served)
    if not len(theirs):
        alone = "It has no neighbours: no ad with history is like it in text or attributes."
        return alone + _in_words(why)
    ids = composed(embedder.history["ad_id"].take(theirs.ad_index).combine_chunks())
    shown = _rows_of(
        warehouse,
        "ads",
        ids,
        list(knowledge.text) or [n for n in knowledge.features if n not in knowledge.vectors],
    )
    texts = {
        ad: " · ".join(map(str, cells.dropna()))
        for ad, cells in shown.set_index("ad_id").iterrows()
    }
    beta = theirs.page @ node.page[0]
    figures = [
        weights[0, is_edge] / beta,
        beta,
        weights[0, is_edge],
        attention[0, is_edge],
    ]
    figures += [[one.contribution for one in why.neighbours]] if why else []
    lines = [
        [
            printable(name),
            *row,
            printable(texts.get(name, "(not in the catalogue)")[:SHOWN_CHARACTERS]),
        ]
        for name, row in zip(ids.to_pylist(), np.column_stack(figures), strict=True)
    ]
    headers = ["ad", "α", "β", "weight", "attention", *["adds"] * bool(why), "text"]
    table = tabulate(lines, headers, floatfmt=".3f", disable_numparse=[0, len(headers) - 1])
    return table + _in_words(why)


def _in_words(why: Explanation | None) -> str:
    if why is None:
        return ""
    neighbours = sum(one.contribution for one in why.neighbours)
    return (
        f"\n\nIts effect is {why.effect:+.3f}, or {math.exp(why.effect):.2f} times an average ad's "
        f"odds of a click: {why.content:+.3f} from its content, {neighbours:+.3f} from its "
        f"neighbours and {why.own_clicks:+.3f} from its own clicks."
    )


def _rows_of(warehouse: Warehouse, table: str, ids: pa.Array, columns: list[str]) -> pd.DataFrame:
    batches = read_batches(warehouse.table(table).path, ["ad_id", *columns])
    matches = [batch.filter(pc.is_in(batch["ad_id"], ids)) for batch in batches]
    return as_frame(matches) if matches else pd.DataFrame(columns=["ad_id"])
