"""The posterior of ads' rates over the last days, taken as normal and found by Newton's method.

The logarithm of an ad's rate on a day is the sum of three parts: covariates, whose coefficients
the whole account shares, a course of its group, and a course of its own. A course has a level, a
trend, and a step for every few days. A group also has good and bad days.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gace_core.advice.groups import sum_by_group
from gace_core.storage.formats import WEEK_DAYS

# Days are counted back from the newest. All that are older still count as the last of these.
DAYS = 28
STEP_DAYS = 4
AGES = np.arange(DAYS)
# These are the places of a course's terms, and of a group's days after them.
LEVEL = slice(0, 1)
TREND = slice(1, 2)
STEPS = slice(2, 2 + DAYS // STEP_DAYS)
GOOD_DAYS = slice(STEPS.stop, STEPS.stop + DAYS)
# What each term adds on each day.
OWN_BASIS = np.column_stack(
    [
        np.ones(DAYS),
        -AGES / WEEK_DAYS,
        -((AGES[:, None] - AGES[::STEP_DAYS]) / STEP_DAYS).clip(0, 1),
    ]
)
# The level is that of the middle day. On the newest, one last step could explain away all that an
# unusual ad has shown.
OWN_BASIS[:, 1:] -= OWN_BASIS[DAYS // 2, 1:].copy()
GROUP_BASIS = np.hstack([OWN_BASIS, np.eye(DAYS)])
LONGEST_STEP, LARGEST_VARIANCE = 1.0, 1.0


class Coefficient(NamedTuple):
    """A prior for what a covariate does, and the limits of that."""

    mean: float
    deviation: float
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True)
class Panel:
    """The ads are sorted by `group`, which counts from 0."""

    group: np.ndarray
    hits: np.ndarray
    trials: np.ndarray
    """Like `hits`: [ads, DAYS]"""
    covariates: np.ndarray
    """[ads, DAYS, coefficients]"""
    coefficients: list[Coefficient]

    @cached_property
    def members(self) -> list[slice]:
        edges = np.flatnonzero(np.diff(self.group, prepend=-1, append=-1))
        return [slice(first, end) for first, end in pairwise(edges)]

    def by_group(self, of_ads: np.ndarray) -> np.ndarray:
        return sum_by_group(self.group, of_ads)

    def take(self, ads: np.ndarray) -> "Panel":
        group = np.unique(self.group[ads], return_inverse=True)[1]
        return Panel(
            group, self.hits[ads], self.trials[ads], self.covariates[ads], self.coefficients
        )


class Spreads(NamedTuple):
    """The prior variances of the terms, and how far a day's hits stray from those expected."""

    of_ads: np.ndarray
    """[ads, terms]"""
    of_groups: np.ndarray
    """[terms]"""
    dispersion: float
    noise: float
    """Hits with the mean μ have the variance dispersion × μ + noise × μ²."""


class Terms(NamedTuple):
    """The values or the changes of all terms. A last axis may hold several sets of those."""

    of_ads: np.ndarray
    of_groups: np.ndarray


