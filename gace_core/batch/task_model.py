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
from gace_core.model.live.calibration import Calibration
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import Stores
from gace_core.model.live.sums import COUNTS
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.stored_ranker import load_network, space_of
from gace_core.model.training.shards import Batch, map_by_ad

# Those that the rows may have, beside the model's fields.
OPTIONAL_COLUMNS = ("ad_index", "is_warm", "ad_counts", "instant", *BEHAVIOUR_COLUMNS)


def ad_vector(space: FeatureSpace) -> str:
    """The column of `embeddings` that a CTR model reads."""
    return "prior" if space.live else "embedding"


@dataclass(frozen=True)
class Model:
    folder: str
    vectors_folder: str
    ads: int
    sums_folder: str = field(compare=False)
    counted: Counted | None = field(compare=False)
    calibration: Calibration = field(compare=False)
    effect_variance: float = field(compare=False)
    time: int = field(compare=False)
    """At which the scores hold, unless a row has an `instant` of its own."""

    @property
    def network(self) -> ClickNetwork:
        return _loaded(self)[0]

    @property
    def space(self) -> FeatureSpace:
        return _loaded(self)[1]

    def inputs(self, rows: pa.RecordBatch) -> Batch:
        """Those that `score` does not read from the sums. Keys' hashes are under their columns."""
        names, space = rows.schema.names, self.space
        inputs = space.encode(rows) | (space.live.hashes(rows) if space.live else {})
        inputs |= {name: to_numpy(rows[name]) for name in OPTIONAL_COLUMNS if name in names}
        pages, page = distinct_values(rows["page_id"])
        return inputs | {
            "offset": space.offsets(to_numpy(rows["baseline_score"])),
            "shifts": self.calibration.on(pages)[page],
            "view": np.full(len(rows), FULL_VIEW),
        }

    def score(self, inputs: Batch) -> Batch:
        """`score`, its `uncertainty`, and the `shift` of its logit by the calibration."""
        network, space, stores = _loaded(self)
        size = len(inputs["offset"])
        shift = inputs["shifts"][np.arange(size), np.int8(inputs.get("is_warm", 0))]
        inputs = inputs | {"offset": inputs["offset"] + shift}
        counts = (
            click_counts(inputs["ad_counts"]) if "ad_counts" in inputs else np.zeros((size, COUNTS))
        )
        if space.live and self.counted:
            time = inputs.get("instant", self.time)
            inputs = space.live.as_of(stores, inputs, self.counted.cutoff, time)
            counts = space.live.ad_counts(inputs["sums"])
        uncertainty = uncertainties(counts, self.effect_variance)
        return {
            "score": network.score(inputs),
            "uncertainty": uncertainty,
            "shift": shift.astype(float),
        }


@lru_cache(maxsize=1)
def _loaded(model: Model) -> tuple[ClickNetwork, FeatureSpace, Stores]:
    """Once per worker process."""
    space = space_of(Manifest.load(model.folder))
    vectors = map_by_ad(model.vectors_folder, [ad_vector(space)], model.ads)[ad_vector(space)]
    stores = (
        model.counted.stores(model.sums_folder, space.live.sides)
        if model.counted and space.live
        else {}
    )
    return load_network(model.folder, vectors[:, None]), space, stores
