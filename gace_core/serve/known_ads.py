"""The ads of an export: a base of all, and layers of those that have come or changed since."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pyarrow as pa

from gace_core.config import Config
from gace_core.config.inputs import AdsInput
from gace_core.model.arrays import to_numpy
from gace_core.model.features.interaction import click_counts
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.model.inputs import encoded
from gace_core.model.labels import CLICK, CONVERSION
from gace_core.model.live.creatives import CREATIVE, creatives_of
from gace_core.model.live.statistics import hashed
from gace_core.model.live.sums import COUNTS
from gace_core.model.manifest import Manifest
from gace_core.model.training.shards import Batch
from gace_core.serve.encoded_blocks import EncodedBlock, entries_of, inputs_at, keys_of
from gace_core.serve.spellings import Spellings
from gace_core.storage.blocks import Locations

# The columns of `embeddings` and the like that become inputs, each after an underscore.
OF_VECTORS = ("embedding", "prior", "ad_row", "is_warm")
# These inputs count the trials that an ad had had when its words or vectors were last swapped.
BEFORE_SWAP = {CLICK: "_impressions_before_swap", CONVERSION: "_clicks_before_swap"}


def ad_entries(ads: pa.Table, manifest: Manifest) -> pa.Table:
    """Encode ads with their features, bids, `booked_on`, `_listed`, statistics and OF_VECTORS.

    An ad without a vector is not served, but its rows count under its attributes. So it gets the
    complement of its key, under which only `described` finds it.
    """
    space, trained = manifest.encoding_space, manifest.configuration
    has_vector, is_counted = (to_numpy(ads[name].is_valid()) for name in ("_prior", "_counts"))
    inputs = ad_fields(ads, space, trained) if space else {}
    for name in OF_VECTORS:
        inputs[name] = _with_zeros(ads[f"_{name}"], has_vector, manifest.width)
    inputs["is_missing"] = blank_cells(ads, trained.ads)
    inputs |= {
        name: to_numpy(ads[name]) for name in BEFORE_SWAP.values() if name in ads.schema.names
    }
    if not manifest.live_statistics:
        inputs["ad_counts"] = np.zeros((len(ads), COUNTS), np.float32)
        if is_counted.any():
            inputs["ad_counts"][is_counted] = click_counts(to_numpy(ads["_counts"].drop_null()))
    keys, content = keys_of(ads["ad_id"]), ads.drop_columns([f"_{name}" for name in OF_VECTORS])
    return entries_of(np.where(has_vector, keys, ~keys), inputs, content)


def _with_zeros(column: pa.ChunkedArray, is_given: np.ndarray, width: int) -> np.ndarray:
    given = to_numpy(column.filter(is_given))
    values = np.zeros((len(column), *[width] * (given.ndim - 1)), given.dtype)
    if len(given):
        values[is_given] = given
    return values


def ad_fields(content: pa.Table, space: FeatureSpace, trained: Config) -> Batch:
    fields = {field: content[name] for field, name in field_columns(trained.ads).items()}
    if space.live and space.live.pools_copies:
        fields[CREATIVE] = creatives_of(content, trained.ads)
    return encoded(space, pa.table({"ad_id": content["ad_id"]} | fields))


def blank_cells(content: pa.Table, source: AdsInput) -> np.ndarray:
    """Return [ads, features]: where an ad has no value."""
    is_blank = np.zeros((len(content), len(source.features())), bool)
    for at, name in enumerate(source.features()):
        is_blank[:, at] = to_numpy(content[name].is_null())
    return is_blank


@dataclass(frozen=True)
class AdBlock(EncodedBlock):
    is_cold: bool = False
    """Its ads are served as they were before their first impression."""

    @cached_property
    def inputs(self) -> Batch:
        inputs = super().inputs
        if not self.is_cold:
            return inputs
        blank = {name: np.zeros_like(inputs[name]) for name in {"is_warm", "ad_counts"} & {*inputs}}
        return inputs | blank | {"embedding": inputs["prior"]}

    @cached_property
    def _distinct(self) -> dict[str, pa.Array]:
        return {}

    def distinct(self, column: str) -> pa.Array:
        if column not in self._distinct:
            self._distinct[column] = self.content[column].unique()
        return self._distinct[column]


@dataclass(frozen=True)
class KnownAds:
    blocks: Sequence[AdBlock]
    """The newest first."""
    source: AdsInput

    def with_later_ads(self, blocks: Sequence[AdBlock]) -> Self:
        """Add the other ads of these blocks, as a request would that described them."""
        return replace(self, blocks=[*self.blocks, *(replace(b, is_cold=True) for b in blocks)])

    def find(self, keys: np.ndarray) -> Locations:
        return Locations.among(self.blocks, keys)

    @cached_property
    def find_ids(self) -> Callable[[tuple[str, ...]], tuple[np.ndarray, Locations]]:
        """Return the ids' keys and places. The server asks twice, so the last are kept."""
        blocks = self.blocks

        @lru_cache(maxsize=1)
        def find(ids: tuple[str, ...]) -> tuple[np.ndarray, Locations]:
            keys = hashed(np.array(ids, object))
            return keys, Locations.among(blocks, keys)

        return find

    def described(self, keys: np.ndarray) -> Locations:
        """Find the ads, and those too that have a description but no vector."""
        locations = self.find(keys)
        if len(others := np.flatnonzero(~locations.is_known)):
            ended = self.find(~keys[others])
            locations.block[others], locations.place[others] = ended.block, ended.place
        return locations

    def inputs_at(self, locations: Locations, names: Sequence[str] | None = None) -> Batch:
        """Return the CTR model's inputs, as far as they belong to the ad."""
        return inputs_at(self.blocks, locations, names)

    def content_at(self, locations: Locations, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the found ads, with nulls for the unknown ones."""
        columns = list(columns or self.blocks[0].content.column_names)
        parts = [self.blocks[0].content.select(columns)[:0]]
        order = np.zeros(len(locations.block), int)
        for number, rows, places in locations.by_block():
            order[rows] = sum(map(len, parts)) + np.arange(len(rows))
            parts.append(self.blocks[number].content.select(columns).take(places))
        return pa.concat_tables(parts).take(pa.array(order, mask=~locations.is_known))

    @property
    def content(self) -> pa.Table:
        """Return every description that the export holds, an edited ad's former one too."""
        return pa.concat_tables(block.content for block in self.blocks)

    @cached_property
    def spellings(self) -> dict[str, Spellings]:
        """Return those of each column of categories or tags."""
        separators = dict.fromkeys(self.source.features("categorical")) | dict.fromkeys(
            self.source.features("tags"), self.source.tag_separators
        )
        return {
            name: Spellings.of(pa.chunked_array(b.distinct(name) for b in self.blocks), of)
            for name, of in separators.items()
        }
