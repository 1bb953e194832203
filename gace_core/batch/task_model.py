"""A version's CTR model as a Spark task holds it."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from gace_core.model.arrays import distinct_values, to_numpy
from gace_core.model.embedders.effects import effect_variance
from gace_core.model.exploration import uncertainties
from gace_core.model.features.interaction import click_counts
from gace_core.model.features.space import UNKNOWN
from gace_core.model.inputs import encoded, model_inputs
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.calibration import Calibration
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import Stores
from gace_core.model.live.sums import COUNTS
from gace_core.model.manifest import Manifest
from gace_core.model.onnx_graph import OnnxGraph
from gace_core.model.predictor import Predictor, ad_vector, stored_graph
from gace_core.model.training.shards import Batch, map_by_ad

# `shift` is what the calibration has added to the logit.
RESULTS: dict[Label, tuple[str, ...]] = {
    CLICK: ("score", "uncertainty", "shift"),
    CONVERSION: ("conversion", "conversion_uncertainty", "conversion_value"),
}


@dataclass(frozen=True)
class Loaded:
    predictor: Predictor
    stores: Stores
    vectors: np.ndarray
    """By ad_index. The ads with history come first."""
    ads_with_history: int

    def ad_rows(self, ad_index: np.ndarray) -> np.ndarray:
        return np.where(ad_index < self.ads_with_history, ad_index + 1, UNKNOWN)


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

    def chances(self, inputs: Batch) -> np.ndarray:
        """Run the model on `model_inputs` that name ads by their index."""
        loaded, ads = _loaded(self), inputs["ad_index"]
        of_ads = {"ad_row": loaded.ad_rows(ads), "ad_embedding": loaded.vectors[ads]}
        if "history_rows" in loaded.predictor.graph.input_types:
            history = inputs["history"]
            of_ads["history_rows"] = np.where(history < 0, -1, loaded.ad_rows(history))
            of_ads["history_embeddings"] = loaded.vectors[history]
        return loaded.predictor.chances(inputs | of_ads).astype(float)

    def encoded(self, rows: pa.RecordBatch) -> Batch:
        names, (pages, page) = rows.schema.names, distinct_values(rows["page_id"])
        ages = to_numpy(rows["is_warm"]).astype(int) if "is_warm" in names else 0
        further = {name: to_numpy(rows[name]) for name in ("ad_counts", "instant") if name in names}
        shift = self.calibration.on(pages)[page, ages]
        return encoded(_loaded(self).predictor.space, rows) | further | {"shift": shift}

    def score(self, rows: Batch) -> Batch:
        """Return the label's RESULTS."""
        loaded, size = _loaded(self), len(rows["shift"])
        space = loaded.predictor.space
        cutoffs, times = (
            np.full(size, self.counted.cutoff),
            np.full(size, rows.get("instant", self.time)),
        )
        inputs = model_inputs(space, rows, loaded.stores, cutoffs, times)
        if space.live:
            counts = space.live.ad_counts(inputs["sums"])
        else:
            counts = (
                click_counts(rows["ad_counts"]) if "ad_counts" in rows else np.zeros((size, COUNTS))
            )
        score = self.chances(inputs)
        uncertainty = uncertainties(counts, loaded.predictor.effect_variance)
        if conversions := space.conversions:
            value = inputs.get("conversion_value", np.full(size, np.nan)).astype(float)
            results = (score * conversions.terms.chances, uncertainty, value)
        else:
            results = (score, uncertainty, rows["shift"].astype(float))
        return dict(zip(RESULTS[self.label], results, strict=True))


@lru_cache(maxsize=len(RESULTS))
def _loaded(model: Model) -> Loaded:
    """Load the model once in each worker process."""
    manifest, counted = Manifest.load(model.folder), model.counted
    space = manifest.space_of(model.label)
    vectors = map_by_ad(model.vectors_folder, [ad_vector(space)], model.ads)[ad_vector(space)]
    stores = counted.stores(
        counted.paths_in(model.sums_folder), space.live.sides if space.live else []
    )
    graph = OnnxGraph(stored_graph(model.folder, manifest, model.label))
    predictor = Predictor(space, graph, effect_variance(model.folder, model.label))
    return Loaded(predictor, stores, vectors, manifest.pool)
