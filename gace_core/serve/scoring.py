"""Scores encoded rows on one set of an export. Requests and the batch jobs all come here."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gace_core.model.exploration import sampled, uncertainties
from gace_core.model.inputs import model_inputs
from gace_core.model.labels import Label
from gace_core.model.live.corrections import shifted
from gace_core.model.live.slices import places_of, standing_of
from gace_core.model.live.statistics import AGE_CLOCK
from gace_core.model.live.warmth import is_warm_by_sums
from gace_core.model.predictor import ad_vector
from gace_core.model.training.shards import Batch
from gace_core.serve.known_ads import BEFORE_SWAP
from gace_core.serve.served_set import ServedSet


class Prediction(NamedTuple):
    chance: np.ndarray
    uncertainty: np.ndarray
    scale: float
    """A score is the chance times this: the slot's exposure, or a click's chances to convert."""
    conversion_value: np.ndarray | None
    is_warm: np.ndarray
    standing: np.ndarray
    shift: np.ndarray
    """What the corrections have added to the logit."""

    def in_slot(self, exposure: float) -> "Prediction":
        # A slot may get more clicks than the top one, and a probability must stay one.
        return self._replace(chance=np.minimum(self.chance, 1 / exposure), scale=exposure)

    def scores(self, drawn: np.ndarray | None = None) -> np.ndarray:
        """Return the scores, or with standard normal numbers a draw from what each may truly be."""
        chance = (
            self.chance if drawn is None else expit(sampled(self.chance, self.uncertainty, drawn))
        )
        return chance if self.scale == 1 else chance * self.scale


def live_inputs(served: ServedSet, label: Label, rows: Batch, times: np.ndarray) -> Batch:
    """Give encoded rows the live statistics of one label."""
    statistics, space = served.statistics[label], served.models.predictors[label].space
    return model_inputs(space, rows, statistics.stores, np.array([statistics.cutoff]), times)


def predict(served: ServedSet, label: Label, rows: Batch, times: np.ndarray) -> Prediction:
    """The rows have the inputs of their ads, visits and users."""
    return corrected(served, label, rows, uncorrected(served, label, rows, times))


def corrected(served: ServedSet, label: Label, rows: Batch, prediction: Prediction) -> Prediction:
    corrections = served.corrections[label]
    if corrections.is_empty:
        return prediction
    places = places_of(prediction.standing, prediction.chance, rows, corrections.attributes)
    shift = corrections.shifts(places)
    return prediction._replace(chance=shifted(prediction.chance, shift), shift=shift)


def uncorrected(served: ServedSet, label: Label, rows: Batch, times: np.ndarray) -> Prediction:
    predictor, inputs = served.models.predictors[label], live_inputs(served, label, rows, times)
    space = predictor.space
    if space.live:
        counts, ages = space.live.ad_counts(inputs["sums"]), inputs["times"][:, AGE_CLOCK]
        is_warm = is_warm_by_sums(counts[:, 0], served.models.trained)
    else:
        counts, ages = rows["ad_counts"], np.zeros(len(times))
        is_warm = rows["is_warm"]
    return Prediction(
        chance=predictor.chances(inputs | {"ad_embedding": rows[ad_vector(space)]}),
        uncertainty=uncertainties(
            counts, predictor.effect_variance, rows.get(BEFORE_SWAP[label], 0)
        ),
        scale=space.conversions.terms.chances if space.conversions else 1,
        conversion_value=inputs.get("conversion_value"),
        is_warm=is_warm,
        standing=standing_of(ages, counts[:, 0], is_warm),
        shift=np.zeros(len(times), np.float32),
    )