class Posterior:
    """Each step eliminates the ads' terms, then the groups', and solves for the coefficients."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.of_ads = np.zeros((len(panel.group), OWN_BASIS.shape[1]))
        self.of_groups = np.zeros((len(panel.members), GROUP_BASIS.shape[1]))
        self.coefficients = np.array([prior.mean for prior in panel.coefficients])
        self.day_variances = np.zeros(panel.hits.shape)

    def step(self, spreads: Spreads) -> float:
        """Move towards the posterior under these spreads, and return the longest move."""
        panel = self.panel
        logs = (
            self._on_days(Terms(self.of_ads, self.of_groups)) + panel.covariates @ self.coefficients
        )
        # The mean of a log-normal rate lies above its median, which matters where hits are few.
        logs += self.day_variances.clip(max=LARGEST_VARIANCE) / 2
        self.expected = panel.trials * np.exp(logs)
        self.scatter = spreads.dispersion + spreads.noise * self.expected
        self.weights = self.expected / self.scatter
        self._factorize(spreads)

        errors = (panel.hits - self.expected) / self.scatter
        weighted = self.weights[..., None] * panel.covariates
        pulls = np.concatenate([errors[..., None], weighted], axis=2)
        gradients = Terms(OWN_BASIS.T @ pulls, GROUP_BASIS.T @ panel.by_group(pulls))
        gradients.of_ads[..., 0] -= self.of_ads / spreads.of_ads
        gradients.of_groups[..., 0] -= self.of_groups / spreads.of_groups
        solved = self.solve(gradients)
        # This is how the terms make up for a change of each coefficient.
        self.offsetting = Terms(solved.of_ads[..., 1:], solved.of_groups[..., 1:])

        coefficient_step = self._coefficient_step(errors, weighted, solved)
        own_step, group_step = (part[..., 0] - part[..., 1:] @ coefficient_step for part in solved)
        moves = self._on_days(Terms(own_step, group_step)) + panel.covariates @ coefficient_step
        longest = abs(moves[panel.trials > 0]).max(initial=0)
        share = 1 / max(1, longest / LONGEST_STEP)
        self.of_ads += share * own_step
        self.of_groups += share * group_step
        self.coefficients += share * coefficient_step
        return longest

    def solve(self, gradients: Terms) -> Terms:
        """Return the changes of the terms that answer some gradients, at fixed coefficients."""
        passed_on = self.panel.by_group(self.loadings.swapaxes(1, 2) @ gradients.of_ads)
        of_groups = self.group_covariance @ (gradients.of_groups - GROUP_BASIS.T @ passed_on)
        on_days = (GROUP_BASIS @ of_groups)[self.panel.group]
        return Terms(self.given_group @ gradients.of_ads - self.loadings @ on_days, of_groups)

    def uncertainty_of(self, of_ads: np.ndarray, of_groups: np.ndarray) -> Terms:
        """Return the independent sources of error in each ad's weighted sum of terms.

        Those are one deviation of the ad's own, and one for each source that its group shares.
        """
        alone = np.sqrt(((of_ads[:, None] @ self.given_group)[:, 0] * of_ads).sum(axis=1))
        shared = of_groups - (of_ads[:, None] @ self.loadings)[:, 0] @ GROUP_BASIS
        roots = np.linalg.cholesky(self.group_covariance)
        parts = [shared[ads] @ root for ads, root in zip(self.panel.members, roots, strict=True)]
        return Terms(alone, np.vstack(parts))

    def _on_days(self, terms: Terms) -> np.ndarray:
        return terms.of_ads @ OWN_BASIS.T + (terms.of_groups @ GROUP_BASIS.T)[self.panel.group]

    def _factorize(self, spreads: Spreads) -> None:
        panel, own_terms = self.panel, np.arange(OWN_BASIS.shape[1])
        crossed = OWN_BASIS.T * self.weights[:, None]
        precision = crossed @ OWN_BASIS
        precision[:, own_terms, own_terms] += 1 / spreads.of_ads
        self.given_group = np.linalg.inv(precision)
        # This is how an ad's terms make up for a change of its group's rate on each day.
        self.loadings = self.given_group @ crossed
        of_days = -np.array(
            [
                crossed[ads].reshape(-1, DAYS).T @ self.loadings[ads].reshape(-1, DAYS)
                for ads in panel.members
            ]
        )
        of_days[:, AGES, AGES] += panel.by_group(self.weights)
        self.group_covariance = np.linalg.inv(
            GROUP_BASIS.T @ of_days @ GROUP_BASIS + np.diag(1 / spreads.of_groups)
        )
        by_days = GROUP_BASIS @ self.group_covariance @ GROUP_BASIS.T
        with_days = np.concatenate(
            [self.loadings[ads] @ days for ads, days in zip(panel.members, by_days, strict=True)]
        )
        self.own_covariance = self.given_group + with_days @ self.loadings.swapaxes(1, 2)
        added = ((self.own_covariance @ OWN_BASIS.T - 2 * with_days) * OWN_BASIS.T).sum(axis=1)
        self.day_variances = added + by_days[:, AGES, AGES][panel.group]

    def _coefficient_step(
        self, errors: np.ndarray, weighted: np.ndarray, solved: Terms
    ) -> np.ndarray:
        covariates = self.panel.covariates
        means, deviations, lows, highs = np.transpose(self.panel.coefficients)
        taken = OWN_BASIS @ solved.of_ads + (GROUP_BASIS @ solved.of_groups)[self.panel.group]
        flat = weighted.reshape(-1, len(means)).T
        curvature = flat @ (covariates - taken[..., 1:]).reshape(-1, len(means))
        gradient = np.tensordot(errors, covariates) - flat @ taken[..., 0].ravel()
        gradient -= (self.coefficients - means) / deviations**2
        curvature = (curvature + curvature.T) / 2 + np.diag(deviations**-2)
        self.coefficient_covariance = np.linalg.inv(curvature)
        step = self.coefficient_covariance @ gradient
        # The others are fitted again beside those that have met a limit.
        limited = step.clip(lows - self.coefficients, highs - self.coefficients)
        is_free = limited == step
        rest = gradient - curvature @ (limited * ~is_free)
        limited[is_free] = np.linalg.solve(curvature[np.ix_(is_free, is_free)], rest[is_free])
        return limited.clip(lows - self.coefficients, highs - self.coefficients)
