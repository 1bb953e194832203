import pytest

from gace_core.evaluate.report.page import render_report
from gace_core.evaluate.results import Comparison, Results
from gace_core.evaluate.verdict import verdict


def results(validation, gains, ads="new", **changed):
    def aucs(values):
        figures = {"rows": 5000, "gauc": None, "log_loss": 0.5, "calibration": None, "page": None}
        figures |= {
            "clicks": 900,
            "requests": 500,
            "request_auc": None,
            "normalised_entropy": 0.9,
        } | changed
        return [
            {"model": "m", "embedding": e, "ads": ads, "auc": a} | figures
            for e, a in values.items()
        ]

    names = ("embedding", "versus", "ads", "gain", "low", "high")
    gains = [{"model": "m", **dict(zip(names, gain, strict=True))} for gain in gains]
    return Results(
        models=["m"],
        embeddings=list(validation),
        seeds=1,
        validation_from="",
        test_from="",
        hold_out_ads=0,
        test=Comparison(metrics=aucs(dict.fromkeys(validation, 0.5)), gains=gains),
        validation=Comparison(metrics=aucs(validation)),
        refresh={},
        intervals=Comparison(),
        interval_embedding=None,
        thinned_page=None,
        thinned=Comparison(),
        calibration=[],
        losses=[
            {
                "model": "m",
                "embedding": "id",
                "seed": 0,
                "training_loss": [1],
                "validation_loss": [1],
            }
        ],
        samples=[],
        served=("m", "gace"),
    )


def test_validation_chooses_and_a_better_rival_and_a_loss_on_old_ads_are_told():
    gains = [
        ("gace", "id", "new", 0.02, 0.01, 0.03),
        ("mf", "id", "new", 0.05, 0.04, 0.06),
        ("gace", "mf", "new", -0.03, -0.04, -0.02),
        ("gace", "id", "old", -0.01, -0.02, -0.001),
    ]
    choice = verdict(results({"id": 0.9, "gace": 0.7, "mf": 0.6}, gains))
    assert choice.headline == (
        "Use it: gace with m, which these settings serve, ranks new ads better than ad ids alone."
    )
    assert "its AUC is +0.0200 [+0.0100, +0.0300] over ad ids" in choice.reasons[0]
    assert "On old ads it LOSES" in str(choice)
    assert "Measurably better on the test rows: mf (baseline)." in choice.reasons


@pytest.mark.parametrize("interval", [(-0.01, 0.05), (None, None)])
def test_a_gain_needs_an_interval_above_zero(interval):
    given = results({"id": 0.5, "gace": 0.6}, [("gace", "id", "new", 0.02, *interval)])
    assert not verdict(given).helps
    assert "No measurable gain on new ads" in render_report(given)


@pytest.mark.parametrize(
    ("gain", "headline"),
    [(-0.0001, "No measurable"), (0.0019, "No measurable"), (-0.0021, "Do not")],
)
def test_a_small_difference_is_a_tie_however_sure_it_is(gain, headline):
    gains = [("gace", "id", "new", gain, gain - 1e-5, gain + 1e-5)]
    assert verdict(results({"id": 0.5, "gace": 0.6}, gains)).headline.startswith(headline)


def test_the_short_form_keeps_the_bad_news():
    gains = [("gace", "id", "new", 0.02, 0.01, 0.03)]
    first, second = verdict(
        results({"id": 0.5, "gace": 0.6}, gains, calibration=1.3)
    ).in_short.splitlines()
    assert (first[:6], second[:16]) == ("Use it", "  NOT CALIBRATED")


def test_beating_ids_is_no_gain_if_the_users_ranker_is_as_good():
    gains = [("gace", "id", "new", 0.02, 0.01, 0.03), ("gace", "baseline", "new", 0, -0.01, 0.01)]
    assert not verdict(results({"baseline": 0.6, "id": 0.5, "gace": 0.6}, gains)).helps


def test_without_new_ads_or_without_a_rival():
    given = results({"id": 0.5, "gace": 0.6}, [("gace", "id", "all", 0.02, 0.01, 0.03)], ads="all")
    assert "set evaluation.hold_out_ads" in render_report(given)
    assert "No verdict" in render_report(results({"gace": 0.6}, []))


def test_only_what_can_be_served_is_recommended_with_its_keys():
    gains = [(name, "id", "new", 0.02, 0.01, 0.03) for name in ("mf", "priors")]
    gains.append(("gace", "id", "new", 0, -0.01, 0.01))
    given = results({"id": 0.5, "mf": 0.8, "priors": 0.7, "gace": 0.6}, gains)
    choice = verdict(given)
    assert choice.headline.startswith("No measurable gain on new ads: gace with m, which these")
    assert "--set vgae.method=priors ctr.model=m" in str(choice)
    assert "is mf with m, a baseline that gace cannot serve: on new ads it is +0.0200" in str(
        choice
    )
    assert "<th>mf (baseline)</th>" in render_report(given)
    assert not verdict(results({"id": 0.5, "mf": 0.8}, gains)).helps
    off = results({"id": 0.5, "priors": 0.7, "gace": 0.6}, gains, calibration=1.2)
    assert "it predicts 1.20 times" in str(verdict(off))


def test_bad_news_stands_in_the_first_lines():
    gains = [
        ("gace", "id", "new", 0.02, 0.01, 0.03),
        ("gace", "counters", "new", -0.01, -0.02, -0.005),
    ]
    given = results({"id": 0.5, "gace": 0.6}, gains, request_auc=0.5, calibration=1.11)
    first = str(verdict(given)).splitlines()[:4]
    for line, news in zip(
        first,
        ["worse than LightGBM", "LOSES", "NO GAIN within requests", "1.11 times the real"],
        strict=True,
    ):
        assert news in line
        assert news in render_report(given)
    assert not verdict(given).helps
    assert not verdict(results({"id": 0.5, "gace": 0.6}, gains[:1], calibration=0.91)).warnings


def test_the_first_line_is_about_what_is_served_although_another_arm_won_the_validation():
    gains = [
        ("gace", "id", "new", 0.007, 0.002, 0.012),
        ("gace-paper", "id", "new", 0.001, -0.004, 0.006),
    ]
    given = results({"id": 0.5, "gace-paper": 0.7, "gace": 0.6}, gains)
    given.variants = [
        {"model": "m", "embedding": "gace", "share": 0.71, "margin": 0.05, "pairs": 300}
    ]
    choice = verdict(given)
    assert (choice.helps, choice.embedding) == (True, "gace")
    assert choice.headline.endswith("picks the better of two new variants 71% of the time.")
    assert "--set" not in str(choice)


def test_what_may_be_chance_is_no_bad_news():
    gains = [
        ("gace", "id", "new", 0.02, 0.01, 0.03),
        ("gace", "counters", "new", -0.004, -0.02, 0.01),
    ]
    choice = verdict(
        results({"id": 0.5, "gace": 0.6}, gains, request_auc=0.6, calibration=1.2, clicks=40)
    )
    assert (choice.helps, choice.warnings) == (True, [])
    assert "-0.0040 [-0.0200, +0.0100] over LightGBM" in choice.reasons[0]


def test_it_says_when_what_is_served_was_not_measured():
    measured = results({"id": 0.6, "gace": 0.7}, [("gace", "id", "new", 0.05, 0.04, 0.06)])
    assert "not measured" not in verdict(measured).in_short
    other = measured.model_copy(update={"served": ("din", "gace")})
    assert "serve gace with din, which was not measured" in verdict(other).in_short
