"""An ad that is uploaded again under a new id is judged by what its original has shown."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gace_core import Ranker
from gace_core.commands.export import export
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.config.inputs import AdsInput
from gace_core.model.live.creatives import creatives_in_sql, creatives_of
from gace_core.readers.values import NO_USER
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import TEXT_MODEL, configure
from tests.support.recounts import replay_difference, served

START, TRAINING_DAYS, SHOWN = pd.Timestamp("2025-03-01", tz="UTC"), 10, 400
ADS = pd.DataFrame({"ad_id": [f"ad{n}" for n in range(42)], "brand": ["Füße", None] * 21})
ADS["title"] = [f"Offer number {n} – today" for n in range(len(ADS))]
# The first ad of each pair is poor, and the second is good. The last pair arrives after training.
RATES = 0.05 * np.random.default_rng(0).lognormal(0, 0.5, len(ADS))
RATES[[0, -2]], RATES[[1, -1]] = 0.012, 0.15
ORIGINALS = ADS.iloc[[0, 1, -2, -1]]
COPIES = ORIGINALS.assign(
    ad_id="copy-of-" + ORIGINALS["ad_id"], title=ORIGINALS["title"].str.upper() + " !"
)


def at(day):
    return (START + pd.Timedelta(days=day)).to_pydatetime()


def deliver(folder, day, ads, rates, shown=SHOWN):
    random = np.random.default_rng(day)
    rows = pd.DataFrame({"ad_id": np.repeat(list(ads), shown), "user_id": None})
    rows = rows.assign(
        page_id=random.choice(["home", "search"], len(rows)),
        time=at(day) + pd.to_timedelta(random.uniform(0, 86_399, len(rows)).round(3), "s"),
        click=(random.random(len(rows)) < np.repeat(rates, shown)).astype(int),
    )
    rows.drop(columns="user_id").to_csv(folder / f"log/{day}.csv", index=False)
    return rows


def scores(folder, ads, day):
    return Ranker.load(folder / "warehouse/exports").score(page_id="home", ads=ads, time=at(day))


@pytest.fixture(scope="module")
def market(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    (folder / "log").mkdir()
    config = configure(
        folder,
        impressions={"path": "log", "columns": {"user_id": None}},
        ads={"path": "ads.csv", "text": ["title"], "categorical": ["brand"]},
        text={"model": TEXT_MODEL},
        vgae={"epochs": 1},
        ctr={"epochs": 2},
    )
    ADS[:-2].to_csv(folder / "ads.csv", index=False)
    for day in range(TRAINING_DAYS):
        deliver(folder, day, ADS["ad_id"][:-2], RATES[:-2])
    train_ctr(spark, config)
    ADS.to_csv(folder / "ads.csv", index=False)
    for day in range(TRAINING_DAYS, TRAINING_DAYS + 4):
        deliver(folder, day, ADS["ad_id"], RATES)
    refresh(spark, config, until=at(TRAINING_DAYS + 4))
    return SimpleNamespace(folder=folder, config=config, day=TRAINING_DAYS + 4)


def test_a_copy_scores_as_its_original_whether_described_or_listed(spark, market):
    folder, day = market.folder, market.day
    originals = scores(folder, ORIGINALS["ad_id"], day)
    # The last two were served for four days without a refresh, which is no lasting miss.
    assert originals == pytest.approx(RATES[[0, 1, -2, -1]], rel=0.4)
    described = scores(folder, COPIES.to_dict("records"), day)
    assert described == pytest.approx(originals, rel=0.25)
    other_brand = scores(folder, COPIES.assign(brand="Other").to_dict("records"), day)
    assert other_brand[3] < 2 * other_brand[2]

    pd.concat([ADS, COPIES]).to_csv(folder / "ads.csv", index=False)
    refresh(spark, market.config, until=at(day))
    np.testing.assert_allclose(scores(folder, COPIES["ad_id"], day), described, rtol=1e-3)


def test_a_copy_that_does_otherwise_is_told_apart_and_replay_equals_production(spark, market):
    folder, config, day = market.folder, market.config, market.day
    pd.concat([ADS, COPIES]).to_csv(folder / "ads.csv", index=False)
    refresh(spark, config, until=at(day))
    ads, rates = [*ADS["ad_id"], "copy-of-ad1"], [*RATES, 0.05]
    for later in (day, day + 1):
        rows = deliver(folder, later, ads, rates)
        last = served(config, rows[rows["ad_id"].str.endswith("ad1")][::20].assign(user_id=NO_USER))
        refresh(spark, config, until=at(later + 1))
    original, copy = scores(folder, ["ad1", "copy-of-ad1"], day + 2)
    assert copy < 0.65 * original
    assert replay_difference(spark, config, last) < 1e-4


def test_an_edit_moves_an_ads_rows_to_its_new_creative(spark, market):
    folder, config, day = market.folder, market.config, market.day + 2
    edited = pd.concat([ADS, COPIES]).replace({"title": {ADS["title"][3]: ADS["title"][5]}})
    edited.to_csv(folder / "ads.csv", index=False)
    refresh(spark, config, until=at(day))

    def features():
        ranker = Ranker.load(folder / "warehouse/exports")
        return ranker.features(page_id="home", ads=["ad3", "ad5"], time=at(day))

    followed = features()
    assert list(followed["creative_clicks"]) == pytest.approx([followed["ad_clicks"].sum()] * 2)
    State.load(Warehouse(config.warehouse)).discard_sums()
    export(spark, config)
    np.testing.assert_allclose(followed, features(), atol=1e-3, rtol=1e-4)


def test_an_ad_whose_words_are_swapped_grows_uncertain_until_it_has_run_again(spark, market):
    folder, config, day = market.folder, market.config, market.day + 2

    def uncertainty(ad):
        ranker = Ranker.load(folder / "warehouse/exports")
        return ranker.rank(page_id="home", ads=[ad])[0].uncertainty

    swap, respelling = "Rain jackets at half price", ADS["title"][9].upper() + "!"
    sure, unshown = uncertainty("ad7"), uncertainty({"title": swap, "brand": None})
    assert sure < unshown / 3
    assert uncertainty({"ad_id": "ad7", "title": swap}) == pytest.approx(unshown)
    assert uncertainty({"ad_id": "ad7", "brand": "Other"}) == pytest.approx(sure)

    ads, respelt = pd.read_csv(folder / "ads.csv", index_col="ad_id"), uncertainty("ad9")
    ads.loc[["ad7", "ad9"], "title"] = [swap, respelling]
    ads.to_csv(folder / "ads.csv")
    refresh(spark, config, until=at(day))
    assert [uncertainty("ad7"), uncertainty("ad9")] == pytest.approx([unshown, respelt])

    deliver(folder, day, ADS["ad_id"], RATES)
    refresh(spark, config, until=at(day + 1))
    assert 2 * sure < uncertainty("ad7") < 0.7 * unshown


@pytest.mark.parametrize("engine", ["spark", pytest.param("real_spark", marks=pytest.mark.spark)])
def test_the_engines_and_the_server_name_a_creative_alike(request, engine):
    titles = ["Größe 42, Été!", "GRÖßE  42 été", "नई साड़ी", "무료 배송 🙂", "?!", None, "Größe 43"]
    tags = ["new|Gift|été", "été, gift|new", None, "", "x", "x", "new|Gift|été"]
    ads = pa.table({"title": titles, "brand": ["a", "a", None, "b", "a", "a", "a"], "tags": tags})
    source = AdsInput(path="ads.csv", text=["title"], categorical=["brand"], tags=["tags"])
    names = creatives_of(ads, source).to_pylist()
    rows = request.getfixturevalue(engine).createDataFrame(
        ads.to_pandas(), "title string, brand string, tags string"
    )
    assert [row[0] for row in rows.selectExpr(creatives_in_sql(source)).collect()] == names
    assert names[0] == names[1] != names[6]
    assert [name is None for name in names] == [False] * 4 + [True] * 2 + [False]
