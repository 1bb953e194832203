"""The corrections, from rows whose true rates are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gace_core.model.live.cells import Cells
from gace_core.model.live.comparison import compared
from gace_core.model.live.corrections import Change, Corrections, shifted
from gace_core.model.live.replayed_corrections import Timeline, replayed_shifts
from gace_core.model.live.slices import places_of, standing_of
from gace_core.model.measures import Scored, expected_clicks

ATTRIBUTES, ROWS_A_DAY, HOUR = ["ads__firm", "ads__kind"], 24_000, 3600 * 10**6


def log_of(days, factor=lambda rows: 1, seed=0):
    """Every score is 0.05. The true rates are so many times that."""
    random, size = np.random.default_rng(seed), days * ROWS_A_DAY
    rows = pd.DataFrame(
        {"hour": np.arange(size) * 24 // ROWS_A_DAY, "ad": 1 + random.integers(120, size=size)}
    )
    rows = rows.assign(day=rows["hour"] // 24, firm=1 + (rows["ad"] - 1) // 10, score=0.05)
    rows = rows.assign(kind=1 + rows["firm"] % 4, page=1 + random.integers(2, size=size))
    rows = rows.assign(
        user=1 + random.integers(6000, size=size), shown=2000.0 * (rows["ad"] % 6 > 0)
    )
    return rows.assign(click=random.random(size) < rows["score"] * factor(rows))


def scored(rows):
    ones, (score, click, user, ad) = (
        np.ones(len(rows)),
        (rows[n].to_numpy() for n in ("score", "click", "user", "ad")),
    )
    weight = rows["weight"].to_numpy() if "weight" in rows else ones
    return Scored(score, click * 1.0, ones, weight, user, ones, ad, ones)


def places(rows):
    shown, columns = (
        rows["shown"].to_numpy(),
        {"page_id": "page", "ad_id": "ad", "ads__firm": "firm", "ads__kind": "kind"},
    )
    hashes = {name: rows[column].to_numpy(np.uint64) for name, column in columns.items()}
    return places_of(
        standing_of(shown * 100, shown, shown > 0), rows["score"].to_numpy(), hashes, ATTRIBUTES
    )


def fitted(rows, served="score", stale_days=(), remembered=()):
    days = [
        Cells.of_day(day, scored(own), places(own), own[served].to_numpy())[0]
        for day, own in rows.groupby("day")
    ]
    return compared(
        Cells.joined(days[-8:]),
        [cells.by_bands() for cells in days],
        ATTRIBUTES,
        stale_days,
        remembered,
    )


def factors(corrections, rows, by):
    scores = shifted(rows["score"].to_numpy(), corrections.shifts(places(rows)))
    return (scores / rows["score"]).groupby(by).mean()


@pytest.mark.parametrize("seed", range(5))
def test_chance_raises_no_alert_and_hardly_moves_a_score(seed):
    corrections = fitted(rows := log_of(8, seed=seed))
    assert not corrections.changes
    assert abs(factors(corrections, rows, rows["ad"]) - 1).max() < 0.05


def test_a_sale_is_laid_to_its_advertiser_from_its_second_day_until_it_ends():
    rows = log_of(9, lambda rows: 1 + ((rows["firm"] == 3) & rows["day"].between(4, 6)))
    first, third, after = (fitted(rows[rows["day"] <= day]) for day in (4, 6, 8))
    (change,) = first.changes
    assert (change.column, change.low, change.is_served) == ("ads__firm", 3, False)
    assert change.miss.real == rows.query("firm == 3 and day == 4")["click"].sum()
    by_firm = factors(third, rows, rows["firm"])
    assert by_firm.pop(3) == pytest.approx(2, rel=0.15)
    assert abs(by_firm - 1).max() < 0.05
    assert abs(factors(after, rows, rows["firm"]) - 1).max() < 0.05


def test_what_the_statistics_keep_of_a_sale_is_corrected_once_it_has_ended():
    def factor(rows):
        return np.where(rows["firm"] == 3, np.where(rows["day"] < 4, 2, 0.8), 1)

    rows = log_of(7, factor)
    corrections = fitted(rows)
    assert len(corrections.served) == 1
    assert factors(corrections, rows, rows["firm"])[3] == pytest.approx(0.8, abs=0.09)


def test_that_correction_outlasts_the_days_that_show_the_sale():
    def factor(rows):
        return np.where(rows["firm"] == 3, np.where(rows["day"] < 4, 2, 0.8), 1)

    rows, corrections, kept = log_of(34, factor), Corrections(), {}
    rows = rows[rows.index % 4 == 0].assign(shown=20_000.0)
    for day in range(34):
        known = rows[rows["day"].between(day - 7, day)]
        corrections = fitted(known, remembered=corrections.remembered)
        kept[day] = [factors(one, known, known["firm"])[3] for one in (corrections, fitted(known))]
    remembered, forgotten = np.mean([kept[day] for day in range(12, 32)], axis=0)
    assert 0.75 < remembered < 0.9
    assert forgotten > 0.95
    assert not corrections.remembered


def test_a_version_that_was_trained_on_a_sales_last_days_is_corrected_for_it():
    rows = log_of(6, lambda rows: np.where(rows["firm"] == 3, np.where(rows["day"] < 4, 2, 0.8), 1))
    rows = rows[rows.index % 4 == 0].assign(shown=20_000.0)
    before, since = rows[rows["day"] < 4], rows[rows["day"] >= 4]
    told, untold = fitted(since, remembered=fitted(before).remembered), fitted(since)
    assert factors(told, since, since["firm"])[3] < 0.9
    assert not untold.served


def test_the_miss_of_the_advertiser_with_the_highest_scores_is_not_laid_to_all_high_scores():
    rows = log_of(2, lambda rows: np.where(rows["firm"] == 3, 2, 1)).assign(shown=20_000.0)
    rows["score"] *= np.where(rows["firm"] == 3, np.where(rows["ad"] == 21, 2, 4), 1)
    corrections = fitted(rows)
    assert {change.column for change in corrections.changes} == {"ads__firm"}
    assert factors(corrections, rows, rows["firm"])[3] == pytest.approx(0.53, rel=0.1)


def test_a_change_is_not_remembered_while_the_search_could_find_it_again():
    rows = log_of(6, lambda rows: 1 + ((rows["firm"] == 3) & (rows["day"] == 2)))
    (sale,) = fitted(rows).remembered
    assert (sale.column, sale.first_day, sale.last_day) == ("ads__firm", 2, 2)
    mended = fitted(log_of(6), remembered=[sale])
    assert not mended.changes + mended.remembered


def test_an_ended_change_of_an_attribute_that_the_model_has_lost_is_dropped():
    sale = Change(column="ads__brand", low=1, high=1, first_day=-9, last_day=-2, shift=0)
    assert not fitted(log_of(3), remembered=[sale]).remembered


def test_the_end_of_a_corrected_sale_raises_an_alert():
    rows = log_of(5, lambda rows: 1 + ((rows["firm"] == 3) & (rows["day"] < 4)))
    rows["served"] = rows["score"] * (1 + ((rows["firm"] == 3) & (rows["day"] > 0)))
    (miss,) = (change.miss for change in fitted(rows, "served").changes if change.miss)
    assert miss.predicted / miss.real == pytest.approx(2, rel=0.2)


def test_a_first_day_is_served_in_part_for_settled_ads_and_not_for_a_new_advertiser():
    rows = log_of(4, lambda rows: 1 + 1.5 * ((rows["firm"] == 3) & (rows["day"] == 3)))
    settled = rows.assign(shown=20_000.0)
    assert 1.5 < factors(fitted(settled), settled, rows["firm"])[3] < 2
    is_theirs = rows["firm"] == 3
    arrived = settled.assign(shown=20_000.0 * ~is_theirs)[~is_theirs | (rows["day"] == 3)]
    assert not fitted(arrived).served


def test_results_that_have_only_just_stopped_are_left_to_the_search_for_outages():
    rows = log_of(8, lambda rows: (rows["firm"] != 3) | (rows["day"] < 5)).assign(shown=20_000.0)
    few = rows[(rows["firm"] != 3) | (rows.index % 16 == 0)]
    assert [change.column for change in fitted(few).changes] == ["ads__firm"] * 2
    assert not fitted(few).served
    assert factors(fitted(rows), rows, rows["firm"])[3] < 0.2


def test_a_page_is_corrected_at_once_and_within_bounds():
    rows = log_of(4, lambda rows: np.where((rows["page"] == 2) & (rows["day"] == 3), 0.3, 1))
    assert list(factors(fitted(rows), rows, rows["page"])) == pytest.approx([1, 0.3], rel=0.12)
    dead = log_of(4, lambda rows: rows["page"] == 1)
    assert factors(fitted(dead), dead, dead["page"])[2] == pytest.approx(0.1, abs=0.01)


def test_one_excellent_ad_does_not_raise_the_others_of_its_band():
    rows = log_of(3, lambda rows: 1 + 4 * (rows["ad"] == 6))
    rows = rows[(rows["shown"] > 0) | (rows["ad"] == 6)]
    corrections = fitted(rows)
    assert {(change.column, change.low) for change in corrections.changes} == {("ad_id", 6)}
    other = rows[rows["ad"] == 6].assign(ad=12)
    assert factors(corrections, other, other["ad"])[12] < 1.25
    # A real ad is unshown for one day at most.
    first_day = fitted(rows[(rows["ad"] != 6) | (rows["day"] == 2)])
    assert factors(first_day, other, other["ad"])[12] < 1.1


def test_a_page_is_corrected_although_it_shows_only_one_ad():
    rows = log_of(3, lambda rows: np.where(rows["page"] == 2, 0.3, 1.7)).assign(
        ad=1, firm=1, kind=1
    )
    assert list(factors(fitted(rows), rows, rows["page"])) == pytest.approx([1.7, 0.3], rel=0.25)


def test_one_user_who_never_clicks_does_not_lower_a_small_page():
    rows = log_of(2)
    rows = pd.concat([rows, rows[-1000:].assign(page=3, user=1, click=False)], ignore_index=True)
    assert not fitted(rows).changes
    assert fitted(rows.assign(user=1 + rows.index)).changes


def test_a_small_and_lasting_miss_of_a_band_is_corrected():
    rows = log_of(20, lambda rows: np.where(rows["shown"] > 0, 1, 0.88))
    assert list(factors(fitted(rows), rows, rows["shown"])) == pytest.approx([0.88, 1], rel=0.04)


def test_a_replay_gives_what_each_refresh_would_have_fitted_from_the_clicks_it_knew():
    rows = log_of(3, lambda rows: np.where((rows["page"] == 2) & (rows["hour"] >= 30), 0.5, 1))
    cutoffs, every = rows["hour"].to_numpy() // 6 * 6 * HOUR, scored(rows)
    clicked_at = cutoffs + 6 * HOUR * (1 + (rows.index.to_numpy() % 3 == 0))

    def known_at(members, cutoff):
        return replace(
            every.take(members), click=every.click[members] * (clicked_at[members] <= cutoff)
        )

    timeline = Timeline(rows["day"].to_numpy(), cutoffs, cutoffs + 6 * HOUR, clicked_at)
    replayed = replayed_shifts(timeline, places(rows), known_at, ATTRIBUTES, 1000 * HOUR)
    assert not replayed[cutoffs == 0].any()
    for cutoff in np.unique(cutoffs)[1:]:
        known = rows.assign(click=rows["click"] & (clicked_at <= cutoff))[cutoffs < cutoff]
        shifts = fitted(known).shifts(places(rows[cutoffs == cutoff]))
        np.testing.assert_allclose(replayed[cutoffs == cutoff], shifts, atol=2e-4)
    assert replayed[(rows["hour"] >= 66) & (rows["page"] == 2)].mean() < -0.5


def test_a_small_lasting_miss_of_all_rows_is_corrected_without_an_alert():
    rows = log_of(8, lambda rows: 0.93)
    corrections = fitted(rows)
    assert not corrections.changes
    assert factors(corrections, rows, rows["page"]).mean() == pytest.approx(0.93, abs=0.025)


def test_days_that_one_refresh_brings_together_count_as_a_changes_first():
    def factor(rows):
        return 1 + (rows["day"] >= 3) * ((rows["firm"] == 3) + 3 * (rows["ad"] == 100))

    rows = log_of(6, factor).assign(shown=20_000.0)
    daily, at_once = (fitted(rows, stale_days=days) for days in ([], [4, 5]))
    assert factors(daily, rows, rows["ad"])[100] > 3
    assert factors(at_once, rows, rows["ad"])[100] == pytest.approx(1, abs=0.1)
    assert factors(at_once, rows, rows["firm"])[3] == pytest.approx(2**0.6, rel=0.1)


def test_high_scores_are_not_corrected_for_what_outdated_statistics_had_missed():
    rows = log_of(4).assign(shown=20_000.0)
    rows["score"] *= np.where(rows["ad"] % 10 == 0, 4, 1)
    assert {change.column for change in fitted(rows).served} == {"score"}
    assert not fitted(rows, stale_days=[1, 2, 3]).served


@pytest.mark.parametrize("factor", [0.7, 1])
def test_a_log_with_all_clicks_and_a_sample_of_the_rest_is_corrected_as_the_whole_is(factor):
    whole = log_of(4, lambda rows: factor).assign(user=0)
    is_kept = whole["click"] | (np.random.default_rng(1).random(len(whole)) < 0.02)
    sample = whole[is_kept].assign(weight=lambda rows: np.where(rows["click"], 1.0, 50.0))
    of_whole, of_sample = (np.exp(fitted(rows).shifts(places(whole))) for rows in (whole, sample))
    assert of_sample.mean() == pytest.approx(of_whole.mean(), abs=0.04)
    assert of_sample.std() < 0.05
    errors = [expected_clicks(scored(rows))[1] for rows in (whole, sample)]
    assert 1 < errors[1] / errors[0] < 2.2


def test_a_huge_ad_that_is_never_clicked_moves_no_other():
    rows = log_of(2, lambda rows: np.where(rows["ad"] % 4, 1, 0.2))
    rows["score"] *= np.where(rows["ad"] % 4, 1, 0.2)
    ballast = pd.concat([rows] * 3).assign(ad=999, firm=99, score=1e-12, click=False, shown=1e6)
    corrections = fitted(pd.concat([rows, ballast.assign(user=np.arange(len(ballast)) + 10_000)]))
    assert not corrections.changes
    beside, alone = (factors(one, rows, rows["score"]) for one in (corrections, fitted(rows)))
    np.testing.assert_allclose(beside, alone, rtol=0.01)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize(("factor", "copies"), [(6, 1), (0.1, 10)])
def test_a_few_unusual_new_ads_reprice_no_other(count, factor, copies):
    usual = log_of(4).assign(shown=20_000.0)
    new = pd.concat([log_of(4, lambda rows: factor, seed) for seed in range(1, 1 + copies)])
    new = new[(new["day"] == 3) & new["ad"].isin(range(1, 10 * count, 10))]
    new = new.assign(ad=new["ad"] + 1000, shown=0.0)
    corrections = fitted(pd.concat([usual, new], ignore_index=True))
    assert {change.low for change in corrections.changes if change.miss} == set(new["ad"])
    for others in (usual, usual.assign(shown=0.0)):
        assert abs(factors(corrections, others, others["firm"]) - 1).max() < 0.06 * count


def test_many_new_ads_that_are_all_off_are_corrected_and_raise_an_alert():
    rows = log_of(3, lambda rows: np.where((rows["shown"] == 0) & (rows["day"] == 2), 2.8, 1))
    corrections = fitted(rows)
    assert [str(change) for change in corrections.changes if change.miss] == ["unshown ads"]
    assert factors(corrections, rows, rows["shown"])[0] == pytest.approx(2.8, rel=0.15)
