"""Turns the ads of a request into a model's inputs, on one set of an export."""

import hashlib
import pickle
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.config.inputs import BID_COLUMNS, header_key
from gace_core.errors import InputError, require_known
from gace_core.model.arrays import to_numpy
from gace_core.model.live.creatives import are_swapped
from gace_core.model.live.statistics import PAGE, hashed
from gace_core.model.training.shards import Batch
from gace_core.readers import values
from gace_core.serve.bids import NAME_THEM, Bids
from gace_core.serve.given_values import AS_NEW, PLAIN_ID, plain_ids, read_feature, read_id
from gace_core.serve.known_ads import BEFORE_SWAP, ad_fields, blank_cells
from gace_core.serve.served_set import ServedSet
from gace_core.serve.visits import Visit

# A known ad's id, or any ad's values by column.
Ad = str | int | float | Mapping[str, Any]


class Request:
    def __init__(self, served: ServedSet, ads: Iterable[Ad], unknown: str = "refuse") -> None:
        require_known("unknown", [str(unknown)], ["refuse", "new"])
        if isinstance(ads, str | bytes | Mapping | pd.DataFrame) or not isinstance(ads, Iterable):
            raise InputError("ads: give a list of ids, or of dicts with an ad's columns")
        self.served, self.models = served, served.models
        given, self._takes_unknown = list(ads), unknown == "new"
        self.is_unknown = np.zeros(len(given), bool)
        texts = plain_ids(given)
        self.ids: list[str | None] = list(texts)
        hashes, self._locations = served.ads.find_ids(texts)
        self.hashes = hashes.copy()
        self._described: dict[int, dict[str, Any]] = {}
        if len(unmatched := np.flatnonzero(~self._locations.is_known)):
            self._identify(unmatched, [given[row] for row in unmatched])

    def ad_inputs(self) -> Batch:
        """A described ad is embedded once for each export, and then remembered."""
        inputs, remembered = self.served.ads.inputs_at(self._locations), {}
        for row, columns in self._described.items():
            key = _key_of(self.ids[row], columns)
            remembered[row] = self.served.remembered(key) if key else {}
        if fresh := [row for row, of_ad in remembered.items() if not of_ad]:
            self._embed(fresh, inputs)
        for row in fresh:
            remembered[row].update({name: rows[row].copy() for name, rows in inputs.items()})
        for row, of_ad in remembered.items():
            for name, rows in inputs.items():
                rows[row] = of_ad[name]
        return inputs

    def _embed(self, described: list[int], inputs: Batch) -> None:
        """Fill in those rows. A known ad keeps its statistics and its id's row."""
        content, differs = self._content(described)
        content, rows = content.filter(differs), np.array(described)[differs]
        if not len(rows):
            return
        embedder, space = self.models.embedder, self.models.space
        placed = embedder.place(pd.DataFrame(content.to_pydict(), dtype=object))
        inputs["embedding"][rows] = vectors = embedder.encode(*placed)
        inputs["prior"][rows] = embedder.priors(*placed) if placed[0].counts.any() else vectors
        inputs["is_missing"][rows] = self._unknown_cells(content)
        stored = self.served.ads.content_at(self._locations.take(rows))
        swapped = rows[are_swapped(content, stored, self.models.trained.ads)]
        for name in inputs.keys() & BEFORE_SWAP.values():
            inputs[name][swapped] = np.inf
        fields = ad_fields(content, space, self.models.trained) if space else {}
        for name, column in fields.items():
            inputs[name][rows] = column

    def _unknown_cells(self, content: pa.Table) -> np.ndarray:
        """Return [ads, features]: where a value is blank, or a category that no known ad has."""
        source = self.models.trained.ads
        is_unknown, names = blank_cells(content, source), list(source.features())
        for name, spellings in self.served.ads.spellings.items():
            cells = content[name].to_pylist()
            is_unknown[:, names.index(name)] = [not spellings.respelt(cell)[1] for cell in cells]
        return is_unknown

    def missing(self, visit: Visit, rows: Batch, places: list[int]) -> list[tuple[str, ...]]:
        """Name the inputs that counted as unknown, for the ads at these places of its `rows`."""
        by_ad, is_missing = visit.missing(rows, places), rows["is_missing"][places]
        for at in np.flatnonzero(is_missing.any(axis=1)).tolist():
            by_ad[at] = (*compress(self.models.ad_columns, is_missing[at].tolist()), *by_ad[at])
        return by_ad

    def catalogue_bids(self) -> Bids:
        content = self.served.ads.content_at(self._locations, [*BID_COLUMNS, "_listed"])
        has_bid = np.any([to_numpy(content[name].is_valid()) for name in BID_COLUMNS], axis=0)
        # An ad that has left the catalogue keeps its description, but bids no longer.
        has_bid &= to_numpy(content["_listed"].fill_null(False))
        if not has_bid.all():
            place = int(has_bid.argmin())
            is_known = self._locations.is_known[place]
            other_way = f"or {NAME_THEM}" if is_known else "since a described ad brings none"
            raise InputError(
                f"bids: the catalogue has none for ads[{place}], {self.ids[place]!r}. Give a list "
                f"of bids, {other_way}."
            )
        return Bids.stored_in(content)

    def content(self) -> pd.DataFrame:
        """Return all that the embedder reads of each ad, whether known or described."""
        return pd.DataFrame(self._content(list(range(len(self.ids))))[0].to_pydict(), dtype=object)

    def rows(self, visit: Visit, baseline_scores: Any) -> Batch:
        """Return all that the model of clicks reads, but live statistics."""
        return visit.rows(self.ad_inputs()) | self._baseline_scores(baseline_scores)

    def _identify(self, rows: np.ndarray, ads: list[Ad]) -> None:
        """Find the ads that are described, unknown, or not spelt as they are stored."""
        described = [
            self._by_stored_name(ad) if isinstance(ad, Mapping) else {"ad_id": ad} for ad in ads
        ]
        given = [columns.pop("ad_id", None) for columns in described]
        given = [str(ad_id) if type(ad_id) is int else ad_id for ad_id in given]
        # Text is read all at once, since each call to the parser costs far more than an id.
        texts = [ad_id for ad_id in given if type(ad_id) is str and ad_id.isprintable()]
        read = {text: text for text in texts if PLAIN_ID.fullmatch(text)}
        if texts := [text for text in texts if text not in read]:
            parsed = values.parse_ids(pa.array(texts, pa.string()))
            is_usable = ~np.any([*parsed.faults.values()], axis=0)
            read |= compress(zip(texts, parsed.values.to_pylist(), strict=True), is_usable)
        ids = [
            None
            if ad_id is None and columns
            else (type(ad_id) is str and read.get(ad_id)) or read_id("ad_id", ad_id)
            for ad_id, columns in zip(given, described, strict=True)
        ]
        # An ad without an id is known by its place, which no id can be.
        names = [ad_id or f" {row}" for ad_id, row in zip(ids, rows, strict=True)]
        self.hashes[rows] = hashed(np.array(names, object))
        self._locations = self.served.ads.find(self.hashes)
        is_known = self._locations.is_known
        wanted = self.models.ad_columns
        for row, ad_id, columns in zip(rows.tolist(), ids, described, strict=True):
            self.ids[row], self.is_unknown[row] = ad_id, not (columns or is_known[row])
            if self.is_unknown[row] and wanted and not self._takes_unknown:
                raise InputError(
                    f"ads: {ad_id!r} is not in the export, so give its values of {wanted}, "
                    f"or {AS_NEW}"
                )
            if columns or self.is_unknown[row]:
                self._described[row] = columns

    def _by_stored_name(self, ad: Mapping[str, Any]) -> dict[str, Any]:
        """Other keys are passed over, unless one of them may be meant for a column left out."""
        source = self.models.trained.ads
        stored = source.features() | {"ad_id": source.id_name, "booked_on": "booked_on"}
        names = {
            header_key(name): stored_name
            for stored_name, column in stored.items()
            for name in (stored_name, column)
        }
        keys = {key: header_key(str(key)) for key in ad}
        columns = {names[key]: ad[given] for given, key in keys.items() if key in names}
        others = [str(given)[:60] for given, key in keys.items() if key not in names]
        left_out = [column for name, column in source.features().items() if name not in columns]
        if others and left_out:
            raise InputError(
                f"ads: one has the unknown key(s) {others[:5]} and lacks {left_out}. Correct or "
                "remove those keys, or give each column that it lacks as None."
            )
        if others and not columns:
            require_known("ads", others, list(stored.values()))
        return columns

    def _content(self, rows: list[int]) -> tuple[pa.Table, np.ndarray]:
        """Return those ads, with the export's values where none is given, and which differ."""
        source, locations = self.models.trained.ads, self._locations.take(rows)
        stored = self.served.ads.content_at(locations)
        ads = [
            held | self._described.get(row, {})
            for held, row in zip(stored.to_pylist(), rows, strict=True)
        ]
        columns = {
            name: read_feature(self.models, source, name, [ad[name] for ad in ads])
            for name in source.features()
        }
        for name, spellings in self.served.ads.spellings.items():
            cells = [spellings.respelt(cell)[0] for cell in columns[name].to_pylist()]
            columns[name] = pa.array(cells, pa.string())
        columns["ad_id"] = pa.array([self.ids[row] for row in rows], pa.string())
        columns["booked_on"] = pa.array(
            [self._pages(ad["booked_on"]) for ad in ads], pa.list_(pa.string())
        )
        given, held = (
            pa.table({name: version[name] for name in columns}).to_pylist()
            for version in (columns, stored)
        )
        differs = ~locations.is_known | [new != old for new, old in zip(given, held, strict=True)]
        return pa.table(
            columns | {name: stored[name] for name in ("_counts", "_shown_on")}
        ), differs

    def _pages(self, booked_on: object) -> list[str] | None:
        if booked_on is None:
            return None
        if isinstance(booked_on, str) or not isinstance(booked_on, Iterable):
            raise InputError("booked_on: give a list of page ids")
        return sorted({read_id(PAGE, page) for page in booked_on})

    def _baseline_scores(self, baseline: Any) -> Batch:
        column = self.models.trained.impressions.columns.baseline_score
        if not column and baseline is None:
            return {}
        if not column:
            raise InputError("baseline_scores: the model was trained without a baseline_score")
        try:
            scores = np.asarray(baseline, float)
        except (TypeError, ValueError):
            scores = np.array(np.nan)
        if scores.shape != (len(self.ids),) or not ((scores >= 0) & (scores <= 1)).all():
            raise InputError(f"baseline_scores: give your {column!r}, from 0 to 1, for each ad")
        return {"baseline_score": scores}


def _key_of(ad_id: str | None, columns: Mapping[str, Any]) -> bytes | None:
    """Return None for values that cannot be told apart by their bytes, such as a generator."""
    try:
        return hashlib.blake2b(pickle.dumps((ad_id, columns)), digest_size=16).digest()
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
