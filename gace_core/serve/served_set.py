"""One set of an export, loaded whole or not at all. Nothing that it serves changes later."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.config import Config
from gace_core.config.inputs import AdsInput
from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy
from gace_core.model.embedders.effects import effect_variance
from gace_core.model.features.interaction import click_counts
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.model.features.text_model import text_encoder
from gace_core.model.inference import VersionEmbedder
from gace_core.model.inputs import encoded
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.calibration import Calibration
from gace_core.model.live.clock import SECOND
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import USER, Stores, hashed
from gace_core.model.live.sums import COUNTS
from gace_core.model.manifest import Manifest
from gace_core.model.old_formats.exports import listings_of_old_export
from gace_core.model.onnx_graph import OnnxGraph
from gace_core.model.predictor import Predictor
from gace_core.model.training.shards import Batch, stored_batches
from gace_core.readers.values import composed
from gace_core.serve.pointer import (
    AD_KEY,
    FILE_LIST,
    KNOWN_UNTIL,
    OF_CONVERSIONS,
    RECENT_USERS,
    SUMS,
    TOTALS,
    USERS_CUTOFF,
)
from gace_core.serve.spellings import Spellings
from gace_core.storage.formats import fingerprint
from gace_core.storage.listings import ListedFile
from gace_core.storage.private_copies import PrivateCopy, require_whole

MOST_REMEMBERED_ADS = 20_000
NO_COUNTS = pa.RecordBatch.from_pydict(
    {"ad_id": pa.array([], pa.string()), "_counts": [], "_shown_on": []}
)


@dataclass(frozen=True)
class Models:
    """A version's manifest and models, which serve each of its sets."""

    manifest: Manifest
    embedder: VersionEmbedder
    predictors: dict[Label, Predictor]

    @cached_property
    def space(self) -> FeatureSpace | None:
        """Return one that encodes rows for all predictors, which share their fields."""
        spaces = [predictor.space for predictor in self.predictors.values()]
        return max(spaces, key=lambda space: bool(space.live), default=None)

    @property
    def trained(self) -> Config:
        return self.manifest.configuration

    @cached_property
    def pages(self) -> dict[str, Batch]:
        """The CTR model's inputs for each known page alone."""
        assert self.space
        names = self.space.vocabularies["page_id"]
        rows = encoded(self.space, pa.table({"page_id": pa.array(names, pa.string())})).items()
        return {
            page: {name: column[at : at + 1] for name, column in rows}
            for at, page in enumerate(names)
        }

    @classmethod
    def load(cls, paths: Mapping[str, str], threads: int) -> Self:
        manifest, predictors = Manifest.load(paths["encoder"]), {}
        embedder = VersionEmbedder(paths["encoder"])
        if "text_model" in paths:
            encode = text_encoder(Path(paths["text_model"]), threads)
            embedder.encode_texts = lambda _, texts: encode(texts)
        embedder.hold_in_memory()
        for label in manifest.labels if manifest.ctr else ():
            space = manifest.space_of(label)
            kind = OF_CONVERSIONS if label == CONVERSION else "live_" if space.live else ""
            graph = OnnxGraph(paths[f"{kind}model"], threads)
            predictors[label] = Predictor(space, graph, effect_variance(paths["encoder"], label))
        return cls(manifest, embedder, predictors)


@dataclass(frozen=True)
class HashIndex:
    """Finds rows by a 64-bit hash of their ids. Unlike a dict, it is built without a pause."""

    hashes: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray) -> Self:
        order = np.argsort(hashes)
        return cls(hashes[order], order)

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """-1 where there is none."""
        if not len(self.rows):
            return np.full(wanted.shape, -1)
        at = np.searchsorted(self.hashes, wanted).clip(max=len(self.rows) - 1)
        return np.where(self.hashes[at] == wanted, self.rows[at], -1)


@dataclass(frozen=True)
class KnownAds:
    index: HashIndex
    content: pa.Table
    inputs: Batch
    """The CTR model's, as far as they belong to the ad."""
    source: AdsInput

    @classmethod
    def load(cls, paths: Mapping[str, str], models: Models) -> Self:
        """Batch by batch, so that other threads get their turns."""
        space, batches = models.space, list(stored_batches(paths["ads"], None))
        inputs = _joined(
            {"hash": _hashed_ids(batch["ad_id"])}
            | (ad_fields(batch, space, models.trained) if space else {})
            for batch in batches
        )
        index = HashIndex.of(inputs.pop("hash"))
        columns = ["ad_row", "is_warm", "embedding", *["prior"] * bool(space and space.live)]
        embedded_ads = 0
        for batch in stored_batches(paths["embeddings"], ["ad_id", *columns]):
            embedded_ads += len(batch)
            rows = index.find(_hashed_ids(batch["ad_id"]))
            for name in columns:
                column = to_numpy(batch[name])
                if name not in inputs:
                    inputs[name] = np.empty((len(index.rows), *column.shape[1:]), column.dtype)
                inputs[name][rows] = column
        if embedded_ads != len(index.rows):
            raise InputError("the embeddings lack some ads, so the export is not whole")
        content, source = pa.Table.from_batches(batches).combine_chunks(), models.trained.ads
        inputs["is_missing"] = blank_cells(content, source)
        return cls(index, content, inputs, source)

    @cached_property
    def spellings(self) -> dict[str, Spellings]:
        """Return those of each column of categories or tags."""
        separators = dict.fromkeys(self.source.features("categorical")) | dict.fromkeys(
            self.source.features("tags"), self.source.tag_separators
        )
        return {name: Spellings.of(self.content[name], of) for name, of in separators.items()}

    @cached_property
    def by_key(self) -> HashIndex:
        """Return the index of the keys by which users' histories name ads."""
        return HashIndex.of(to_numpy(self.content[AD_KEY]))

    def content_at(self, positions: np.ndarray) -> pa.Table:
        """Return the ads at positions that `index` has found, with nulls for the unknown ones."""
        return _rows_at(self.content, positions)


