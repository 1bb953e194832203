import numpy as np
import pytest

from gace_core.model.exploration import best_places, draws, uncertainties, visit_keys
from gace_core.model.live.statistics import hashed

USERS, ADS = np.arange(2000).astype(str).astype(object), hashed(np.arange(50).astype(str))


def test_draws_are_independent_normals_that_depend_on_user_page_and_refresh_alone():
    drawn = draws(visit_keys(USERS, "home", 1, 0), ADS)
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 1), abs=0.02)
    assert abs(np.corrcoef(drawn.T) - np.eye(50)).max() < 0.1
    assert draws(visit_keys(USERS[[7]], "home", 1, 0), ADS[[3]]) == drawn[7, 3]
    for other in [("feed", 1, 0), ("home", 2, 0), ("home", 1, 1)]:
        again = draws(visit_keys(USERS, *other), ADS)
        assert abs(np.corrcoef(drawn.ravel(), again.ravel())[0, 1]) < 0.02


def test_uncertainty_shrinks_from_the_priors_to_the_binomial_error():
    counts = np.array([[0, 0, 0], [10**6, 10**5, 10**5], [5, 5, 5], [100, 0, 0]])
    none, many, *odd = uncertainties(counts, 0.25)
    assert (none, many) == pytest.approx((0.5, 90_000**-0.5), rel=1e-3)
    assert all(0 < own <= 0.5 for own in odd)


def test_an_ad_is_marked_where_it_has_passed_a_better_one():
    scores, merits = np.array([[0.4, 0.3, 0.2, 0.1]]), np.array([[3, 1, 4, 2]])
    places, is_explored = best_places(scores, merits, 3)
    assert (places.tolist(), is_explored.tolist()) == ([[2, 0, 3]], [[True, False, True]])
