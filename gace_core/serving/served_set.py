"""One set of an export, in memory: nothing in it changes, and no file is read once it is loaded."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.model.features.text_model import TextEncoder, text_encoder
from gace_core.model.inference import VersionEmbedder
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import Stores, hashed
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.training.shards import Batch, stored_batches
from gace_core.serving.pointer import AD_KEY
from gace_core.storage.spellings import Spellings


@dataclass(frozen=True)
class Models:
    """What belongs to a version, and so serves each of its sets."""

    manifest: Manifest
    trained: Config
    embedder: VersionEmbedder
    space: FeatureSpace | None
    session: onnxruntime.InferenceSession | None

    @classmethod
    def load(cls, paths: Mapping[str, str], threads: int) -> Self:
        manifest, space, session = Manifest.load(paths["encoder"]), None, None
        spellings = Spellings(
            tuple(storage.files_under(paths["spellings"])) if "spellings" in paths else ()
        )
        embedder = VersionEmbedder(paths["encoder"], spellings.loaded())
        if "text_model" in paths:
            encode = _text_encoder(paths["text_model"], threads)
            embedder.encode_texts = lambda _, texts: encode(texts)
        embedder.hold_in_memory()
        if manifest.ctr:
            space = FeatureSpace(**manifest.ctr["features"])
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 3
            session = onnxruntime.InferenceSession(
                storage.read_bytes(paths["live_model" if space.live else "model"]),
                options,
                providers=["CPUExecutionProvider"],
            )
        return cls(
            manifest, Config.model_validate(manifest.configuration), embedder, space, session
        )


@dataclass(frozen=True)
class KnownAds:
    positions: dict[str, int]
    content: pa.Table
    inputs: Batch
    """The CTR model's, as far as they belong to the ad."""

    @classmethod
    def load(cls, paths: Mapping[str, str], models: Models) -> Self:
        vectors, content = (_table(paths[key]) for key in ("embeddings", "ads"))
        content = content.sort_by(AD_KEY).combine_chunks()
        vectors = vectors.take(pc.index_in(content["ad_id"], vectors["ad_id"].combine_chunks()))
        inputs = {
            "ad_row": to_numpy(vectors["ad_row"]),
            "embedding": to_numpy(vectors["embedding"]),
        }
        is_live = models.space and models.space.live
        inputs["ad_embedding"] = to_numpy(vectors["prior"]) if is_live else inputs["embedding"]
        if models.space:
            inputs |= ad_fields(content, models.space, models.trained)
        ids = content["ad_id"].to_pylist()
        return cls(dict(zip(ids, range(len(ids)), strict=True)), content, inputs)


@dataclass(frozen=True)
class KnownUsers:
    """Found by a 64-bit hash, so that no id is held as text."""

    hashes: np.ndarray
    inputs: Batch

    @classmethod
    def load(cls, path: str | None, models: Models, ads: KnownAds) -> Self:
        keys, parts = to_numpy(ads.content[AD_KEY]), []
        for batch in stored_batches(path, None) if path and models.space else []:
            assert models.space
            part = models.space.encode(batch) | {"hash": hashed(to_numpy(batch["user_id"]))}
            part |= {n: to_numpy(batch[n]) for n in BEHAVIOUR_COLUMNS if n in batch.schema.names}
            if "history" in part:
                found = np.searchsorted(keys, part["history"]).astype(np.int32)
                part["history"] = np.where(part["history"] < 0, -1, found)
            parts.append(part)
        if not parts:
            return cls(np.empty(0, np.uint64), {})
        order = np.argsort(np.concatenate([part["hash"] for part in parts]))
        inputs = {
            name: np.concatenate([p.pop(name) for p in parts])[order] for name in list(parts[0])
        }
        return cls(inputs.pop("hash"), inputs)

    def get(self, user_id: str) -> Batch:
        """One row of inputs, or none."""
        (wanted,) = hashed(np.array([user_id], object))
        at = int(np.searchsorted(self.hashes, wanted))
        is_known = at < len(self.hashes) and self.hashes[at] == wanted
        return {name: rows[at : at + 1] for name, rows in self.inputs.items()} if is_known else {}


@dataclass(frozen=True)
class ServedSet:
    pointer: dict[str, str]
    models: Models
    ads: KnownAds
    users: KnownUsers
    cutoff: int
    stores: Stores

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
        ads = KnownAds.load(paths, models)
        cutoff, stores = 0, {}
        if models.space and models.space.live:
            counted = Counted.model_validate(storage.read_json(paths["statistics"]))
            cutoff = counted.cutoff
            held = {
                own: own for layers in (former.stores if former else {}).values() for own in layers
            }
            for side, layers in counted.stores(
                paths["model_version"], models.space.live.sides
            ).items():
                stores[side] = [held.get(own, own) for own in layers]
                _ = [own.mapped for own in stores[side]]  # type: ignore[union-attr]
        # A history names ads by their position.
        if former and is_same(*keys, "users") and "history" not in former.users.inputs:
            return cls(pointer, models, ads, former.users, cutoff, stores)
        return cls(
            pointer, models, ads, KnownUsers.load(paths.get("users"), models, ads), cutoff, stores
        )


def ad_fields(content: pa.Table, space: FeatureSpace, trained: Config) -> Batch:
    fields: dict[str, Any] = {f: content[name] for f, name in field_columns(trained.ads).items()}
    rows = pa.table({"ad_id": content["ad_id"]} | fields)
    return space.encode(rows) | (space.live.hashes(rows) if space.live else {})


def _table(folder: str) -> pa.Table:
    return pa.Table.from_batches(stored_batches(folder, None))


def _text_encoder(folder: str, threads: int) -> TextEncoder:
    if not storage.is_remote(folder):
        return text_encoder(Path(folder), threads)
    with tempfile.TemporaryDirectory() as copy:
        storage.filesystem(folder).get(f"{folder}/", copy, recursive=True)
        return text_encoder(Path(copy), threads)
