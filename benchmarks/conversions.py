"""The conversion model beside other ways of treating delays, and what it wins in an auction.

    python -m benchmarks conversions kuairand DATA_FOLDER EMPTY_FOLDER long_view|is_like|none
    python -m benchmarks conversions simulation DATA_FOLDER EMPTY_FOLDER STRETCH

DATA_FOLDER has `kuairand/` and `conversions/delays.parquet`. Delays are drawn from those that are
up to seven days long, and STRETCH multiplies both them and the window. Further arguments are
KEY.PATH=VALUE.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from scipy.special import expit, logit

import gace_core
from benchmarks.grid import show
from gace_core.config import Config
from gace_core.evaluate.conversions import as_failures, delay_of_whole_log, without_delay
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.metrics import by_age, compare
from gace_core.evaluate.table import conversion_table
from gace_core.ingest.stage import on_ingested
from gace_core.model.live.clock import DAY, SECOND
from gace_core.model.live.conversions import ConversionTerms
from gace_core.model.live.delays import BINS, Delay, place_of
from gace_core.warehouse.outages import stored_outages

WEEK_SECONDS = 7 * DAY // SECOND
ONLY_GACE = ["embeddings=[gace]", "cross_page=false", "intervals=false"]
ADS, CATEGORIES, DAYS, ROWS, LIFE_DAYS, RATE = 1500, 30, 60, 600_000, 4, 0.02
YOUNG_DAYS, BIDDERS = 3, 10
SIMULATED = """\
warehouse: warehouse
impressions: {path: log.parquet, columns: {user_id: null, page_id: null, impression_id: id}}
ads: {path: ads.parquet, categorical: [category]}
"""


def backtest(
    spark: SparkSession, config: Config, delays: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Print the figures, and return the scored test impressions and clicks."""

    def with_true_delays(clicks: DataFrame, terms: ConversionTerms) -> tuple:
        window = terms.delay.window
        came = (place_of(delays * SECOND, window) <= np.arange(BINS + 1)[:, None]).mean(axis=1)
        true = Delay(window=window, log_shares=np.log(came.clip(min=1e-4)).tolist())
        return clicks, terms.model_copy(update={"delay": true})

    further = {"true delays": with_true_delays, "no delay": without_delay, "naive": as_failures}
    with on_ingested(spark, config) as (scope, _):
        grid = Grid.plan(spark, config, scope)
        grid = replace(
            grid, conversions=[replace(one, further=further) for one in grid.conversions]
        )
        grid.run(spark)
        impressions = grid.predictions(spark).where("embedding = 'gace'")
        figures = compare(by_age(impressions), paired=False)
        aucs = [[ads, figures.mean("auc", ads=ads)] for ads in ("new", "old", "all")]
        show(["Ads", "AUC of clicks"], aucs)
        if not config.has_conversions:
            return None
        clicks = grid.conversions_scored(spark, delay_of_whole_log(spark, config, scope))
        assert clicks
        print(conversion_table(compare(by_age(clicks))))
        print("Outages:", stored_outages(scope.inputs))
        return impressions.toArrow().to_pandas(), clicks.toArrow().to_pandas()


def configured(folder: Path, *overrides: str) -> Config:
    settings = [*(f"evaluation.{setting}" for setting in ONLY_GACE), *overrides, *sys.argv[5:]]
    return gace_core.load_config(folder / "gace.yaml", settings)


def kuairand(spark: SparkSession, data: Path, folder: Path, delays: np.ndarray, label: str) -> None:
    source, random = data / "kuairand", np.random.default_rng(0)
    for file in [*source.glob("*.csv"), source / "gace.yaml"]:
        shutil.copyfile(file, folder / file.name)
    log = pd.concat(map(pd.read_parquet, sorted(source.glob("log_*.parquet"))), ignore_index=True)
    log.assign(id=log.index).to_parquet(folder / "log_all.parquet")
    overrides = ["impressions.columns.impression_id=id", "seed=10"]
    if label != "none":
        times = log.query(f"is_click == 1 and {label} == 1")["time_ms"]
        orders = {"id": times.index, "time_ms": times + 1000 * random.choice(delays, len(times))}
        pd.DataFrame(orders).to_parquet(folder / "orders.parquet")
        overrides.append("conversions.path=orders.parquet")
    backtest(spark, configured(folder, *overrides), delays)


