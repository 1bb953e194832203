"""One set of an export, in memory: nothing in it changes, and no file is read once it is loaded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import onnxruntime
import pyarrow as pa

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy
from gace_core.model.features.interaction import click_counts
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.model.features.text_model import text_encoder
from gace_core.model.inference import VersionEmbedder
from gace_core.model.live.calibration import Calibration
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import Stores, hashed
from gace_core.model.live.sums import COUNTS
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.stored_ranker import effect_variance
from gace_core.model.training.shards import Batch, stored_batches
from gace_core.serve.pointer import AD_KEY
from gace_core.storage.formats import fingerprint
from gace_core.storage.spellings import Spellings

NO_COUNTS = pa.RecordBatch.from_pydict({"ad_id": [], "_counts": [], "_shown_on": []})


@dataclass(frozen=True)
class Models:
    """What belongs to a version, and so serves each of its sets."""

    manifest: Manifest
    trained: Config
    embedder: VersionEmbedder
    space: FeatureSpace | None
    session: onnxruntime.InferenceSession | None
    effect_variance: float

    @cached_property
    def pages(self) -> dict[str, Batch]:
        """The CTR model's inputs for each known page alone."""
        assert self.space
        names = self.space.vocabularies["page_id"]
        rows = self.space.encode(pa.table({"page_id": pa.array(names, pa.string())})).items()
        return {
            page: {name: own[at : at + 1] for name, own in rows} for at, page in enumerate(names)
        }

    @classmethod
    def load(cls, paths: Mapping[str, str], threads: int) -> Self:
        manifest, space, session = Manifest.load(paths["encoder"]), None, None
        spellings = Spellings(
            tuple(storage.files_under(paths["spellings"])) if "spellings" in paths else ()
        )
        embedder = VersionEmbedder(paths["encoder"], spellings.loaded())
        if "text_model" in paths:
            with storage.local_copy(paths["text_model"]) as folder:
                encode = text_encoder(folder, threads)
            embedder.encode_texts = lambda _, texts: encode(texts)
        embedder.hold_in_memory()
        if manifest.ctr:
            space = FeatureSpace(**manifest.ctr["features"])
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            with storage.local_copy(paths["live_model" if space.live else "model"]) as file:
                session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        return cls(
            manifest,
            Config.model_validate(manifest.configuration),
            embedder,
            space,
            session,
            effect_variance(paths["encoder"]),
        )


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

    @classmethod
    def load(cls, paths: Mapping[str, str], models: Models) -> Self:
        """Batch by batch, so that other threads get their turns."""
        space, batches = models.space, list(stored_batches(paths["ads"], None))
        inputs = _joined(
            {"hash": hashed(to_numpy(batch["ad_id"]))}
            | (ad_fields(batch, space, models.trained) if space else {})
            for batch in batches
        )
        index = HashIndex.of(inputs.pop("hash"))
        columns = ["ad_row", "is_warm", "embedding", *["prior"] * bool(space and space.live)]
        for batch in stored_batches(paths["embeddings"], ["ad_id", *columns]):
            rows = index.find(hashed(to_numpy(batch["ad_id"])))
            for name in columns:
                own = to_numpy(batch[name])
                if name not in inputs:
                    inputs[name] = np.empty((len(index.rows), *own.shape[1:]), own.dtype)
                inputs[name][rows] = own
        inputs["ad_embedding"] = inputs.pop("prior", inputs["embedding"])
        return cls(index, pa.Table.from_batches(batches).combine_chunks(), inputs)


