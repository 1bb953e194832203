import numpy as np

from gace_core.model.positions import PositionEffect


def test_a_slot_gets_no_credit_for_the_better_ads_that_stand_in_it():
    random = np.random.default_rng(0)
    ad = random.integers(300, size=200_000)
    rates = np.linspace(0.4, 0.05, 300)
    position = (1 + ad // 100 + random.integers(-1, 2, len(ad))).clip(1, 3)
    clicks = random.random(len(ad)) < rates[ad] * np.array([1, 0.6, 0.5])[position - 1]
    effect = PositionEffect.fit(ad, position, np.full(len(ad), clicks.mean()), clicks * 1.0)

    assert clicks[position == 3].mean() / clicks[position == 1].mean() < 0.3
    np.testing.assert_allclose(effect.exposures, [1, 0.6, 0.5], atol=0.02)
    assert [effect.of(slot) for slot in (1, 3, 50)] == [1, *[effect.exposures[2]] * 2]
