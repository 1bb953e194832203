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
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.calibration import Calibration
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import Stores
from gace_core.model.live.sums import COUNTS
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.stored_ranker import effect_variance, load_network
from gace_core.model.training.shards import Batch, map_by_ad

# `shift` is what the calibration has added to the logit.
RESULTS: dict[Label, tuple[str, ...]] = {
    CLICK: ("score", "uncertainty", "shift"),
    CONVERSION: ("conversion", "conversion_uncertainty", "conversion_value"),
}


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
    label: Label = CLICK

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
        """Return the label's RESULTS."""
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
        score = loaded.network.score(inputs | {"view": np.full(size, FULL_VIEW)})
        uncertainty = uncertainties(counts, loaded.effect_variance)
        if conversions := loaded.space.conversions:
            value = inputs.get("conversion_value", np.full(size, np.nan)).astype(float)
            results = (score * conversions.terms.chances, uncertainty, value)
        else:
            results = (score, uncertainty, rows["shift"].astype(float))
        return dict(zip(RESULTS[self.label], results, strict=True))


@lru_cache(maxsize=len(RESULTS))
def _loaded(model: Model) -> Loaded:
    """Load the model once in each worker process."""
    space, counted = Manifest.load(model.folder).space_of(model.label), model.counted
    vectors = map_by_ad(model.vectors_folder, [ad_vector(space)], model.ads)[ad_vector(space)]
    stores = counted.stores(
        counted.paths_in(model.sums_folder), space.live.sides if space.live else []
    )
    network = load_network(model.folder, vectors[:, None], label=model.label)
    return Loaded(network, space, stores, effect_variance(model.folder, model.label))
