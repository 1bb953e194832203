import numpy as np
import pytest

from gace_core.model.live.silences import silences, silences_at_start

HOURS, HOURLY = 24 * 20, 30 / 24


def found(came, others):
    expected = np.full(len(came), HOURLY)
    return list(silences(expected, came, 12 * expected, came + others))


def test_a_silence_is_found_once_15_conversions_are_missing_and_ends_with_the_next_ones():
    came, others = np.resize([1.0, 1, 1, 2], HOURS), np.full(HOURS, 11 * HOURLY)
    came[300:400] = 0
    assert not found(came[:308], others[:308])
    (silence,) = found(came[:312], others[:312])
    assert silence == (slice(300, 312), 0, pytest.approx(15), True)
    (silence,) = found(came, others)
    assert (silence.hours, silence.is_ongoing) == (slice(300, 400), False)


def test_the_hours_before_a_first_conversion_are_a_silence_only_beyond_chance():
    random, expected = np.random.default_rng(0), np.full(HOURS, HOURLY)
    others = random.poisson(11 * HOURLY, HOURS)

    def at_start(came, brought=None):
        arrivals = [expected, came, 12 * expected, came + others]
        return list(silences_at_start(arrivals, expected, came if brought is None else brought))

    assert not any(at_start(random.poisson(expected)) for _ in range(240))
    came = np.resize([1.0, 1, 1, 2], HOURS) * (np.arange(HOURS) >= 100)
    (silence,) = at_start(came)
    assert (silence.hours, silence.is_ongoing) == (slice(0, 100), False)
    assert not at_start(came, brought=np.roll(came, -100))
    came[:20] = 1
    assert not at_start(came)


def test_chance_quiet_nights_batches_and_a_real_fall_are_no_silence():
    random = np.random.default_rng(0)
    others = random.poisson(11 * HOURLY, HOURS)
    assert not any(found(random.poisson(HOURLY, HOURS), others) for _ in range(240))
    is_day = np.arange(HOURS) % 24 < 8
    assert not found(random.poisson(3 * HOURLY * is_day), random.poisson(33 * HOURLY * is_day))
    assert not found(30.0 * (np.arange(HOURS) % 24 == 0), others)
    assert not found(random.poisson(HOURLY * np.where(np.arange(HOURS) < 300, 1, 0.35)), others)
