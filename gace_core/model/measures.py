"""The metrics' mathematics. All is weighted, and a tie counts a half."""

import math
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from scipy.special import xlogy

from gace_core.model.arrays import to_numpy

# Keeps the log loss of a score of 0 or 1 finite.
SCORE_MARGIN = 1e-15
NO_GROUP = 0
# Beyond this share of the real clicks, a report warns.
MOST_MISCALIBRATION = 0.1
# In standard errors. Chance takes one of 16 sound bands so far in about one report of 25.
BAND_BEYOND_CHANCE = 3


class Band(BaseModel, frozen=True):
    """The real and the predicted clicks of some rows, and the standard error of the former."""

    name: str
    real: float
    predicted: float
    error: float

    @property
    def ratio(self) -> float:
        return self.predicted / self.real if self.real else math.inf

    @property
    def interval(self) -> tuple[float, float]:
        """Return the 95% range of the ratio."""
        fewest, most = (self.real + side * 1.96 * self.error for side in (-1, 1))
        return (
            self.predicted / most if most else 0,
            self.predicted / fewest if fewest > 0 else math.inf,
        )

    @property
    def is_off(self) -> bool:
        miss = abs(self.predicted - self.real)
        return miss > max(MOST_MISCALIBRATION * self.real, BAND_BEYOND_CHANCE * self.error, 1)


@dataclass(frozen=True)
class Scored:
    score: np.ndarray
    click: np.ndarray
    impressions: np.ndarray
    weight: np.ndarray
    user: np.ndarray
    """Like `request`, NO_GROUP where the log has none."""
    request: np.ndarray
    ad: np.ndarray
    exposure: np.ndarray
    """The clicks that a row's slot gets, over those of the top slot, for which `score` holds."""

    @classmethod
    def of(cls, table: pa.Table) -> "Scored":
        return cls(**{field.name: to_numpy(table[field.name]) for field in fields(cls)})

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def chance(self) -> np.ndarray:
        """Return the predicted chance of a click in the row's own slot."""
        return np.minimum(self.score * self.exposure, 1)

    @property
    def clicks(self) -> np.ndarray:
        return self.weight * self.click

    @property
    def thinning(self) -> np.ndarray:
        """Return how many times a row's weight exceeds a click's, and at least 1.

        A log that keeps all clicks and a sample of the rest knows its clicks as well as the whole
        log would, although its unclicked rows weigh far more.
        """
        if not (total := self.clicks.sum()):
            return np.ones(len(self.weight))
        return np.maximum(self.weight * total / (self.clicks @ self.weight), 1)

    @property
    def variance(self) -> np.ndarray:
        """Return what each row adds to the variance of the real less the predicted clicks."""
        thinning, chance = self.thinning, self.chance
        skips = self.skips.clip(min=0)
        # The predicted clicks of a sample stray too, wherever its few heavy rows happen to fall.
        of_sample = skips @ thinning / skips.sum() if skips.any() else 1
        tosses = self.weight * self.impressions * chance * (1 - chance)
        return tosses * self.weight / thinning * (1 - chance + of_sample * chance)

    @property
    def skips(self) -> np.ndarray:
        return self.weight * (self.impressions - self.click)


def weight_below(score: np.ndarray, weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the weight of each row's group that has a lower score. Groups count from 0."""
    order = np.lexsort((score, group))
    is_next = (np.diff(score[order]) != 0) | (np.diff(group[order]) != 0)
    tie = np.empty(len(score), int)
    tie[order] = np.r_[0, is_next.cumsum()]
    per_tie, per_group = np.bincount(tie, weight), np.bincount(group, weight)
    return (per_tie.cumsum() - per_tie / 2)[tie] - (per_group.cumsum() - per_group)[group]


def mean_auc(rows: Scored, key: np.ndarray) -> tuple[float | None, int]:
    """The AUCs within each key, weighted by its impressions, and how many have both classes."""
    group = np.unique(key, return_inverse=True)[1]
    won = np.bincount(group, rows.clicks * weight_below(rows.score, rows.skips, group))
    clicks, skips = (
        np.bincount(group, counts * (key != NO_GROUP)) for counts in (rows.clicks, rows.skips)
    )
    mixed = (clicks > 0) & (skips > 0)
    if not mixed.any():
        return None, 0
    aucs = won[mixed] / (clicks * skips)[mixed]
    return float(np.average(aucs, weights=(clicks + skips)[mixed])), int(mixed.sum())


def measure(rows: Scored) -> dict[str, float | None]:
    """`calibration` is predicted over real clicks.

    `normalised_entropy` is the log loss over that of predicting these rows' own click rate.
    """
    # Conversions may outnumber their trials.
    clicks, skips = rows.clicks.sum(), max(rows.skips.sum(), 0)
    hit, miss = (
        np.log(chances.clip(min=SCORE_MARGIN)) for chances in (rows.chance, 1 - rows.chance)
    )
    loss, weight = -float(rows.clicks @ hit + rows.skips @ miss), clicks + skips
    entropy = -float(xlogy([clicks, skips], np.array([clicks, skips]) / (weight or 1)).sum())
    request_auc, requests = mean_auc(rows, rows.request)
    return {
        "rows": int(rows.impressions.sum()),
        "requests": requests,
        "clicks": float(clicks),
        "auc": mean_auc(rows, np.ones(len(rows.score), int))[0],
        "gauc": mean_auc(rows, rows.user)[0],
        "request_auc": request_auc,
        "log_loss": loss / weight if weight else None,
        "normalised_entropy": loss / entropy if entropy else None,
        "calibration": float((rows.clicks + rows.skips) @ rows.chance / clicks) if clicks else None,
    }


def expected_clicks(rows: Scored) -> tuple[float, float]:
    """Return the predicted clicks, and how far chance moves the real ones."""
    predicted = rows.weight * rows.impressions * rows.chance
    error = standard_error(rows.clicks, predicted, rows.variance.sum(), [rows.user, rows.ad])
    return float(predicted.sum()), error


def standard_error(
    real: np.ndarray, predicted: np.ndarray, variance: float, keys: list[np.ndarray]
) -> float:
    """Clicks vary more than the `variance` of coin tosses where those with one key go together."""
    misses = real - predicted * real.sum() / max(predicted.sum(), SCORE_MARGIN)
    for key in keys:
        group = np.unique(key, return_inverse=True)[1]
        of_groups = np.bincount(group, misses * (key != NO_GROUP))
        variance = max(variance, float(of_groups @ of_groups))
    return float(variance**0.5)


def influences(rows: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The distinct ads, the AUC's derivative by each ad's weight, and its share of the rows."""
    clicks, skips = rows.clicks.sum(), rows.skips.sum()
    if not (clicks > 0 and skips > 0):
        return None
    everyone = np.zeros(len(rows.score), int)
    beats = weight_below(rows.score, rows.skips, everyone) / skips
    is_beaten = 1 - weight_below(rows.score, rows.clicks, everyone) / clicks
    auc = float(rows.clicks @ beats / clicks)
    per_row = rows.clicks * (beats - auc) / clicks + rows.skips * (is_beaten - auc) / skips
    ads, ad = np.unique(rows.ad, return_inverse=True)
    return (
        ads,
        np.bincount(ad, per_row),
        np.bincount(ad, rows.clicks / clicks + rows.skips / skips) / 2,
    )
