"""The clock, the sums and their replay, on arrays."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy.special import expit, logit

from gace_core.config import Config
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.clock import DAY, HOUR, SECOND, Replay, Schedule
from gace_core.model.live.examples import Replayer, sums_in_time
from gace_core.model.live.statistics import LiveStatistics, half_lives_for
from gace_core.model.rankers.live_head import LiveHead

START = 1_700_006_400 * SECOND
CONFIG = Config(warehouse="unused", impressions={"path": "unused"})


def at(text):
    return round(datetime.fromisoformat(text).timestamp()) * SECOND


def log_of(size, span, effects=(0, 0), rate=0.2, impressions=1):
    random = np.random.default_rng(0)
    ad = random.integers(len(effects), size=size)
    columns = {
        "user_id": random.integers(20, size=size).astype(str),
        "ad_id": ad.astype(str),
        "ad_index": ad,
        "page_id": "home",
        "time": START + np.sort(random.integers(span, size=size)),
        "impressions": impressions,
        "click": random.binomial(impressions, expit(logit(rate) + np.array(effects)[ad])),
        "weight": 1.0,
        "repeat": 0,
        "exposure": 1.0,
        "clicked_at": None,
        "baseline_score": np.nan,
        "draw": random.integers(2**40, size=size),
    }
    return pd.DataFrame(columns)


def replayed(log, schedule, span, rate=0.2, period=0, deployed=START):
    replay = Replay(schedule, deployed, span)
    live = LiveStatistics(
        half_lives=half_lives_for(span),
        page_rates={"home": rate},
        click_rate=rate,
        attributes={},
        has_users=True,
        period=period,
        longest_wait=replay.longest_wait,
        span=span,
    )
    space = FeatureSpace(
        user_buckets=8,
        vocabularies={"page_id": ["home"]},
        scalers={},
        ads_with_history=2,
        click_rate=rate,
        base_logit=0,
        live=live,
    )
    rows = pa.Table.from_pandas(log)
    shared = sums_in_time(live, replay, rows, "shared").running(live.lives)
    return live, Replayer(space, replay, shared, history=5, earlier={}, config=CONFIG).on(rows)(
        rows
    )


@pytest.mark.parametrize(
    ("every", "delay", "time", "cutoff"),
    [
        (HOUR, 0, "2025-03-01T10:00+01:00", "2025-03-01T10:00+01:00"),
        (HOUR, 600 * SECOND, "2025-03-01T10:59+01:00", "2025-03-01T09:50+01:00"),
        (7 * HOUR, 0, "2025-03-02T00:30+01:00", "2025-03-02T00:00+01:00"),
        (DAY, 0, "2025-10-26T23:30+01:00", "2025-10-26T00:00+02:00"),
    ],
)
def test_refreshes_count_from_midnight_in_the_zone(every, delay, time, cutoff):
    assert Schedule(every, delay, "Europe/Berlin").cutoff(np.array([at(time)])) == at(cutoff)


@pytest.mark.parametrize(("span", "period"), [(10 * DAY, 0), (365 * DAY, 0), (10 * DAY, DAY - 1)])
def test_each_row_gets_the_decayed_sums_of_what_was_known_at_its_refresh(span, period):
    log = log_of(600, span).assign(weight=np.resize([1.0, 3.0], 600))
    live, inputs = replayed(log, Schedule(HOUR, HOUR // 6, "UTC"), span, period=period)
    times = log["time"].to_numpy()
    age = (times // HOUR * HOUR - HOUR // 6)[:, None] - (times + period)
    keys = [key for own in live.keys.values() for key in own]
    for key, sums in zip(keys, inputs["sums"].reshape(-1, *live.shape).swapaxes(0, 1), strict=True):
        group = log.groupby(list(key)).ngroup().to_numpy()
        counts = (age > 0) * (group[:, None] == group) * log["weight"].to_numpy()
        for life, found in zip(live.lives, sums.swapaxes(0, 1), strict=True):
            terms = np.column_stack([log["impressions"], log["click"], np.full(600, 0.2)])
            np.testing.assert_allclose(
                found, counts * np.exp2(-age.clip(0) / life) @ terms, atol=1e-4, rtol=1e-5
            )


@pytest.mark.parametrize("deployed", [START, START + 10 * DAY], ids=["test rows", "training rows"])
def test_flipping_later_labels_moves_no_input_before_the_next_refresh(deployed):
    log, moment, schedule = (
        log_of(5000, 10 * DAY),
        START + 5 * DAY + HOUR // 2,
        Schedule(HOUR, 0, "UTC"),
    )
    flipped = log.assign(click=log["click"] ^ (log["time"] >= moment))
    before, after = (
        replayed(own, schedule, 10 * DAY, deployed=deployed)[1] for own in (log, flipped)
    )
    is_early = (log["time"] < moment + HOUR // 2).to_numpy()
    assert (is_early & (log["time"] >= moment)).any()
    for name in before:
        np.testing.assert_array_equal(before[name][is_early], after[name][is_early])
    for name in ("sums", "history", "activity"):
        assert (before[name] != after[name]).any()


@pytest.mark.parametrize(("rate", "span"), [(0.001, 10 * DAY), (0.3, 365 * DAY)])
def test_known_effects_are_recovered_on_one_page(rate, span):
    effects = [-1.5, 0, 0.4, 2]
    log = log_of(4000, span, effects, rate, impressions=50_000)
    live, inputs = replayed(log, Schedule(DAY, 0, "UTC"), span, rate)
    found = LiveHead(live, 4, 4).effects(torch.tensor(inputs["sums"]))[0].detach().numpy()
    last = log.groupby("ad_index").tail(1).sort_values("ad_index").index
    np.testing.assert_allclose(found[last, len(live.lives) - 1], effects, atol=0.07)
