"""One set of an export, loaded whole or not at all. Nothing that it serves changes later."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.model.embedders.effects import effect_variance
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.model.features.text_model import text_encoder
from gace_core.model.inference import VersionEmbedder
from gace_core.model.inputs import encoded
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.corrections import Corrections
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import Stores
from gace_core.model.manifest import Manifest
from gace_core.model.old_formats.exports import corrections_of_old_export, listings_of_old_export
from gace_core.model.onnx_graph import OnnxGraph
from gace_core.model.predictor import Predictor, ad_vector
from gace_core.model.training.shards import Batch
from gace_core.serve.encoded_blocks import EncodedBlock, inputs_at
from gace_core.serve.known_ads import AdBlock, KnownAds
from gace_core.serve.known_users import Histories, HistoryStore
from gace_core.serve.old_exports import OldHistories, is_old_export, old_ads, old_profiles
from gace_core.serve.pointer import (
    ADS,
    CORRECTIONS,
    FILE_LIST,
    HISTORIES,
    KNOWN_UNTIL,
    OF_CONVERSIONS,
    PROFILES,
    SUMS,
    TOTALS,
    USERS_CUTOFF,
    layers_in,
)
from gace_core.storage.blocks import Block, Locations
from gace_core.storage.formats import fingerprint
from gace_core.storage.listings import ListedFile, Listing
from gace_core.storage.private_copies import PrivateCopy, require_whole

MOST_REMEMBERED_ADS = 20_000

Part = TypeVar("Part")
SomeBlock = TypeVar("SomeBlock", bound=Block)


@dataclass(frozen=True)
class Models:
    """A version's manifest and models, which serve each of its sets."""

    manifest: Manifest
    predictors: dict[Label, Predictor]
    paths: Mapping[str, str]
    threads: int

    @classmethod
    def load(cls, paths: Mapping[str, str], threads: int) -> Self:
        manifest, predictors = Manifest.load(paths["encoder"]), {}
        for label in manifest.labels if manifest.ctr else ():
            space = manifest.space_of(label)
            kind = "live_" if space.live else ""
            if label == CONVERSION:
                kind = OF_CONVERSIONS
            graph = OnnxGraph(paths[f"{kind}model"], threads)
            predictors[label] = Predictor(space, graph, effect_variance(paths["encoder"], label))
        return cls(manifest, predictors, paths, threads)

    @cached_property
    def embedder(self) -> VersionEmbedder:
        """Load it when it is first needed, which for the batch jobs is never."""
        embedder = VersionEmbedder(self.paths["encoder"])
        if "text_model" in self.paths:
            encode = text_encoder(Path(self.paths["text_model"]), self.threads)
            embedder.encode_texts = lambda _, texts: encode(texts)
        embedder.hold_in_memory()
        return embedder

    @cached_property
    def space(self) -> FeatureSpace | None:
        return self.manifest.encoding_space

    @property
    def trained(self) -> Config:
        return self.manifest.configuration

    @cached_property
    def ad_columns(self) -> list[str]:
        """The catalogue's features, as its files name them."""
        return list(self.trained.ads.features().values())

    @cached_property
    def context_columns(self) -> dict[str, str]:
        """The log's features, from their fields to the names in its files."""
        names = self.trained.impressions.features()
        return {
            field: names[name] for field, name in field_columns(self.trained.impressions).items()
        }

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


@dataclass(frozen=True)
class Statistics:
    cutoff: int
    stores: Stores


