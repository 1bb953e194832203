"""Why ads get their scores: the words that move them, and the past ads that they are like."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.errors import InputError
from gace_core.model.embedders.explanation import Explanation, Neighbour, Word
from gace_core.model.features.interaction import click_counts
from gace_core.model.labels import CLICK
from gace_core.model.live.statistics import hashed
from gace_core.serve.requests import Ad, Request
from gace_core.serve.served_set import ServedSet

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
MOST_WORDS = 40


def explain(served: ServedSet, ads: Sequence[Ad], unknown: str = "refuse") -> list[Explanation]:
    request, embedder = Request(served, ads, unknown), served.models.embedder
    effects, content = request.ad_inputs()["embedding"][:, 0], request.content()
    nodes, neighbours, weights = embedder.place(content)
    explanations = []
    for row, words in enumerate(_words(served, content)):
        one = np.array([row])
        why = embedder.explain(nodes.take(one), neighbours[one], weights[one], float(effects[row]))
        if why is None:
            method = served.models.manifest.method
            raise InputError(f"only `gace` embeddings can be explained, not {method!r}")
        described = _described(served, why.neighbours, neighbours[row, neighbours[row] >= 0])
        explanations.append(why._replace(neighbours=described, words=words))
    return explanations


def texts_of(served: ServedSet, content: pa.Table) -> list[str]:
    columns = [content[name].to_pylist() for name in served.models.manifest.knowledge.text]
    cells = zip(*columns, strict=True) if columns else [()] * len(content)
    return [" · ".join(filter(None, parts)) for parts in cells]


def _words(served: ServedSet, content: pd.DataFrame) -> list[tuple[Word, ...]]:
    """Embed each ad once more for each word, without it. No version has the ad's own clicks."""
    embedder = served.models.embedder
    versions = []
    words_of = []
    for ad in content.assign(_counts=None, _shown_on=None).to_dict("records"):
        spans = [
            (name, word)
            for name in embedder.knowledge.text
            for word in WORD.finditer(ad[name] or "")
        ][:MOST_WORDS]
        versions.append(ad)
        for name, word in spans:
            rest = ad[name][: word.start()] + ad[name][word.end() :].lstrip()
            versions.append(ad | {name: rest})
        words_of.append([word[0] for _, word in spans])
    effects = embedder.embed(pd.DataFrame(versions, dtype=object))[:, 0].astype(float)
    by_ad = np.split(effects, np.cumsum([1 + len(words) for words in words_of])[:-1])
    return [
        tuple(map(Word, words, (whole - np.array(without)).tolist()))
        for words, (whole, *without) in zip(words_of, by_ad, strict=True)
    ]


def _described(
    served: ServedSet, neighbours: Sequence[Neighbour], rows: np.ndarray
) -> list[Neighbour]:
    """Add their texts and results. Without live statistics, the results are those of training."""
    ids = np.array([neighbour.ad_id for neighbour in neighbours], object)
    texts = texts_of(served, served.ads.content_at(served.ads.find(hashed(ids))))
    counts = click_counts(served.models.embedder.pool.counts[rows])
    if (live := served.models.manifest.live_statistics) and len(ids):
        cutoffs = np.full(len(ids), served.cutoff)
        hashes = live.hashes(pa.table({"ad_id": pa.array(ids, pa.string())}))
        sums = live.plain().read(served.statistics[CLICK].stores, hashes, cutoffs, cutoffs)["sums"]
        counts = live.ad_counts(sums)
    return [
        neighbour._replace(text=text, impressions=round(shown, 2), clicks=round(clicks, 2))
        for neighbour, text, (shown, clicks, _) in zip(
            neighbours, texts, counts.tolist(), strict=True
        )
    ]