@dataclass(frozen=True)
class WarmAds:
    """The statistics that an edited ad keeps. Only a night changes them."""

    index: HashIndex
    rows: pa.Table

    @classmethod
    def load(cls, path: str) -> Self:
        batches = list(stored_batches(path, None)) or [NO_COUNTS]
        hashes = np.concatenate([_hashed_ids(batch["ad_id"]) for batch in batches])
        rows = pa.Table.from_batches(batches).drop_columns("ad_id").combine_chunks()
        return cls(HashIndex.of(hashes), rows)

    def get(self, ids: Sequence[str]) -> dict[str, pa.ChunkedArray]:
        taken = _rows_at(self.rows, self.index.find(hashed(np.array(ids, object))))
        return {name: taken[name] for name in taken.column_names}

    def click_counts(self, hashes: np.ndarray) -> np.ndarray:
        at, counts = self.index.find(hashes), np.zeros((len(hashes), COUNTS))
        if (at >= 0).any():
            counts[at >= 0] = click_counts(to_numpy(self.rows["_counts"].take(at[at >= 0])))
        return counts


@dataclass(frozen=True)
class KnownUsers:
    """No id is held as text."""

    index: HashIndex
    inputs: Batch
    ad_keys: np.ndarray
    """A history holds places in these, which take half the memory that the keys would."""

    @classmethod
    def load(cls, path: str | None, models: Models, ads: KnownAds) -> Self:
        parts = []
        for batch in stored_batches(path, None) if path and models.space else []:
            assert models.space
            fields = batch.select([name for name in batch.schema.names if name != USER])
            parts.append(encoded(models.space, fields) | {"hash": _hashed_ids(batch[USER])})
            if "history" in parts[-1]:
                parts[-1]["history"] = ads.by_key.find(parts[-1]["history"]).astype(np.int32)
        inputs = _joined(parts) if parts else {"hash": np.empty(0, np.uint64)}
        ad_keys = to_numpy(ads.content[AD_KEY]) if "history" in inputs else np.empty(0, int)
        return cls(HashIndex.of(inputs.pop("hash")), inputs, ad_keys)

    def get(self, user_id: str, ads: KnownAds, seconds_since: float = 0) -> Batch:
        """Return one row of inputs or none, so many seconds later and on the ads of that time."""
        at = self.index.find(hashed(np.array([user_id], object))) if self.inputs else [-1]
        row = {name: rows[at] for name, rows in self.inputs.items()} if at[0] >= 0 else {}
        if "history" in row:
            is_click = row["history"] >= 0
            row["history"][is_click] = ads.by_key.find(self.ad_keys[row["history"][is_click]])
            row["gaps"][is_click] += seconds_since
        return row


@dataclass(frozen=True)
class Statistics:
    cutoff: int
    stores: Stores

    @classmethod
    def load(cls, root: str, paths: Mapping[str, str], manifest: Manifest, label: Label) -> Self:
        if not (live := manifest.statistics_of(label)):
            return cls(0, {})
        prefix = OF_CONVERSIONS if label == CONVERSION else ""
        counted = Counted.model_validate(storage.read_json(paths[f"{prefix}statistics"]))
        layers = [paths[f"{prefix}{SUMS}{number}"] for number in range(len(counted.layers))]
        stores = counted.stores(layers, live.sides)
        for side, opened in stores.items():
            mapped = [sums for layer in opened for sums in layer.mapped.values()]
            if sum(map(len, mapped)) != sum(layer.entries.get(side, 0) for layer in counted.layers):
                raise InputError(f"{root} lacks a file of sums, so the export is not whole")
        return cls(counted.cutoff, stores)


