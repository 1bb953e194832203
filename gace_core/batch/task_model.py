"""A version's CTR model as a Spark task holds it."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from gace_core.model.arrays import distinct_values, to_numpy
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.exploration import uncertainties
from gace_core.model.features.interaction import click_counts
from gace_core.model.features.space import FeatureSpace
from gace_core.model.inputs import encoded, model_inputs
from gace_core.model.live.calibration import Calibration
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import Stores
from gace_core.model.live.sums import COUNTS
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.stored_ranker import effect_variance, load_network
from gace_core.model.training.shards import Batch, map_by_ad


def ad_vector(space: FeatureSpace) -> str:
    """Return the column of `embeddings` that a CTR model reads."""
    return "prior" if space.live else "embedding"


@dataclass(frozen=True)
class Loaded:
    network: ClickNetwork
    space: FeatureSpace
    stores: Stores
    effect_variance: float


@dataclass(frozen=True)
class Model:
    folder: str
    vectors_folder: str
    ads: int
    sums_folder: str = field(compare=False)
    counted: Counted = field(compare=False)
    calibration: Calibration = field(compare=False)
    time: int = field(compare=False)
    """When the scores hold, unless a row has an `instant` of its own."""

    @property
    def network(self) -> ClickNetwork:
        return _loaded(self).network

    def encoded(self, rows: pa.RecordBatch) -> Batch:
        names, (pages, page) = rows.schema.names, distinct_values(rows["page_id"])
        ages = to_numpy(rows["is_warm"]).astype(int) if "is_warm" in names else 0
        further = {name: to_numpy(rows[name]) for name in ("ad_counts", "instant") if name in names}
        shift = self.calibration.on(pages)[page, ages]
        return encoded(_loaded(self).space, rows) | further | {"shift": shift}

    def score(self, rows: Batch) -> Batch:
        """Return `score`, its `uncertainty`, and the `shift` of its logit by the calibration."""
        loaded, size = _loaded(self), len(rows["shift"])
        cutoffs, times = (
            np.full(size, self.counted.cutoff),
            np.full(size, rows.get("instant", self.time)),
        )
        inputs = model_inputs(loaded.space, rows, loaded.stores, cutoffs, times)
        if loaded.space.live:
            counts = loaded.space.live.ad_counts(inputs["sums"])
        else:
            counts = (
                click_counts(rows["ad_counts"]) if "ad_counts" in rows else np.zeros((size, COUNTS))
            )
        return {
            "score": loaded.network.score(inputs | {"view": np.full(size, FULL_VIEW)}),
            "uncertainty": uncertainties(counts, loaded.effect_variance),
            "shift": rows["shift"].astype(float),
        }


@lru_cache(maxsize=1)
def _loaded(model: Model) -> Loaded:
    """Load the model once in each worker process."""
    space, counted = Manifest.load(model.folder).require_ctr().features, model.counted
    vectors = map_by_ad(model.vectors_folder, [ad_vector(space)], model.ads)[ad_vector(space)]
    stores = counted.stores(
        counted.paths_in(model.sums_folder), space.live.sides if space.live else []
    )
    network = load_network(model.folder, vectors[:, None])
    return Loaded(network, space, stores, effect_variance(model.folder))
