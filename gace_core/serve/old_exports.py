"""Reads the ads and users of an export of format 3 or 4, which were whole tables of Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gace_core.config.inputs import BID_COLUMNS
from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy
from gace_core.model.features.space import field_columns
from gace_core.model.live.clock import SECOND
from gace_core.model.live.statistics import USER
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.training.shards import stored_batches
from gace_core.serve.encoded_blocks import EncodedBlock, entries_of, inputs_at, keys_of
from gace_core.serve.known_ads import OF_VECTORS, AdBlock, ad_entries
from gace_core.serve.known_users import Behaviour, profile_entries
from gace_core.storage.blocks import KEY, Block, Locations

# Their histories named an ad by this column.
AD_KEY = "ad_key"
# The users of the first took the place of those of the second.
USER_FILES = ("recent_users", "users")
NO_COUNTS = pa.schema(
    {"ad_id": pa.string(), "_counts": pa.list_(pa.float32()), "_shown_on": pa.list_(pa.string())}
).empty_table()


def is_old_export(pointer: Mapping[str, str]) -> bool:
    return "ads" in pointer


def old_ads(paths: Mapping[str, str], manifest: Manifest) -> list[AdBlock]:
    ads, vectors = _table(paths["ads"]), _table(paths["embeddings"])
    if not ads or not vectors or len(vectors) != len(ads):
        raise InputError("the embeddings lack some ads, so the export is not whole")
    counts, keys = _table(paths["counts"]) or NO_COUNTS, keys_of(ads["ad_id"])
    names = ["ad_id", "_listed", *(f"_{name}" for name in OF_VECTORS)]
    vectors = vectors.select(["ad_id", "is_active", *OF_VECTORS]).rename_columns(names)
    for name in BID_COLUMNS:
        ads = ads.append_column(name, pa.nulls(len(ads), pa.float64()))
    for other in (vectors, counts):
        places = _places(keys, keys_of(other["ad_id"]))
        for name in other.column_names[1:]:
            ads = ads.append_column(name, other[name].take(pa.array(places, mask=places < 0)))
    return [AdBlock.of(ad_entries(ads, manifest))]


def old_profiles(paths: Mapping[str, str], manifest: Manifest) -> list[EncodedBlock]:
    space, fields = manifest.encoding_space, list(field_columns(manifest.configuration.users))
    if not (space and fields):
        return []
    tables = (users.select([USER, *fields]) for _, users in _user_tables(paths))
    return [EncodedBlock.of(profile_entries(users, space)) for users in tables]


@dataclass(frozen=True)
class OldHistories:
    blocks: Sequence[EncodedBlock]

    @classmethod
    def load(cls, paths: Mapping[str, str], ads: AdBlock, cutoffs: Sequence[int]) -> "OldHistories":
        """`cutoffs` are those of the USER_FILES."""
        blocks = []
        for name, users in _user_tables(paths):
            history, gaps, activity = (to_numpy(users[column]) for column in BEHAVIOUR_COLUMNS)
            places = _places(history.ravel(), to_numpy(ads.content[AD_KEY])).reshape(history.shape)
            lag = (cutoffs[0] - cutoffs[USER_FILES.index(name)]) / SECOND
            is_click = places >= 0
            parts = Behaviour(ads.keys[places], is_click, (gaps + lag) * is_click, activity)
            blocks.append(EncodedBlock.of(entries_of(keys_of(users[USER]), parts._asdict())))
        return cls(blocks)

    def behaviour(self, users: np.ndarray, cutoff: int) -> Behaviour:
        """Return the users' histories, which hold for the export's own cutoff alone."""
        return Behaviour(**inputs_at(self.blocks, Locations.among(self.blocks, users)))


def _user_tables(paths: Mapping[str, str]) -> Iterator[tuple[str, pa.Table]]:
    for name in USER_FILES:
        if name in paths and (users := _table(paths[name])):
            yield name, users


def _table(folder: str) -> pa.Table | None:
    batches = list(stored_batches(folder, None))
    return pa.Table.from_batches(batches) if batches else None


def _places(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each wanted key's place among the keys, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    block = Block.of(pa.table({KEY: keys, "place": np.arange(len(keys))}))
    locations = Locations.among([block], wanted)
    return np.where(locations.is_known, to_numpy(block.rows["place"])[locations.place], -1)