@dataclass(frozen=True)
class ServedSet:
    pointer: dict[str, str]
    copies: dict[str, PrivateCopy]
    """What it has mapped lies in these, so it must keep them."""
    models: Models
    ads: KnownAds
    warm: WarmAds
    users: KnownUsers
    recent_users: KnownUsers
    users_cutoff: int
    statistics: dict[Label, Statistics]
    calibration: Calibration
    pages: frozenset[str] | None
    """The pages that may be asked for, if the export lists them."""
    known_until: int
    """The scores hold the clicks from before this time."""

    @property
    def cutoff(self) -> int:
        return self.statistics[CLICK].cutoff

    def profile_of(self, user_id: str) -> Batch:
        """Return one row of a user's inputs, or none."""
        seconds_since = (self.cutoff - self.users_cutoff) / SECOND
        recent = self.recent_users.get(user_id, self.ads)
        return recent or self.users.get(user_id, self.ads, seconds_since)

    @cached_property
    def remembered(self) -> Callable[[bytes], Batch]:
        """Return a described ad's inputs by its key. They are empty until a request fills them."""
        return lru_cache(MOST_REMEMBERED_ADS)(lambda _: {})

    @cached_property
    def name(self) -> str:
        return fingerprint(self.pointer)[:12]

    @classmethod
    def load(cls, root: str, pointer: dict[str, str], threads: int, former: Self | None) -> Self:
        """Load a set, and take over from `former` whatever comes from the same files."""
        copies = _private_copies(root, pointer)
        paths = {
            key: str(copy.folder / pointer[key].rpartition("/")[2]) for key, copy in copies.items()
        }

        def is_same(*keys: str) -> bool:
            return all(former and former.pointer.get(key) == pointer.get(key) for key in keys)

        keys = ["model_version", "encoder"]
        models = former.models if former and is_same(*keys) else Models.load(paths, threads)
        has_same_ads = former and is_same(*keys, "embeddings", "ads")
        ads = former.ads if former and has_same_ads else KnownAds.load(paths, models)
        manifest = models.manifest
        statistics = {
            label: Statistics.load(root, paths, manifest, label) for label in manifest.labels
        }
        warm = former.warm if former and is_same("counts") else WarmAds.load(paths["counts"])
        if former and is_same(*keys, "users"):
            users = former.users
        else:
            users = KnownUsers.load(paths.get("users"), models, ads)
        recent_users = KnownUsers.load(paths.get(RECENT_USERS), models, ads)
        has_lag = USERS_CUTOFF in paths
        cutoff = storage.read_json(paths[USERS_CUTOFF]) if has_lag else statistics[CLICK].cutoff
        stored = storage.read_json(paths["calibration"]) if "calibration" in paths else {}
        pages = frozenset(storage.read_json(paths["pages"])) if "pages" in paths else None
        ends = [statistics[CLICK].cutoff, manifest.ctr_trained_until + 1]
        ends += [storage.read_json(paths[KNOWN_UNTIL])] if KNOWN_UNTIL in paths else []
        return cls(
            pointer=pointer,
            copies=copies,
            models=models,
            ads=ads,
            warm=warm,
            users=users,
            recent_users=recent_users,
            users_cutoff=cutoff,
            statistics=statistics,
            calibration=Calibration(**stored),
            pages=pages,
            known_until=max(ends),
        )


def _private_copies(root: str, pointer: dict[str, str]) -> dict[str, PrivateCopy]:
    if FILE_LIST not in pointer:
        listings = listings_of_old_export(root, pointer)
    else:
        stored = read_whole_json(f"{root}/{pointer[FILE_LIST]}")
        listings = {
            key: {n: ListedFile(*file) for n, file in files.items()}
            for key, files in stored.items()
        }
    # Up to format 4, an export had a frozen model beside the live one.
    unused = ["vocabularies", TOTALS, *(["model"] if "live_model" in pointer else [])]
    listings = {key: listing for key, listing in listings.items() if key not in unused}
    for listing in listings.values():
        require_whole(root, listing)
    return {key: PrivateCopy(root, listing) for key, listing in listings.items()}


def read_whole_json(path: str) -> Any:
    try:
        return json.loads(storage.read_bytes(path))
    except (FileNotFoundError, ValueError):
        raise InputError(f"{path} is missing or cut short, so the export is not whole") from None


def _rows_at(rows: pa.Table, positions: np.ndarray) -> pa.Table:
    return rows.take(pa.array(positions, mask=positions < 0))


def _hashed_ids(ids: pa.Array) -> np.ndarray:
    return hashed(to_numpy(composed(ids)))


def ad_fields(content: pa.Table | pa.RecordBatch, space: FeatureSpace, trained: Config) -> Batch:
    fields: dict[str, Any] = {f: content[name] for f, name in field_columns(trained.ads).items()}
    rows = pa.table({"ad_id": content["ad_id"]} | fields)
    return encoded(space, rows)


def blank_cells(content: pa.Table, source: AdsInput) -> np.ndarray:
    """Return [ads, features]: where an ad has no value."""
    is_blank = np.zeros((len(content), len(source.features())), bool)
    for at, name in enumerate(source.features()):
        is_blank[:, at] = to_numpy(content[name].is_null())
    return is_blank


def _joined(parts: Iterable[Batch]) -> Batch:
    held = list(parts)
    return {name: np.concatenate([part.pop(name) for part in held]) for name in list(held[0])}
