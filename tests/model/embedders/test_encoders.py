from dataclasses import replace

import numpy as np
import pytest
import torch

from gace_core.model.embedders.encoders import GaceEncoder, PaperEncoder
from gace_core.model.embedders.neighbourhoods import COLD_VIEW, FULL_VIEW, Neighbourhoods
from gace_core.model.features.interaction import Count, by_fold
from tests.support.by_hand import KNOWLEDGE, nodes


def pair():
    neighbour = replace(nodes([4]), cohort=np.array([1]))
    return Neighbourhoods(nodes([1]), neighbour, np.array([[0]]), np.float32([[0.5]]))


def test_the_papers_encoder_by_hand():
    encoder = PaperEncoder(KNOWLEDGE, width=1)
    encoder.attention.attend.data.zero_()
    # x = [s, ½, ½, ½, ½, 1, 1, 1, 1, 1, 1], so μ reads s + 8, and log σ reads 100 s.
    encoder.attention.transform.weight.data = torch.tensor([[1.0] * 11, [100] + [0] * 10])
    mean, log_deviation = encoder.posterior(pair(), FULL_VIEW, np.zeros(1, bool))
    assert mean.item() == pytest.approx(2 / 3 * 9 + 1 / 3 * 12)
    assert log_deviation.item() == 2


def changed_views(side, fold):
    encoder, before = GaceEncoder(KNOWLEDGE, width=4), pair()
    counts = getattr(before, side).counts.copy()
    by_fold(counts)[0, fold, [Count.CLICKS, Count.CLICKING_USERS]] += 5
    after = replace(before, **{side: replace(getattr(before, side), counts=counts)})
    views = range(COLD_VIEW + 1)
    return {
        view for view in views if (encoder.embed(before, view) != encoder.embed(after, view)).any()
    }


def test_a_folds_view_and_the_cold_view_hide_the_ads_own_clicks():
    assert changed_views("own", fold=2) == {0, 1, 3, 4, FULL_VIEW}


def test_a_folds_view_also_hides_that_folds_clicks_on_neighbours():
    assert changed_views("pool", fold=2) == {0, 1, 3, 4, FULL_VIEW, COLD_VIEW}


def test_the_cold_view_is_the_embedding_of_the_same_ad_when_new():
    encoder, old = GaceEncoder(KNOWLEDGE, width=4), pair()
    old = replace(old, own=replace(old.own, page=old.own.page / 2))
    new = replace(old, own=replace(old.own, counts=0 * old.own.counts, page=old.own.cold_page))
    assert (encoder.embed(old, COLD_VIEW) == encoder.embed(new)).all()
