"""Ads in lists, where the true worth of any order is known."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from scipy.special import expit, logit

from gace_core.commands.demo.simulation import START
from gace_core.evaluate.earnings import earnings_of, listed_rows
from gace_core.evaluate.results import COUNTERS, MODEL, Earnings
from gace_core.evaluate.slot_errors import SlotErrors
from gace_core.model.positions import PositionEffect
from gace_core.spark.local_rows import from_arrow
from gace_core.training.features.outcomes import position_cells
from gace_core.warehouse.log_rows import with_exposure

ADS, ADVERTISERS = 120, 12
USUAL_LOGITS = {"rate": -2.65, "conversion_rate": -0.85}
EXPOSURES = {"home": [1, 0.55, 0.35], "search": [1, 0.97, 0.95]}
SLOTS, DAYS, TRAINING_DAYS, USERS = 3, 10, 7, 3000
ARM = ("deepfm", "gace")
# The deviation of the error in each ranker's logits.
ERRORS = {"shown": 0.6, "gace": 0.2, COUNTERS: 0.35}
CONFIGURATION = """\
warehouse: warehouse
impressions:
  path: impressions.parquet
  columns: {position: position, request_id: request}
conversions: {path: orders.parquet, columns: {value: price}}
ads:
  path: ads.csv
  columns: {cpc: cpc, cpa: cpa, cpm: cpm}
  categorical: [advertiser, category]
evaluation: {embeddings: [gace], seeds: 1, cross_page: false, intervals: false}
ctr: {epochs: 2}
"""


@dataclass(frozen=True)
class Listings:
    seed: int = 0
    lists: int = 40_000
    has_fixed_slots: bool = False
    """Each ad then has a slot of its own, and the best ones have the top slot."""

    @cached_property
    def ads(self) -> pd.DataFrame:
        random, owner = np.random.default_rng(self.seed), np.arange(ADS) * ADVERTISERS // ADS
        ads = {
            "ad_id": [f"ad-{number}" for number in range(ADS)],
            "advertiser": [f"firm-{number}" for number in owner],
            "category": [f"kind-{number % 4}" for number in owner],
            "price": np.random.default_rng([self.seed, 1]).lognormal(3, 0.5, ADS),
        }
        for name, usual in USUAL_LOGITS.items():
            of_owner = random.normal(0, 0.2, ADVERTISERS)[owner]
            ads[name] = expit(usual + of_owner + random.normal(0, 0.2, ADS))
        return pd.DataFrame(ads).sort_values("rate", ascending=False, ignore_index=True)

    @cached_property
    def log(self) -> pd.DataFrame:
        """The shown order is a noisy ranker's, so better ads stand higher."""
        random, shape = np.random.default_rng([self.seed, 2]), (self.lists, SLOTS)
        if self.has_fixed_slots:
            each = len(self.ads) // SLOTS
            chosen = random.integers(each, size=shape) + each * np.arange(SLOTS)
        else:
            chosen = random.random((self.lists, len(self.ads))).argsort(axis=1)[:, :SLOTS]
            merits = logit(self.ads["rate"].to_numpy())[chosen]
            merits += random.normal(0, ERRORS["shown"], shape)
            chosen = np.take_along_axis(chosen, np.argsort(-merits), axis=1)
        user, days = random.integers(USERS, size=self.lists), random.uniform(0, DAYS, self.lists)
        visits = {
            "request": np.arange(self.lists),
            "user_id": user.astype(str),
            "eagerness": random.lognormal(0, 0.4, USERS)[user],
            "page_id": random.choice(["home", "search"], self.lists),
            "time": START + pd.to_timedelta(days, "D").round("ms"),
            "is_test": days >= TRAINING_DAYS,
        }
        log = pd.DataFrame({name: np.repeat(column, SLOTS) for name, column in visits.items()})
        log = log.join(self.ads.iloc[chosen.ravel()].reset_index(drop=True))
        log["position"] = np.tile(1.0 + np.arange(SLOTS), self.lists)
        log["click"] = (random.random(len(log)) < _chances(log, log["position"])).astype(int)
        log["conversions"] = log["click"] * (random.random(len(log)) < log["conversion_rate"])
        for name in ("gace", COUNTERS):
            errors = random.normal(0, ERRORS[name], len(self.ads))[chosen.ravel()]
            log[name] = expit(logit(log["rate"]) + errors)
        return log

    def true_gains(self, scores: str) -> dict[str, float]:
        """Return how much more the test's lists are expected to bring in the order of a column."""
        test = self.log[self.log["is_test"]]
        positions = test.groupby("request")[scores].rank(ascending=False, method="first")
        shown, moved = _chances(test, test["position"]), _chances(test, positions)
        conversions = test["conversion_rate"]
        for_each_click = {
            "clicks": 1,
            "conversions": conversions,
            "value": conversions * test["price"],
        }
        return {
            name: (moved * worth).sum() / (shown * worth).sum() - 1
            for name, worth in for_each_click.items()
        }

    def estimated(self, spark: SparkSession) -> Earnings | None:
        """Fit the exposures and judge the two rankers, as a backtest does."""
        log = from_arrow(spark, pa.Table.from_pandas(self.log)).selectExpr(
            "*", "1D AS weight", "1 AS impressions", "double(null) AS baseline_score"
        )
        cells = position_cells(log.where("NOT is_test"))
        assert cells is not None
        effect = PositionEffect.fit(cells)
        test = with_exposure(log.where("is_test"), effect).drop("conversions")
        by_arm = [
            test.selectExpr(
                "*", f"'{model}' AS model", f"'{name}' AS embedding", f"{name} AS score"
            )
            for model, name in (ARM, (MODEL, COUNTERS))
        ]
        readings = "array(struct(double(conversions) AS conversions, price AS value)) AS readings"
        outcomes = log.where("click > 0").selectExpr(
            "user_id", "ad_id", "page_id", "time", readings
        )
        rows = listed_rows(by_arm[0].union(by_arm[1]), outcomes, *ARM)
        return earnings_of(rows, ARM, effect, lambda fitted: SlotErrors.of(fitted, cells))

    def write(self, folder: Path) -> None:
        """Leave a log with lists, and a catalogue with bids, for `gace run`."""
        columns = ["request", "user_id", "ad_id", "page_id", "time", "position", "click"]
        self.log[columns].to_parquet(folder / "impressions.parquet")
        orders = self.log.query("conversions > 0")
        orders = orders.assign(time=orders["time"] + pd.Timedelta(minutes=5))
        orders[["user_id", "ad_id", "time", "price"]].to_parquet(folder / "orders.parquet")
        kind = np.arange(len(self.ads)) % 3
        bids = {"cpc": 0.4, "cpa": 1.3, "cpm": 27.0}
        ads = self.ads[["ad_id", "advertiser", "category"]].assign(
            **{
                name: np.where(kind == at, bid, np.nan)
                for at, (name, bid) in enumerate(bids.items())
            }
        )
        ads.to_csv(folder / "ads.csv", index=False)
        (folder / "gace.yaml").write_text(CONFIGURATION)


def _chances(rows: pd.DataFrame, positions: pd.Series) -> pd.Series:
    exposures = pd.DataFrame(EXPOSURES)
    page = exposures.columns.get_indexer(rows["page_id"])
    return rows["rate"] * rows["eagerness"] * exposures.to_numpy()[positions.astype(int) - 1, page]
