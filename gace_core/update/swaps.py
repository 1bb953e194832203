"""Notes how often an ad had run when its content was swapped, so that it grows uncertain again."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gace_core.model.arrays import to_numpy
from gace_core.model.labels import Label
from gace_core.model.live.creatives import are_swapped
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import AD, SIDES
from gace_core.model.manifest import Manifest
from gace_core.serve.encoded_blocks import keys_of
from gace_core.serve.known_ads import BEFORE_SWAP, KnownAds


@dataclass(frozen=True)
class Swaps:
    manifest: Manifest
    sums: Mapping[Label, Counted]
    """As the last job left them, in `folder`."""
    folder: str

    def noted(self, ads: pa.Table, former: KnownAds) -> pa.Table:
        """Add the columns BEFORE_SWAP to ads that are about to be exported."""
        if not (self.manifest.live_statistics and former.source.features("text", "vectors")):
            return ads
        trials = {label: np.zeros(len(ads), np.float32) for label in self.manifest.labels}
        if former.blocks:
            locations = former.described(keys_of(ads[AD]))
            hashes = former.content_at(locations, ["_content_hash"])[0]
            is_edited = locations.is_known & (to_numpy(hashes) != to_numpy(ads["_content_hash"]))
            edited = np.flatnonzero(is_edited)
            before = former.content_at(locations.take(edited))
            swapped = edited[are_swapped(ads.take(edited), before, former.source)]
            for label in trials:
                name = BEFORE_SWAP[label]
                trials[label] = former.inputs_at(locations, [name])[name]
                if len(swapped):
                    trials[label][swapped] = self._trials(label, ads.select([AD]).take(swapped))
        for label, column in trials.items():
            ads = ads.append_column(BEFORE_SWAP[label], [column])
        return ads

    def _trials(self, label: Label, ads: pa.Table) -> np.ndarray:
        live, counted = self.manifest.statistics_of(label), self.sums[label]
        assert live
        stores = counted.stores(counted.paths_in(self.folder), live.sides)[SIDES[0]]
        return live.of_ads(stores, ads, np.full(len(ads), counted.cutoff))[0]