def simulated_ads(random: np.random.Generator) -> pd.DataFrame:
    """A category tells half of an ad's effects, and the ads that draw clicks convert less."""
    category = random.integers(CATEGORIES, size=ADS)
    shared, hidden = random.normal(size=(2, CATEGORIES))[:, category], random.normal(size=(2, ADS))
    appeal, quality = (shared + hidden) / np.sqrt(2)
    return pd.DataFrame(
        {
            "ad_id": np.arange(ADS).astype(str),
            "category": category,
            "launch": np.sort(random.uniform(-LIFE_DAYS, DAYS, ADS)),
            "ctr": expit(-0.8 + 0.4 * appeal),
            "cvr": expit(logit(RATE) - 0.15 + 0.6 * quality - 0.3 * appeal),
            "cpa": random.lognormal(3, 0.3, ADS),
        }
    )


def simulation(spark: SparkSession, folder: Path, delays: np.ndarray, stretch: int) -> None:
    random, start = np.random.default_rng(0), pd.Timestamp("2025-01-01", tz="UTC")
    ads = simulated_ads(random)
    log = ads.sample(ROWS, replace=True, random_state=0, ignore_index=True)
    log["age"] = random.exponential(LIFE_DAYS, ROWS)
    log = log.assign(id=log.index).query(f"0 < launch + age < {DAYS}").copy()
    log["time"] = (start + pd.to_timedelta(log.eval("launch + age"), "D")).dt.floor("us")
    log["click"] = random.random(len(log)) < log["ctr"]
    orders = log[log["click"] & (random.random(len(log)) < log["cvr"])]
    came = orders["time"] + pd.to_timedelta(stretch * random.choice(delays, len(orders)), "s")
    orders.assign(time=came)[["id", "time"]].to_parquet(folder / "orders.parquet")
    log[["id", "ad_id", "time", "click"]].to_parquet(folder / "log.parquet")
    ads[["ad_id", "category"]].to_parquet(folder / "ads.parquet")
    (folder / "gace.yaml").write_text(SIMULATED)
    config = configured(folder, f"conversions={{path: orders.parquet, window: {7 * stretch}d}}")
    scored = backtest(spark, config, stretch * delays)
    assert scored

    keys = ["ad_id", "time", "seed"]
    impressions, clicks = scored[0][[*keys, "score"]], scored[1]
    clicks = clicks.merge(log[["ad_id", "time", "age", "ctr", "cvr", "cpa"]], on=keys[:2])
    young = (
        clicks.query(f"age < {YOUNG_DAYS}").groupby("embedding")[["score", "click", "cvr"]].sum()
    )
    print(f"{len(orders) / log['click'].sum():.2%} of the clicks convert")
    show(
        ["Ads under three days old", "Predicted over real", "Over the true rates"],
        [[arm, row.score / row.click, row.score / row.cvr] for arm, row in young.iterrows()],
    )
    auctions(clicks.merge(impressions, on=keys, suffixes=("", "_of_click")))


def auctions(clicks: pd.DataFrame) -> None:
    """The ads of ten successive clicks bid. All have learnt from the same random traffic."""
    facts = ["seed", "time", "ad_id", "ctr", "cvr", "cpa", "score_of_click"]
    bids = clicks.pivot_table("score", facts, "embedding").reset_index()
    worth, auction = bids.eval("cpa * ctr * cvr"), np.arange(len(bids)) // BIDDERS
    rankings = {"clicks alone": bids["cpa"] * bids["score_of_click"]}
    rankings |= {arm: rankings["clicks alone"] * bids[arm] for arm in clicks["embedding"].unique()}
    best = worth.groupby(auction).max().mean()
    won = {name: worth[merit.groupby(auction).idxmax()].mean() for name, merit in rankings.items()}
    won |= {"at random": worth.mean(), "the best possible": best}
    show(
        ["Ranking", "Value won", "Of the best"],
        [[n, value, value / best] for n, value in won.items()],
    )


def main() -> None:
    data, folder = (Path(argument).resolve() for argument in sys.argv[2:4])
    folder.mkdir(parents=True, exist_ok=True)
    delays = pd.read_parquet(data / "conversions/delays.parquet")["delay_s"].to_numpy()
    spark, delays = gace_core.start_spark(small=True), delays[delays <= WEEK_SECONDS]
    if sys.argv[1] == "kuairand":
        kuairand(spark, data, folder, delays, sys.argv[4])
    else:
        simulation(spark, folder, delays, int(sys.argv[4]))


if __name__ == "__main__":
    main()
