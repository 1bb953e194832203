"""The metrics' mathematics. All is weighted, and a tie counts a half."""

from dataclasses import dataclass

import numpy as np

# Keeps the log loss of a score of 0 or 1 finite.
SCORE_MARGIN = 1e-15


@dataclass(frozen=True)
class Scored:
    score: np.ndarray
    click: np.ndarray
    weight: np.ndarray
    user: np.ndarray
    ad: np.ndarray

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def clicks(self) -> np.ndarray:
        return self.weight * self.click

    @property
    def skips(self) -> np.ndarray:
        return self.weight * (1 - self.click)


def weight_below(score: np.ndarray, weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each row, the weight of its group's rows with a lower score. Groups count from 0."""
    order = np.lexsort((score, group))
    is_next = (np.diff(score[order]) != 0) | (np.diff(group[order]) != 0)
    tie = np.empty(len(score), int)
    tie[order] = np.r_[0, is_next.cumsum()]
    per_tie, per_group = np.bincount(tie, weight), np.bincount(group, weight)
    return (per_tie.cumsum() - per_tie / 2)[tie] - (per_group.cumsum() - per_group)[group]


def mean_auc(rows: Scored, group: np.ndarray) -> float | None:
    """The groups' AUCs, weighted by their impressions. A group with one class has none."""
    won = np.bincount(group, rows.clicks * weight_below(rows.score, rows.skips, group))
    clicks, skips = np.bincount(group, rows.clicks), np.bincount(group, rows.skips)
    mixed = (clicks > 0) & (skips > 0)
    if not mixed.any():
        return None
    return float(np.average(won[mixed] / (clicks * skips)[mixed], weights=(clicks + skips)[mixed]))


def measure(rows: Scored) -> dict[str, float | None]:
    """`calibration` is predicted over real clicks."""
    chance = np.where(rows.click == 1, rows.score, 1 - rows.score).clip(min=SCORE_MARGIN)
    weight, clicks = rows.weight.sum(), rows.clicks.sum()
    return {
        "rows": len(rows.score),
        "auc": mean_auc(rows, np.zeros(len(rows.score), int)),
        "gauc": mean_auc(rows, np.unique(rows.user, return_inverse=True)[1]),
        "log_loss": float(-(rows.weight @ np.log(chance)) / weight) if weight else None,
        "calibration": float(rows.weight @ rows.score / clicks) if clicks else None,
    }


def influences(rows: Scored) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct ads, and the AUC's derivative by each ad's weight."""
    clicks, skips = rows.clicks.sum(), rows.skips.sum()
    if not (clicks and skips):
        return None
    everyone = np.zeros(len(rows.score), int)
    beats = weight_below(rows.score, rows.skips, everyone) / skips
    is_beaten = 1 - weight_below(rows.score, rows.clicks, everyone) / clicks
    auc = float(rows.clicks @ beats / clicks)
    per_row = rows.clicks * (beats - auc) / clicks + rows.skips * (is_beaten - auc) / skips
    ads, ad = np.unique(rows.ad, return_inverse=True)
    return ads, np.bincount(ad, per_row)
