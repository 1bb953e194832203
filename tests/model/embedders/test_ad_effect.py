from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit

from gace_core.model.embedders.ad_effect import EffectHead
from gace_core.model.embedders.neighbourhoods import (
    COLD_VIEW,
    FULL_VIEW,
    MappedGraph,
    Parts,
)
from gace_core.model.embedders.ridge import EffectRidge, Evidence
from gace_core.model.tensors import tensors
from gace_core.model.training.process_group import ProcessGroup
from tests.support.by_hand import KNOWLEDGE, nodes

ADS = 600
CONTENT = np.random.default_rng(0).normal(size=ADS)
# Ads 2i and 2i + 1 are each other's only neighbour.
TWINS = np.arange(ADS)[:, None] ^ 1


def graph_with(effects, shown=1000):
    clicks = np.random.default_rng(1).binomial(shown, expit(logit(0.1) + effects))
    return MappedGraph(nodes(CONTENT, clicks, shown), TWINS, np.ones((ADS, 1), np.float32), ADS)


def effects_of(graph, view):
    head, ads = EffectHead(KNOWLEDGE), graph.neighbourhoods(np.arange(ADS))
    head.fit(Parts(graph), ProcessGroup())
    inputs = head.tensors_of(ads, view)
    return head(inputs, head.estimates(inputs)).numpy()


def test_evidence_moves_a_guess_as_far_as_the_counts_warrant():
    shown = np.array([0, 10, 100_000])
    seen = Evidence.of(np.column_stack([shown, 0.2 * shown, shown, shown, 0.1 * shown]))
    none, few, many = seen.correction(torch.zeros(3), 0.2)
    assert none == 0
    assert 0.1 < few < 0.25
    assert many == pytest.approx(logit(0.2) - logit(0.1), abs=1e-3)


def test_the_ridge_finds_what_looks_are_worth():
    np.testing.assert_allclose(
        effects_of(graph_with(0.5 * CONTENT), COLD_VIEW), 0.5 * CONTENT, atol=0.15
    )


def test_neighbours_count_where_the_log_shows_that_they_should():
    own = np.random.default_rng(2).normal(0, 0.5, ADS)
    shared = own[np.arange(ADS) // 2]
    assert np.corrcoef(effects_of(graph_with(shared), COLD_VIEW), shared)[0, 1] > 0.9
    assert effects_of(graph_with(shared), COLD_VIEW).std() > 0.4
    assert effects_of(graph_with(own), COLD_VIEW).std() < 0.1
    assert np.corrcoef(effects_of(graph_with(own), FULL_VIEW), own)[0, 1] > 0.95


def test_a_log_of_two_impressions_an_ad_gives_no_wild_effects():
    assert abs(effects_of(graph_with(np.zeros(ADS), shown=2), FULL_VIEW)).max() < 0.5


def test_an_old_ads_estimate_has_not_seen_its_clicks():
    def estimates(graph):
        ridge = EffectRidge(KNOWLEDGE)
        ridge.fit(Parts(graph), ProcessGroup())
        return ridge(tensors(ridge.inputs.of_nodes(graph.nodes)))

    graph = graph_with(0.5 * CONTENT)
    counts = graph.nodes.counts.copy()
    counts[0, 1::5] += 30
    moved = estimates(graph) - estimates(replace(graph, nodes=replace(graph.nodes, counts=counts)))
    assert abs(moved[0]) < 1e-6 < 1e-4 < abs(moved[1])


def priors_of_new_ads(graph, knowledge=KNOWLEDGE):
    """For copies of the graph's ads that it has never seen."""
    head, ads = EffectHead(knowledge), graph.neighbourhoods(np.arange(ADS))
    head.fit(Parts(graph), ProcessGroup())
    ads = replace(ads, own=replace(ads.own, ad_index=np.full(ADS, -1), cohort=np.full(ADS, -1)))
    inputs = head.tensors_of(ads, COLD_VIEW)
    return head(inputs, head.estimates(inputs)).numpy()


def test_new_ads_get_only_what_has_held_for_later_ads():
    noise, is_later = np.random.default_rng(3).normal(0, 0.3, ADS), np.arange(ADS) >= 0.6 * ADS
    assert priors_of_new_ads(graph_with(0.5 * CONTENT + noise)).std() == pytest.approx(
        0.5, abs=0.05
    )
    fading = priors_of_new_ads(graph_with(np.where(is_later, 0.75, 1) * CONTENT + noise))
    assert 0.6 < fading.std() < 0.8
    for effects in (noise, np.where(is_later, -0.3, 0.8) * CONTENT + noise):
        assert len(set(priors_of_new_ads(graph_with(effects)))) == 1


def test_wording_is_learnt_within_groups_where_their_topics_say_the_opposite():
    cohort = np.arange(ADS) // 6 * 6
    topic = pd.Series(CONTENT).groupby(cohort).transform("mean").to_numpy()
    graph = graph_with(0.2 * (CONTENT - topic) - 2 * topic)
    grouped = replace(graph, nodes=replace(graph.nodes, cohort=cohort))
    by_group = KNOWLEDGE.model_copy(update={"group": "campaign"})
    for knowledge, own, sign in [(KNOWLEDGE, graph, -1), (by_group, grouped, 1)]:
        ridge = EffectRidge(knowledge)
        ridge.fit(Parts(own), ProcessGroup())
        assert sign * ridge.coefficients[1, -1] > 0.08


def test_an_ads_own_cohort_is_no_neighbour():
    shared = np.random.default_rng(2).normal(0, 0.5, ADS)[np.arange(ADS) // 2]
    graph = graph_with(shared)
    twins = replace(graph, nodes=replace(graph.nodes, cohort=np.arange(ADS) // 2))
    assert effects_of(twins, COLD_VIEW).std() < 0.15
