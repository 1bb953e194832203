"""Reads what a stored encoder has learnt of the ads' effects, without torch."""

import safetensors.numpy

from gace_core import storage
from gace_core.model.labels import CLICK, Label
from gace_core.model.manifest import ENCODER_FILE

# How far effects vary between ads that look alike, until the log has told.
USUAL_VARIANCE = 0.2
# These are the places of an ad's effect on clicks, and its prior one on conversions, in its vector.
CLICK_EFFECT, CONVERSION_EFFECT = 0, 1


def effect_variance(folder: str, label: Label = CLICK) -> float:
    """Return a new ad's variance around its prior and its group's, as fitted or else the usual."""
    head = "effect" if label == CLICK else "conversion_effect"
    return _fitted(folder, f"{head}.own_variance", USUAL_VARIANCE)


def effect_trust(folder: str) -> float:
    """Return how far content has predicted later ads' clicks. An encoder that never asked has 1."""
    return _fitted(folder, "effect.trust", 1)


def _fitted(folder: str, name: str, usual: float) -> float:
    weights = safetensors.numpy.load(storage.read_bytes(f"{folder}/{ENCODER_FILE}"))
    return float(weights.get(name, usual))
