"""Lets earlier versions recognise text that they learnt in another Unicode form than NFC.

Formats 1 and 2 stored é as it was delivered, which may be an e and an accent. Models hash and look
up their inputs, so such a version gets each of these values in the spelling that it knows.
"""

import hashlib
import unicodedata
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import RootModel

from gace_core import storage
from gace_core.model.features.knowledge import KnowledgeBase, Nodes
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.statistics import NO_STORES, PAGE, USER, Hashes, LiveStatistics, Stores
from gace_core.model.live.sums import Sums
from gace_core.model.training.shards import Batch, stored_batches

Rows: TypeAlias = pa.RecordBatch | pa.Table


class Spellings(RootModel[dict[str, str | None]]):
    """Maps a digest of each column and composed value to its stored spelling.

    A user's id maps to None, for its decomposed form, so that `forget` has no id to remove here.
    """

    @classmethod
    def of(cls, stored: Iterable[tuple[str, str]]) -> "Spellings":
        return cls(
            {
                _digest(column, unicodedata.normalize("NFC", text)): None
                if column == USER
                else text
                for column, text in stored
            }
        )

    @classmethod
    def in_format_3(cls, folder: str) -> "Spellings":
        rows = (row for batch in stored_batches(folder, None) for row in batch.to_pylist())
        return cls.of((row["column"], row["stored"]) for row in rows)

    def stored(self, column: str, text: Any) -> Any:
        if not isinstance(text, str) or text.isascii():
            return text
        return self.root.get(_digest(column, text), text) or unicodedata.normalize("NFD", text)

    def current_page(self, page: str) -> str:
        composed = unicodedata.normalize("NFC", page)
        return composed if self.stored(PAGE, composed) == page else page

    def respelt(self, rows: Rows) -> pa.Table:
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        for field in (field for field in rows.schema if field.type == pa.string()):
            # A CTR model's field is named by its input and its column, as in `ads__brand`.
            column, cells = field.name.split("__", 1)[-1], columns[field.name].to_pylist()
            columns[field.name] = pa.array([self.stored(column, c) for c in cells], pa.string())
        return pa.table(columns)


class RespeltKnowledge(KnowledgeBase, frozen=True):
    spellings: Spellings

    def describe(self, ads: pd.DataFrame) -> Nodes:
        ads = ads.copy()
        for name in self.features.keys() - self.numeric.keys():
            cells = [self.spellings.stored(name, cell) for cell in ads[name]]
            ads[name] = pd.Series(cells, ads.index, object)
        return super().describe(ads)

    def _known(self, page_ids: Iterable[str] | None) -> list[str]:
        return super()._known(
            map(self.spellings.current_page, [] if page_ids is None else page_ids)
        )

    def _booking(self, booked: list[list[str]]) -> np.ndarray:
        return super()._booking([[self.spellings.stored(PAGE, p) for p in ps] for ps in booked])


class RespeltSpace(FeatureSpace, frozen=True):
    spellings: Spellings

    def encode(self, rows: Rows) -> Batch:
        return super().encode(self.spellings.respelt(rows))


class RespeltStatistics(LiveStatistics, frozen=True):
    spellings: Spellings

    def hashes(self, rows: Rows, names: Iterable[str] | None = None) -> Hashes:
        return super().hashes(self.spellings.respelt(rows), names)

    def sums_of(self, rows: Rows, side: str, at: np.ndarray, stores: Stores = NO_STORES) -> Sums:
        return super().sums_of(self.spellings.respelt(rows), side, at)


def with_stored_spellings(manifest: dict[str, Any], folder: str, notes: str) -> dict[str, Any]:
    """`notes` is the folder in which the version's warehouse keeps its state."""
    knowledge, space = manifest["knowledge"], (manifest.get("ctr") or {}).get("features")
    noted = knowledge.get("spellings") or storage.read_json(f"{notes}/spellings.json")
    places = list(filter(storage.exists, [f"{folder}/spellings", f"{notes}/spellings"]))
    if noted is not None:
        spellings = Spellings(noted)
    elif places:
        spellings = Spellings.in_format_3(places[0])
    else:
        spellings = _of_vocabularies((space or {}).get("vocabularies", {PAGE: knowledge["pages"]}))
    if not spellings.root:
        return manifest
    for key in ("pages", "page_appeal"):
        by_page = knowledge.get(key, {}).items()
        knowledge[key] = {spellings.current_page(page): value for page, value in by_page}
    added = {"spellings": spellings}
    manifest["knowledge"] = RespeltKnowledge(**knowledge | added)
    if space:
        live = space.get("live") and RespeltStatistics(**space["live"] | added)
        manifest["ctr"]["features"] = RespeltSpace(**space | added | {"live": live})
    return manifest


def _of_vocabularies(vocabularies: dict[str, list[str]]) -> Spellings:
    """Return the spellings that a version shows by itself, before its warehouse is migrated."""
    return Spellings.of(
        (field.split("__", 1)[-1], value)
        for field, values in vocabularies.items()
        for value in values
        if not unicodedata.is_normalized("NFC", value)
        and unicodedata.normalize("NFC", value) not in values
    )


def _digest(column: str, text: str) -> str:
    return hashlib.sha256(f"{column} {text}".encode()).hexdigest()[:16]
