"""Reads a file of drafts, and tells those of which the account's past says nothing."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core import storage
from gace_core.config.inputs import AdsInput, header_key
from gace_core.errors import InputError
from gace_core.model.arrays import unit_length
from gace_core.model.features.knowledge import Nodes
from gace_core.readers.files import open_file, whole_file
from gace_core.readers.headers import locate
from gace_core.readers.values import as_text
from gace_core.serve.explaining import UNSPACED, texts_of
from gace_core.serve.served_set import ServedSet

MOST_DRAFTS = 1000
EMPTY, UNLIKE = "empty", "unlike any past ad"
LETTERS = re.compile(rf"[{UNSPACED}]|[^\W\d_{UNSPACED}]+")
# A draft is unlike the past if fewer of its words than this occur there.
FEWEST_KNOWN_WORDS = 0.25
# It is also unlike the past if it is further from its nearest ad than all but this share of ads.
RAREST = 0.01
# It is never too far at this share of the distance between two random ads.
NEAR_ENOUGH = 0.8
SAMPLED_ADS, COMPARED_ADS = 500, 50_000


@dataclass(frozen=True)
class Drafts:
    path: str
    cells: pd.DataFrame
    """The file's own columns."""
    ads: list[dict[str, Any]]
    """What the model reads of each, by stored name."""

    @classmethod
    def read(cls, path: str, source: AdsInput) -> Self:
        if not storage.exists(path) or storage.files_under(path) != [path]:
            raise InputError(f"--drafts: no file at {path}")
        features = source.features()
        if not features:
            raise InputError("--drafts: the ads have no text or attributes to judge a draft by")
        reading = AdsInput(path=path, encoding=source.encoding)
        reader = open_file(path, list(features.values()), reading)
        header = [name for name in reader.header if name.strip()]
        keys = set(map(header_key, header))
        present = {name: column for name, column in features.items() if header_key(column) in keys}
        needed = source.features("text") or features
        if not needed.keys() & present.keys():
            raise InputError(
                f"{path}: no column {next(iter(needed.values()))!r}. It has "
                f"{[name[:40] for name in header[:30]]}. Put the report's name above the drafts."
            )
        rows: list[dict[str, Any]] = []
        for batch in whole_file(path, reader, header).batches():
            columns = {name: _plain(cells) for name, cells in batch.columns.items()}
            for at, (cause, _) in batch.misaligned.items():
                raise InputError(
                    f"{path}, row {batch.row_numbers[at]}: {cause}. Put a text that holds the "
                    "separator, such as a comma, in double quotes, or save the file as a workbook."
                )
            rows += [row for row in pa.table(columns).to_pylist() if any(row.values())]
            if len(rows) > MOST_DRAFTS:
                raise InputError(f"{path} has more than the limit of {MOST_DRAFTS:,} drafts")
        if not rows:
            raise InputError(f"{path} holds no drafts")
        places = locate(list(present.values()), header, path)
        ads = [
            {name: row[header[places[column]]] for name, column in present.items()} for row in rows
        ]
        return cls(path, pd.DataFrame(rows, dtype=object).rename(columns=str.strip), ads)


def marks_of(served: ServedSet, texts: list[str], nodes: Nodes) -> list[str]:
    """Return EMPTY, UNLIKE or nothing for each draft."""
    knowledge, past_ads = served.models.manifest.knowledge, served.models.embedder.pool
    if not knowledge.text_width:
        return ["" if has_content else EMPTY for has_content in nodes.semantic.any(axis=1)]
    past = texts_of(served, served.ads.content)
    known = set(LETTERS.findall(" ".join(past).casefold()))
    vectors = past_ads.semantic[:: 1 + len(past_ads) // COMPARED_ADS, : knowledge.text_width]
    vectors = unit_length(vectors[vectors.any(axis=1)])
    nearest = (unit_length(nodes.semantic[:, : knowledge.text_width]) @ vectors.T).max(1, initial=0)
    is_far = nearest < _least_similarity(vectors)
    marks = []
    for text, far in zip(texts, is_far, strict=True):
        words = LETTERS.findall(text.casefold())
        is_foreign = sum(word in known for word in words) < FEWEST_KNOWN_WORDS * len(words)
        mark = UNLIKE if far or is_foreign else ""
        marks.append(mark if words else EMPTY)
    return marks


def _least_similarity(vectors: np.ndarray) -> float:
    """Ads that are made from one template all lie close, so the limit also has a ceiling."""
    if len(vectors) < 2:
        return 1
    similarities = vectors[:: 1 + len(vectors) // SAMPLED_ADS] @ vectors.T
    nearest = np.where(similarities < 0.999, similarities, -1).max(axis=1)
    ceiling = 1 - NEAR_ENOUGH * (1 - similarities.mean())
    return float(min(np.quantile(nearest, RAREST), ceiling))


def _plain(cells: pa.Array) -> pa.Array:
    return cells if pa.types.is_nested(cells.type) else as_text(cells)
