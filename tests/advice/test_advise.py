"""From a daily report to the page and the two tables."""

import re
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest

from gace_core import InputError, Ranker, storage
from gace_core.cli import main
from gace_core.commands import advise as advise_command
from gace_core.commands.advise import advise
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from tests.support.campaigns import FIRST_DAY, LATE, Account, Kind
from tests.support.helpers import TEXT_MODEL, configure

GOODS = ["Trail shoes", "Rain jacket", "Camping stove", "Wool socks", "Head lamp", "Day pack"]
GOODS += ["Sleeping bag", "Water bottle", "Tent pegs", "Sun hat", "Bike lock", "Yoga mat"]
OFFERS = {"half price today": 2.0, "free delivery": 1.2, "in stock": 1.0, "request a brochure": 0.4}
HOSTILE = '=HYPERLINK("x") <script>alert(1)</script> half price today'
DRAFTS = pd.DataFrame(
    {
        "Headline": [
            "Beach towel, request a brochure",
            "Beach towel, half price today",
            None,
            "qwxz zzkj vvbn",
            HOSTILE,
        ],
        "Campaign": ["Sun hat", "sun hat", "Sun hat", "Sun hat", "New"],
        "Owner": ["+49 30", None, "x", "y", "z"],
    }
)


def report():
    random, rows = np.random.default_rng(0), []
    for number, (good, (offer, appeal)) in enumerate(product(GOODS, OFFERS.items())):
        for day in pd.date_range("2025-03-01", "2025-03-21")[number // 4 :]:
            clicks = random.binomial(3000, 0.02 * appeal)
            figures = [3000, clicks, 15.0, random.binomial(clicks, 0.1)]
            rows.append([f"{day:%F}", f"ad{number}", f"{good}, {offer}", good, *figures])
    columns = ["Day", "Ad ID", "Headline", "Campaign", "Impr", "Clicks", "Cost", "Orders"]
    return pd.DataFrame(rows, columns=columns)


def settings(folder):
    roles = {"time": "Day", "ad_id": "Ad ID", "count": "Impr", "click": "Clicks", "cost": "Cost"}
    roles |= {"conversions": "Orders", "user_id": None, "page_id": None}
    return configure(
        folder,
        impressions={"path": "reports", "columns": roles},
        ads={"columns": {"group": "Campaign"}, "text": ["Headline"]},
        text={"model": TEXT_MODEL},
        vgae={"epochs": 1},
        ctr={"epochs": 1},
    )


@pytest.fixture(scope="module")
def account(spark, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("advice"), report()
    (folder / "reports").mkdir()
    rows[rows["Day"] < "2025-03-21"].to_csv(folder / "reports/first.csv", index=False)
    train_ctr(spark, config := settings(folder))
    rows[rows["Day"] >= "2025-03-20"].to_csv(folder / "reports/later.csv", index=False)
    refresh(spark, config)
    DRAFTS.to_csv(folder / "drafts.csv", index=False)
    return folder


def written(folder, name):
    return pd.read_csv(folder / "warehouse/advice" / name)


def page(folder):
    return (folder / "warehouse/advice/advice.html").read_text()


def test_running_ads_get_their_totals_a_price_and_advice(account, capsys):
    settings(account)
    assert main(["advise", str(account / "gace.yaml")]) == 0
    said = capsys.readouterr().out
    assert re.search(
        r"Of 48 running ads, pause .* more conversions \(.*\nReplayed on the last", said
    )
    ads = written(account, "ads.csv").set_index("ad_id").sort_index()
    true = report().groupby("Ad ID")[["Impr", "Clicks", "Cost", "Orders"]].sum()
    np.testing.assert_allclose(ads[["impressions", "clicks", "cost", "conversions"]], true)
    appeal = ads["text"].str.split(", ").str[1].map(OFFERS)
    assert set(ads["advice"][appeal == 0.4]) == {"pause"}
    assert set(ads["advice"][appeal == 2]) == {"raise"}
    np.testing.assert_allclose(ads["weekly_budget"], 105)
    np.testing.assert_allclose(ads.groupby("group")["advised_budget"].sum(), 420, rtol=1e-4)
    conversions_for_money = 3000 * 0.02 * appeal * 0.1 / 15
    gain = (ads["advised_budget"] - ads["weekly_budget"]) @ conversions_for_money
    # These ads have always spent the same, so the promise allows for returns that may fall.
    assert 0.5 * gain < ads["weekly_gain"].sum() < gain
    assert page(account).index("What to do") < page(account).index("<table>")
    assert page(account).count("<polyline") == 48
    price = 15 / (3000 * 0.02 * appeal * 0.1)
    low, high = ads["cost_per_conversion_low"], ads["cost_per_conversion_high"]
    assert price.between(low, high).mean() > 0.8
    assert not re.search("(?i)logit|AUC|embedding", page(account))


def test_a_dead_pixel_is_named_and_does_not_raise_its_ads_prices(spark, account, tmp_path):
    folder, last = shutil.copytree(account, tmp_path / "copy"), report().query("Day == Day.max()")
    advise(config := settings(folder))
    before = written(folder, "ads.csv").query("group == 'Sun hat'")
    for day in pd.date_range("2025-03-22", "2025-04-02"):
        rows = last.assign(Day=f"{day:%F}", Orders=last["Orders"] * (last["Campaign"] != "Sun hat"))
        rows.to_csv(folder / f"reports/{day:%F}.csv", index=False)
    refresh(spark, config)
    for said in (advise(config), page(folder)):
        assert "from 2025-03-22 00:00 on, the conversions of ads with Campaign" in said
    ads = written(folder, "ads.csv").query("group == 'Sun hat'")
    # The last day's luck in clicks is repeated, and so passes for a change of their rate.
    prices = [own.eval("cost_per_conversion * click_rate").mean() for own in (before, ads)]
    assert prices[1] == pytest.approx(prices[0], rel=0.1)
    assert ads["conversions_to_come"].isna().all()


def test_drafts_are_ranked_and_strange_ones_never_recommended(account):
    advise(settings(account), str(account / "drafts.csv"))
    drafts = written(account, "drafts.csv")
    assert list(drafts)[:7] == [*DRAFTS, "score", "low", "high", "chance_best"]
    poor, good, empty, strange, _ = (draft for _, draft in drafts.iterrows())
    assert good["score"] > 2 * poor["score"]
    assert good["chance_best"] > 0.02 > poor["chance_best"]
    assert good["advice"] == "try first"
    for odd in (empty, strange):
        assert (odd["chance_best"], odd["advice"][:16]) == (0, "cannot be judged")
        assert odd["score"] < good["score"]
        assert odd["high"] / odd["low"] > (good["high"] / good["low"]) ** 1.5
    assert re.search(r"Lowers it:.*brochure", page(account))
    assert (drafts["Headline"][4], drafts["Owner"][0]) == (f"'{HOSTILE}", "'+49 30")
    assert "&lt;script&gt;" in page(account)
    assert "<script" not in page(account)


def test_drafts_in_another_form_give_the_same_and_a_wrong_file_its_cause(account):
    config = settings(account)
    advise(config, str(account / "drafts.csv"))
    expected = written(account, "drafts.csv")["score"]
    saved = DRAFTS.rename(columns=str.upper).to_csv(index=False, sep=";")
    (account / "saved.csv").write_text(f"My drafts\n\n{saved};;\n", encoding="utf-16")
    advise(config, str(account / "saved.csv"))
    pd.testing.assert_series_equal(written(account, "drafts.csv")["score"], expected)
    for content, cause in [
        ("Title,Campaign\nx,y\n", "no column 'Headline'"),
        ("Headline\nWool socks\nSun hat, in stock\n", "row 3: .*in double quotes"),
        ("Headline,Campaign\n", "holds no drafts"),
        ("Headline,Campaign\n" + "x,y\n" * 1001, "limit of 1,000 drafts"),
    ]:
        (account / "wrong.csv").write_text(content)
        with pytest.raises(InputError, match=rf"wrong\.csv.*{cause}"):
            advise(config, str(account / "wrong.csv"))


def test_the_page_says_first_that_wording_predicts_nothing(account, tmp_path, monkeypatch):
    folder = shutil.copytree(account, tmp_path / "copy")
    config, found = (
        settings(folder),
        {"embedding": "gace", "share": 0.53, "margin": None, "pairs": 200},
    )
    storage.write_json(f"{config.warehouse}/evaluation/details.json", {})
    results = advise_command.Results.model_construct(variants=[found])
    monkeypatch.setattr(advise_command.Results, "load", lambda _: results)
    assert advise(config, str(folder / "drafts.csv")).startswith("On this account, an ad's wording")
    assert page(folder).index("has not predicted its clicks") < page(folder).index("running ads")
    drafts = written(folder, "drafts.csv")
    assert drafts["score"][0] == drafts["score"][1]
    assert "try first" not in set(drafts["advice"])


def test_explain_gives_words_and_similar_ads_with_their_results(account):
    why = Ranker.load(account / "warehouse/exports").explain({"Headline": DRAFTS["Headline"][0]})
    assert [word.word for word in why.words] == DRAFTS["Headline"][0].split()
    assert min(why.words, key=lambda word: word.contribution).word == "brochure"
    nearest = why.neighbours[0]
    own = report().query("`Ad ID` == @nearest.ad_id")
    assert nearest[2:] == (own["Headline"].iloc[0], own["Impr"].sum(), own["Clicks"].sum())


def test_other_embeddings_do_not_blame_the_account_for_saying_nothing(spark, account, tmp_path):
    folder = shutil.copytree(account, tmp_path / "copy")
    shutil.rmtree(folder / "warehouse")
    config = settings(folder)
    config = config.model_copy(update={"vgae": config.vgae.model_copy(update={"method": "priors"})})
    train_ctr(spark, config)
    said = advise(config, str(folder / "drafts.csv"))
    assert "`vgae.method: gace`" in said
    assert "has not predicted" not in said


def test_late_conversions_are_allowed_for_from_the_first_report_on(spark, tmp_path):
    kind = Kind(conversion_spread=0.3, value_spread=0.3, delays=tuple(LATE), has_young=True)
    account = Account(kind, 1000, seed=100)
    roles = {"time": "day", "ad_id": "ad", "count": "impressions", "click": "clicks"}
    roles |= {name: name for name in ("cost", "conversions", "value")}
    config = configure(
        tmp_path,
        impressions={"path": "reports", "columns": roles | {"user_id": None, "page_id": None}},
        ads={"columns": {"group": "group"}},
        vgae={"epochs": 1},
        ctr={"epochs": 2},
    )
    (tmp_path / "reports").mkdir()

    def deliver(name):
        rows = account.report()
        rows["day"] = FIRST_DAY + pd.to_timedelta(rows["day"], "D")
        rows.to_csv(tmp_path / "reports" / name, index=False)

    deliver("1.csv")
    train_ctr(spark, config)
    advise(config)
    young = written(tmp_path, "ads.csv").set_index("ad_id").sort_index()[account.is_young]
    conversions = account.true_results(account.budgets) / account.value
    prices = (account.budgets / conversions)[account.is_young]
    assert (young["cost_per_conversion"] / prices).mean() == pytest.approx(1, abs=0.15)
    assert young["conversions_to_come"].sum() == pytest.approx(
        0.65 * young["conversions"].sum(), rel=0.4
    )
    assert "rests partly on what is usual" in page(tmp_path)
    ranker = Ranker.load(tmp_path / "warehouse/exports")
    scores = ranker.score(ads=list(map(str, young.index)), target="conversion")
    assert (scores / account.conversion_rate[account.is_young]).mean() == pytest.approx(1, abs=0.2)

    account.run_week(account.budgets)
    deliver("2.csv")
    refresh(spark, config)
    advise(config)
    assert "rests partly" not in page(tmp_path)
    assert set(written(tmp_path, "ads.csv")["goal"]) == {"value"}
    # The simulations work out these totals on arrays.
    exports = tmp_path / "warehouse/exports"
    exported = pd.read_parquet(exports / storage.read_json(str(exports / "live.json"))["totals"])
    simulated = account.evidence().cells
    for name in ("conversions", "judged_clicks", "value"):
        for column in (name, f"{name}_1", f"{name}_3"):
            weeks = int(column[-1]) if column != name else 0
            is_known = simulated["day"] <= simulated["day"].max() - pd.Timedelta(weeks=weeks)
            assert exported[column].sum() == pytest.approx(
                simulated[column][is_known].sum(), rel=2e-3
            )
