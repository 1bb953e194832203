from math import exp, log

import pytest
import torch

from gace_core.model.features.space import UNKNOWN
from gace_core.model.live.statistics import LiveStatistics
from gace_core.model.rankers.live_head import LiveHead
from gace_core.model.rankers.models import transformer
from gace_core.model.rankers.models.autoint import InteractingLayer
from gace_core.model.rankers.models.base import Behaviour, Shape
from gace_core.model.rankers.models.bert4rec import BERT4Rec
from gace_core.model.rankers.models.bst import gap_positions
from gace_core.model.rankers.models.dcn import CrossNetwork
from gace_core.model.rankers.models.deepfm import pairwise_interactions
from gace_core.model.rankers.models.din import ActivationUnit, Dice
from gace_core.model.rankers.models.dsin import DSIN, sessions_of
from gace_core.model.rankers.models.wide_deep import cross_products


def test_factorisation_machine():
    fields = torch.tensor([[[1.0, 2], [3, 4], [0, -1]]])
    assert pairwise_interactions(fields).item() == 11 - 2 - 4


def test_a_cross_product_belongs_to_one_pair_of_known_values():
    crosses = cross_products(torch.tensor([[5, 7, 9], [5, 8, 9], [6, 7, UNKNOWN], [5, UNKNOWN, 9]]))
    assert len({*crosses[:2].flatten().tolist(), crosses[2, 0].item(), UNKNOWN}) == 6
    assert crosses[2, 1] == crosses[3, 0] == crosses[3, 1] == UNKNOWN


def test_cross_layers():
    cross = CrossNetwork(2, layers=2)
    cross.weights.data = torch.tensor([[[1.0], [1]], [[0], [1]]])
    cross.biases.data = torch.tensor([[1.0, 0], [0, 0]])
    # x₁ = 3 x₀ + b + x₀ = [5, 8], and x₂ = 8 x₀ + x₁.
    assert cross(torch.tensor([[1.0, 2]])).tolist() == [[13, 24]]


def test_interacting_layer():
    layer = InteractingLayer(2)
    for weight in layer.parameters():
        weight.data = torch.eye(2)
    # Each head has one coordinate: query 1 against keys 1 and 2, plus the residual 1.
    attended = (exp(1) * 1 + exp(2) * 2) / (exp(1) + exp(2))
    assert layer(torch.tensor([[[1.0, -1], [2, -1]]]))[0, 0].tolist() == pytest.approx(
        [attended + 1, 0]
    )


def test_dice():
    dice = Dice(1)
    dice.alpha.data.fill_(0.25)
    high = 1 / (1 + exp(-1))
    expected = [2 * ((1 - high) + high * 0.25), 6 * (high + (1 - high) * 0.25)]
    assert dice(torch.tensor([[2.0], [6.0]])).flatten().tolist() == pytest.approx(expected)


def test_dins_weights_are_not_normalised():
    unit = ActivationUnit(2).eval()
    ads = torch.tensor([[3, -1], [3, 3], [-1, -1]])
    behaviour = Behaviour(ads, (ads >= 0)[..., None] * torch.ones(2), torch.zeros(3, 2))
    once, twice, never = unit(torch.ones(3, 2), behaviour)
    torch.testing.assert_close(twice, 2 * once)
    assert once.all()
    assert not never.any()


def test_bsts_positions_are_time_gaps():
    assert gap_positions(torch.tensor([0.5, 1, 60, 3600, 1e12])).tolist() == [1, 2, 6, 12, 26]


def test_a_gap_of_more_than_30_minutes_starts_a_session():
    session, place = sessions_of(torch.tensor([[10.0, 1810, 3611, 3612, 9000]]))
    assert (session.tolist(), place.tolist()) == ([[0, 0, 1, 1, 2]], [[0, 1, 0, 1, 0]])


def test_dsin_attends_within_sessions_and_its_lstm_runs_both_ways():
    model = DSIN(Shape(fields=1, width=4, history=4))
    ads, gaps = torch.tensor([[1, 2, 3, -1]]), torch.tensor([[1.0, 2, 5000, 0]])
    vectors = torch.randn(1, 4, 4)

    def changes(slot):
        results = []
        for given in (vectors, vectors.index_add(1, torch.tensor([slot]), torch.randn(1, 1, 4))):
            interests, used = model._interests(Behaviour(ads, given, gaps))
            results.append(torch.stack([interests, model._evolution(interests, used)])[:, 0, :2])
        return (results[0] != results[1]).any(dim=2).tolist()

    assert changes(slot=0) == [[True, False], [True, True]]
    assert changes(slot=2) == [[False, True], [True, True]]
    assert changes(slot=3) == [[False, False], [False, False]]


def test_bert4rec_learns_to_fill_in_masked_clicks():
    torch.manual_seed(0)
    model, table = BERT4Rec(Shape(fields=1, width=16, history=2)), torch.randn(16, 16)
    ads = torch.arange(16).view(8, 2)
    masked = torch.tensor([True, False]).expand(8, 2)

    def loss(vectors):
        return model.masked_item_losses(Behaviour(ads, vectors, torch.zeros(8, 2)), masked).mean()

    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        loss(table[ads]).backward()
        optimizer.step()
    assert loss(table[ads]) < 0.1
    # Without the other click there is nothing to go by: the answer itself is hidden.
    assert loss(table[ads] * masked[..., None]) >= log(8) - 1e-4


def test_grouping_rows_by_length_changes_no_output(monkeypatch):
    model, items = transformer.Transformer(4, 2, torch.nn.ReLU()), torch.randn(30, 14, 4)
    segments = transformer.one_segment(torch.arange(14) < torch.randperm(30)[:, None] % 15)
    grouped = model(items, segments)
    monkeypatch.setattr(transformer, "LENGTHS", ())
    torch.testing.assert_close(grouped, model(items, segments), atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_other_ads_clicks_on_a_page_move_no_score_whatever_was_learnt(seed):
    settings = {"half_lives": [60], "page_rates": {"home": 0.1}, "click_rate": 0.1, "period": 0}
    settings |= {"attributes": {}, "has_users": False, "longest_wait": 1, "span": 1}
    torch.manual_seed(seed)
    head = LiveHead(LiveStatistics(**settings, reads_pages=False), width=4, context=0)
    torch.nn.init.normal_(head.linear.weight)
    # These are [rows, the ad and the page, half-lives, impressions and clicks and expected clicks].
    sums = torch.tensor([1000.0, 100, 100]).repeat(2, 2, 2, 1)
    sums[1, 1, :, 1] = 200
    usual, doubled = head(sums.flatten(1), torch.zeros(2, 3), torch.zeros(2, 0))
    torch.testing.assert_close(doubled, usual)
