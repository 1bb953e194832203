"""Thompson sampling: an ad is ranked by a draw from what its effect may be."""

import numpy as np
from scipy.special import logit, ndtri

from gace_core.model.features.interaction import shrunk_rate
from gace_core.model.live.statistics import ODD, hashed

# A draw of the full width explores more than an ad's short life repays.
DRAW_WIDTH = 0.35
MARGIN = 1e-7


def uncertainties(
    counts: np.ndarray, prior_variance: float, outdated: np.ndarray | float = 0
) -> np.ndarray:
    """Return each effect's deviation, from [ads, 3]: impressions, clicks and expected clicks.

    The `outdated` impressions showed other content, and so give no certainty.
    """
    shown, clicks, expected = counts.astype(float).T
    usual = np.minimum(np.maximum(expected / np.maximum(shown, MARGIN), MARGIN), 1)
    rate = shrunk_rate(clicks, shown, usual)
    precision = np.maximum(shown - outdated, 0) * np.maximum(rate * (1 - rate), 0)
    return 1 / np.sqrt(1 / prior_variance + precision)


def visit_keys(users: np.ndarray, page: str, refresh: int, seed: int) -> np.ndarray:
    keys = hashed(np.array([*users, f"{seed} {refresh} {page}"], object))
    return keys[:-1] ^ keys[-1]


def draws(visits: np.ndarray, ads: np.ndarray) -> np.ndarray:
    """[visits, ads] standard normal numbers, each of which depends on its two hashes alone."""
    mixed = visits[:, None] * ODD + ads
    for shift in map(np.uint64, (32, 29)):
        mixed = (mixed ^ (mixed >> shift)) * ODD
    return ndtri(((mixed >> np.uint64(40)).astype(float) + 0.5) / 2**24)


def sampled(scores: np.ndarray, uncertainty: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The logits to rank by."""
    return logits_of(scores) + DRAW_WIDTH * uncertainty * drawn


def logits_of(chances: np.ndarray) -> np.ndarray:
    """A chance in single precision may have been rounded to 0 or 1."""
    return logit(np.minimum(np.maximum(chances.astype(float), MARGIN), 1 - MARGIN))


def best_places(
    scores: np.ndarray, merits: np.ndarray, top: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """[visits, top] by merit, and whether each has passed an ad with a higher score."""
    places = np.argsort(-merits, axis=1, kind="stable")
    in_order = scores[np.arange(len(scores))[:, None], places]
    best_left = np.maximum.accumulate(in_order[:, ::-1], axis=1)[:, ::-1]
    return places[:, :top], (in_order < best_left)[:, :top]
