"""Makes a CTR model's inputs, for training, replay, batch scoring and `Ranker` alike."""

import numpy as np
import pyarrow as pa

from gace_core.model.arrays import to_numpy
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.statistics import Stores
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS, gaps_after
from gace_core.model.training.shards import Batch

LIVE_COLUMNS = ("sums", "times")
# Rows that have these columns pass them on as they are.
PASSED_ON = ("ad_index", "baseline_score", "prior", *BEHAVIOUR_COLUMNS)


def encoded(space: FeatureSpace, rows: pa.RecordBatch | pa.Table) -> Batch:
    """Encode whichever fields the rows have: those of a user, a visit, an ad, or all of them."""
    passed_on = {name: to_numpy(rows[name]) for name in PASSED_ON if name in rows.schema.names}
    return space.encode(rows) | (space.live.hashes(rows) if space.live else {}) | passed_on


def combined(first: Batch, *others: Batch) -> Batch:
    """Join encoded rows of which at most one knows each field. A single row stands for all."""
    rows = dict(first)
    for name, column in (item for other in others for item in other.items()):
        # An unknown category or key is the lowest, and fmax passes over a missing number.
        rows[name] = np.fmax(rows[name], column) if name in rows else column
    return rows


def model_inputs(
    space: FeatureSpace, rows: Batch, stores: Stores, cutoffs: np.ndarray, times: np.ndarray
) -> Batch:
    """Give encoded rows their offset, and the live statistics of their cutoffs, or of one for all.

    The offset holds the rows' `baseline_score` and the corrections' `shift`, if they have them.
    """
    inputs, live = dict(rows), space.live
    baseline_scores = inputs.pop("baseline_score", None)
    if baseline_scores is None or space.conversions:  # It tells of clicks alone.
        offsets = np.full(len(times), space.base_logit, np.float32)
    else:
        offsets = space.offsets(baseline_scores)
    inputs["offset"] = (offsets + inputs.pop("shift", 0)).astype(np.float32)
    priors = {"prior": inputs.pop("prior")} if "prior" in inputs else {}
    if live:
        hashes = {name: inputs.pop(name) for name in live.columns if name in inputs} | priors
        inputs |= live.read(stores, hashes, cutoffs, times)
        if "gaps" in inputs:
            inputs["gaps"] = gaps_after(inputs["gaps"], inputs["history"], inputs["times"])
    return inputs