@dataclass(frozen=True)
class WarmAds:
    """The statistics that an edited ad keeps. Only a night changes them."""

    index: HashIndex
    rows: pa.Table

    @classmethod
    def load(cls, path: str) -> Self:
        batches = list(stored_batches(path, None)) or [NO_COUNTS]
        hashes = np.concatenate([hashed(to_numpy(batch["ad_id"])) for batch in batches])
        rows = pa.Table.from_batches(batches).drop_columns("ad_id").combine_chunks()
        return cls(HashIndex.of(hashes), rows)

    def get(self, ids: Sequence[str]) -> dict[str, pa.ChunkedArray]:
        at = self.index.find(hashed(np.array(ids, object)))
        found = self.rows.take(pa.array(at, mask=at < 0))
        return {name: found[name] for name in found.column_names}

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

    @classmethod
    def load(cls, path: str | None, models: Models, ads: KnownAds) -> Self:
        parts = []
        for batch in stored_batches(path, None) if path and models.space else []:
            assert models.space
            part = models.space.encode(batch) | {"hash": hashed(to_numpy(batch["user_id"]))}
            part |= {n: to_numpy(batch[n]) for n in BEHAVIOUR_COLUMNS if n in batch.schema.names}
            parts.append(part)
        inputs = _joined(parts) if parts else {"hash": np.empty(0, np.uint64)}
        if "history" in inputs:
            by_key = HashIndex.of(to_numpy(ads.content[AD_KEY]))
            inputs["history"] = by_key.find(inputs["history"]).astype(np.int32)
        return cls(HashIndex.of(inputs.pop("hash")), inputs)

    def get(self, user_id: str) -> Batch:
        """One row of inputs, or none."""
        at = self.index.find(hashed(np.array([user_id], object))) if self.inputs else [-1]
        return {name: rows[at] for name, rows in self.inputs.items()} if at[0] >= 0 else {}


@dataclass(frozen=True)
class ServedSet:
    pointer: dict[str, str]
    models: Models
    ads: KnownAds
    warm: WarmAds
    users: KnownUsers
    cutoff: int
    stores: Stores
    calibration: Calibration

    @cached_property
    def name(self) -> str:
        return fingerprint(self.pointer)[:12]

    @classmethod
    def load(cls, root: str, pointer: dict[str, str], threads: int, former: Self | None) -> Self:
        """What `former` has of the same files is not read again."""
        if "encoder" not in pointer:
            raise InputError(f"{root} is the export of an earlier release: run `gace export`")
        paths = {key: f"{root}/{path}" for key, path in pointer.items()}
        for path in (path for path in paths.values() if not storage.exists(path)):
            raise InputError(f"{path} is missing: copy all that the pointer names, and it last")

        def is_same(*keys: str) -> bool:
            return all(former and former.pointer.get(key) == pointer.get(key) for key in keys)

        keys = ["model_version", "spellings"]
        models = former.models if former and is_same(*keys) else Models.load(paths, threads)
        has_same_ads = former and is_same(*keys, "embeddings", "ads")
        ads = former.ads if former and has_same_ads else KnownAds.load(paths, models)
        cutoff, stores = 0, {}
        if models.space and models.space.live:
            counted = Counted.model_validate(storage.read_json(paths["statistics"]))
            cutoff = counted.cutoff
            held = {
                own: own for layers in (former.stores if former else {}).values() for own in layers
            }
            for side, layers in counted.stores(
                paths["statistics"].rpartition("/")[0], models.space.live.sides
            ).items():
                stores[side] = [held.get(own, own) for own in layers]
                _ = [own.mapped for own in stores[side]]  # type: ignore[union-attr]
        warm = former.warm if former and is_same("counts") else WarmAds.load(paths["counts"])
        # A history names ads by their position.
        if former and is_same(*keys, "users") and "history" not in former.users.inputs:
            users = former.users
        else:
            users = KnownUsers.load(paths.get("users"), models, ads)
        stored = storage.read_json(paths["calibration"]) if "calibration" in paths else {}
        return cls(pointer, models, ads, warm, users, cutoff, stores, Calibration(**stored))


def ad_fields(content: pa.Table | pa.RecordBatch, space: FeatureSpace, trained: Config) -> Batch:
    fields: dict[str, Any] = {f: content[name] for f, name in field_columns(trained.ads).items()}
    rows = pa.table({"ad_id": content["ad_id"]} | fields)
    return space.encode(rows) | (space.live.hashes(rows) if space.live else {})


def _joined(parts: Iterable[Batch]) -> Batch:
    held = list(parts)
    return {name: np.concatenate([part.pop(name) for part in held]) for name in list(held[0])}