class Parts:
    """Opens the parts of a set, and takes over those that the former set has opened already."""

    def __init__(self, paths: Mapping[str, str], former: "Parts | None") -> None:
        self.paths, self.opened = paths, dict[object, Any]()
        self._former = dict(former.opened) if former else {}

    def once(self, name: object, load: Callable[[], Part]) -> Part:
        self.opened[name] = self._former.pop(name) if name in self._former else load()
        return self.opened[name]

    def json(self, key: str, default: Any = None) -> Any:
        return storage.read_json(self.paths[key]) if key in self.paths else default

    def blocks(self, prefix: str, kind: type[SomeBlock]) -> list[SomeBlock]:
        """Return the blocks of all the layers under a prefix, the newest first."""
        folders = layers_in(self.paths, prefix)[::-1]
        files = (file for folder in folders for file in storage.files_under(folder))
        return [self.once(file, lambda file=file: kind.mapped(file)) for file in files]  # type: ignore[misc]

    def statistics(self, manifest: Manifest, label: Label) -> Statistics:
        if not (live := manifest.statistics_of(label)):
            return Statistics(0, {})
        prefix = OF_CONVERSIONS if label == CONVERSION else ""
        counted = Counted.model_validate(self.json(f"{prefix}statistics"))
        stores = counted.stores(layers_in(self.paths, prefix + SUMS), live.sides)
        for side, layers in stores.items():
            layers[:] = [self.once(layer, lambda layer=layer: layer) for layer in layers]  # type: ignore[misc]
            mapped = [sums for layer in layers for sums in layer.mapped.values()]
            if sum(map(len, mapped)) != sum(layer.entries.get(side, 0) for layer in counted.layers):
                raise InputError("a file of sums is lacking, so the export is not whole")
        return Statistics(counted.cutoff, stores)

    def corrections(self, label: Label) -> Corrections:
        if label == CLICK and "calibration" in self.paths:
            return corrections_of_old_export(self.json("calibration"))
        prefix = OF_CONVERSIONS if label == CONVERSION else ""
        return Corrections(**self.json(prefix + CORRECTIONS, {}))

    def close(self) -> None:
        """Let go of whatever the former set alone has needed."""
        self._former = {}


@dataclass(frozen=True)
class ServedSet:
    pointer: dict[str, str]
    parts: Parts
    models: Models
    ads: KnownAds
    profiles: Sequence[EncodedBlock]
    histories: HistoryStore | None
    histories_until: int
    statistics: dict[Label, Statistics]
    corrections: dict[Label, Corrections]
    pages: frozenset[str] | None
    """The pages that may be asked for, if the export lists them."""
    known_until: int
    """The scores hold the clicks from before this time."""
    copies: Sequence[PrivateCopy]
    """What it has mapped lies in these. They go last: unmapping a deleted file holds up threads."""

    @property
    def cutoff(self) -> int:
        return self.statistics[CLICK].cutoff

    def profiles_of(self, users: np.ndarray) -> Batch:
        """Return the encoded fields of the users with these keys, if the model reads any."""
        return (
            inputs_at(self.profiles, Locations.among(self.profiles, users)) if self.profiles else {}
        )

    def behaviour_of(self, users: np.ndarray) -> Batch:
        """Return what a sequence model reads of the users with these keys."""
        if self.histories is None:
            return {}
        past = self.histories.behaviour(users, self.histories_until)
        locations = self.ads.find(past.ads[past.is_click])
        is_click, vector = past.is_click.copy(), ad_vector(self.models.predictors[CLICK].space)
        is_click[past.is_click] = locations.is_known
        clicked = self.ads.inputs_at(locations.take(locations.is_known), ["ad_row", vector])
        ad_rows = np.full(is_click.shape, -1)
        vectors = np.zeros((*is_click.shape, self.models.manifest.width), np.float32)
        ad_rows[is_click], vectors[is_click] = clicked["ad_row"], clicked[vector]
        return {
            "history": ad_rows,
            "history_rows": ad_rows,
            "history_embeddings": vectors,
            "gaps": past.gaps * is_click,
            "activity": past.activity,
        }

    @cached_property
    def remembered(self) -> Callable[[bytes], Batch]:
        """Return a described ad's inputs by its key. They are empty until a request fills them."""
        return lru_cache(MOST_REMEMBERED_ADS)(lambda _: {})

    @cached_property
    def name(self) -> str:
        return fingerprint(self.pointer)[:12]

    @classmethod
    def load(cls, root: str, pointer: dict[str, str], threads: int, former: Self | None) -> Self:
        """Load a set from private copies of its files, so that it outlasts any change of those."""
        listings = listings_of(root, pointer)
        for listing in listings.values():
            require_whole(root, listing)
        copies = {key: PrivateCopy(root, listing) for key, listing in listings.items()}
        paths = {
            key: str(copy.folder / pointer[key].rpartition("/")[2]) for key, copy in copies.items()
        }
        served = cls._at(paths, pointer, list(copies.values()), threads, former)
        _ = served.models.embedder
        return served

    @classmethod
    def in_place(
        cls, root: str, pointer: dict[str, str], threads: int, former: Self | None
    ) -> Self:
        """Map a set where it lies, for a job whose lock keeps its files there."""
        paths = {key: f"{root}/{path}" for key, path in pointer.items()}
        return cls._at(paths, pointer, [], threads, former)

    @classmethod
    def _at(
        cls,
        paths: Mapping[str, str],
        pointer: dict[str, str],
        copies: Sequence[PrivateCopy],
        threads: int,
        former: Self | None,
    ) -> Self:
        parts = Parts(paths, former.parts if former else None)
        models = parts.once((paths["encoder"], threads), lambda: Models.load(paths, threads))
        manifest, trained = models.manifest, models.trained
        statistics = {label: parts.statistics(manifest, label) for label in manifest.labels}
        cutoff = statistics[CLICK].cutoff
        histories_until = parts.json(USERS_CUTOFF, cutoff)
        histories: HistoryStore | None = None
        if is_old_export(pointer):
            ads, profiles = old_ads(paths, manifest), old_profiles(paths, manifest)
            if manifest.reads_behaviour:
                histories = OldHistories.load(paths, ads[0], [cutoff, histories_until])
        else:
            ads, profiles = parts.blocks(ADS, AdBlock), parts.blocks(PROFILES, EncodedBlock)
            if manifest.reads_behaviour:
                rate = manifest.require_ctr().features.click_rate
                histories = Histories(parts.blocks(HISTORIES, Block), trained.ctr.history, rate)
        for block in (*ads, *profiles):  # No request is to wait for these.
            _ = block.keys, block.inputs
        parts.close()
        return cls(
            pointer=pointer,
            copies=copies,
            parts=parts,
            models=models,
            ads=KnownAds(ads, trained.ads),
            profiles=profiles,
            histories=histories,
            histories_until=histories_until,
            statistics=statistics,
            corrections={label: parts.corrections(label) for label in manifest.labels},
            pages=frozenset(parts.json("pages")) if "pages" in paths else None,
            known_until=max(cutoff, manifest.ctr_trained_until + 1, parts.json(KNOWN_UNTIL, 0)),
        )


def listings_of(root: str, pointer: dict[str, str]) -> dict[str, Listing]:
    """Return the files of each part that serving needs."""
    if FILE_LIST not in pointer:
        listings = listings_of_old_export(root, pointer)
    else:
        stored = read_whole_json(f"{root}/{pointer[FILE_LIST]}")
        listings = {
            key: {n: ListedFile(*file) for n, file in files.items()}
            for key, files in stored.items()
        }
    unused = ["vocabularies", TOTALS, *([] if is_old_export(pointer) else ["embeddings"])]
    # Up to format 4, an export had a frozen model beside the live one.
    unused += ["model"] if "live_model" in pointer else []
    return {key: listing for key, listing in listings.items() if key not in unused}


def read_whole_json(path: str) -> Any:
    try:
        return json.loads(storage.read_bytes(path))
    except (FileNotFoundError, ValueError):
        raise InputError(f"{path} is missing or cut short, so the export is not whole") from None
