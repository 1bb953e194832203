"""Works out in pandas what gace should have stored, for tests and benchmarks to hold it against."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from scipy.special import expit, logit
from sklearn.metrics import log_loss, roc_auc_score

import gace_core
from gace_core.commands.status import status
from gace_core.config import Config
from gace_core.model.arrays import to_numpy
from gace_core.model.features.interaction import FOLDS
from gace_core.model.inference import VersionEmbedder
from gace_core.model.live.band_shifts import BAND_DAYS
from gace_core.model.live.cells import AD_VARIANCE, EXPECTED, REAL
from gace_core.model.live.clock import DAY
from gace_core.model.live.corrections import Change
from gace_core.model.live.statistics import hashed
from gace_core.model.rankers.behaviour import Past
from gace_core.spark.timeline import midnight
from gace_core.storage.blocks import Block
from gace_core.update.comparing import CELLS_FILE
from gace_core.update.scorers import replaying_scorer
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import is_excess, read_log, with_exposure
from tests.support.helpers import state_of

KEY = ["user_id", "ad_id", "page_id", "time"]


def served(config: Config, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with the score that `Ranker` gives each at its time, from the export as it is."""
    ranker, rows = (
        gace_core.Ranker.load(f"{config.warehouse}/exports"),
        rows[KEY].assign(served=0.0),
    )
    for (user, page, at), own in rows.groupby(["user_id", "page_id", "time"]):
        rows.loc[own.index, "served"] = ranker.score(
            user_id=user, page_id=page, ads=list(own["ad_id"]), time=at
        )
    return rows


def replay_difference(spark: SparkSession, config: Config, rows: pd.DataFrame) -> float:
    """Return how far `served` is at most from a replay with the same weights and shift."""
    state, log = state_of(config), read_log(spark, config)
    live, is_later = state.require_live(), F.col("time") >= rows["time"].min().to_pydatetime()
    with ExitStack() as cleanup:
        scorer = replaying_scorer(
            Target.of(spark, config, state, live), state, log.where(is_later), cleanup
        )
        replayed = scorer.replayed(is_later, trained_sums=state.trained_sums.get(live.version))
        shifts = state.warehouse.table("served_scores").read(spark).select("identity", "shift")
        replayed = replayed.join(log, "identity").join(shifts, "identity")
        replayed = replayed.select(*KEY, "score", "shift").distinct().toArrow().to_pandas()
    both = rows.merge(replayed, "left", KEY)
    return float(
        np.max(abs(both["served"] - expit(logit(both["score"]) + both["shift"])).to_numpy())
    )


def microseconds(times: pd.Series) -> np.ndarray:
    return times.dt.tz_convert(None).astype("datetime64[us]").astype(np.int64).to_numpy()


def is_first(log: pd.DataFrame) -> pd.Series:
    """Tell a user's first click and first unclicked view of an ad on a day, in UTC."""
    alike = log.sort_values("time").assign(day=lambda rows: rows["time"].dt.date)
    return ~alike.duplicated(["user_id", "ad_id", "day", "click"]).reindex(log.index)


def miscount(
    config: Config, log: pd.DataFrame, columns: Sequence[str] = ("ad_id", "user_id")
) -> float:
    """Return how far an exported sum by one of these columns is at most from the true log's."""
    exported = gace_core.Ranker.load(f"{config.warehouse}/exports")._served
    live, worst = exported.models.manifest.live_statistics, 0.0
    assert live
    live = live.plain()
    age = exported.cutoff - microseconds(log["time"])
    shares = np.exp2(-age.clip(min=0)[:, None] / live.lives) * (age > 0)[:, None]
    terms = np.stack([shares, shares * log["click"].to_numpy()[:, None]], axis=2)
    keys = [key for of_side in live.keys.values() for key in of_side]
    for name in columns:
        counts = np.ones(len(log)) if name == "user_id" else is_first(log).to_numpy()
        expected = (
            pd.DataFrame(terms.reshape(len(log), -1) * counts[:, None])
            .groupby(log[name].to_numpy())
            .sum()
        )
        hashes, at = (
            live.hashes(pa.table({name: list(expected.index)})),
            np.full(len(expected), exported.cutoff),
        )
        sums = live.read(exported.statistics["click"].stores, hashes, at, at)["sums"].reshape(
            -1, *live.shape
        )
        sums = sums[:, keys.index((name,)), :, :2].reshape(len(expected), -1)
        worst = max(worst, abs(sums - expected.to_numpy()).max())
    return worst


def recounted_vectors(config: Config, log: pd.DataFrame, ads: pd.DataFrame) -> np.ndarray:
    """Embed the ads with statistics counted from the true log, which is in UTC and has users."""
    state, log = state_of(config), log[is_first(log)]
    live, times = state.require_live(), microseconds(log["time"])
    end, start = live.trained_until + 1, 0
    if state.night:
        end = midnight(state.night, "UTC") + DAY
        start = end - config.nightly.window_days * DAY
    log = log.assign(week=log["time"].dt.tz_convert(None).dt.to_period("W"))
    window = log[(start <= times) & (times < end)]
    cells = window.groupby(["page_id", "week", "ad_id"])["click"].agg(["sum", "size"])
    usual = window.groupby("page_id")["click"].mean()
    widening = 1 + live.knowledge.ad_variance * cells["size"].mul(usual, level="page_id")
    weeks = cells.div(widening, axis=0).groupby(["page_id", "week"]).sum()
    pages = weeks.groupby("page_id").transform("sum")
    share = 100 / pages["sum"].clip(lower=1)
    rates = (weeks["sum"] + share * pages["sum"]) / (weeks["size"] + share * pages["size"])
    rates = (rates * pages["size"] / pages["sum"]).fillna(1).mul(usual, level="page_id")
    rates /= [live.knowledge.page_appeal.get(page, 1) for page, _ in rates.index]
    rates = np.exp(np.log(rates.clip(upper=1)).round(2)).rename("expected")
    window = window.join(rates, on=["page_id", "week"])

    def counts_of(rows: pd.DataFrame) -> list[float]:
        clicked = rows[rows["click"] > 0]
        return [
            len(rows),
            len(clicked),
            rows["user_id"].nunique(),
            clicked["user_id"].nunique(),
            rows["expected"].sum(),
        ]

    counts, shown_on = [], []
    for ad in ads["ad_id"]:
        of_ad = window[window["ad_id"] == ad]
        total = counts_of(of_ad)
        is_warm = total[0] >= config.nightly.warm_after
        # A served vector sums over the folds, so all counts may stand in the first.
        counts.append(np.pad(total, (0, len(total) * (FOLDS - 1))) if is_warm else None)
        shown_on.append(sorted(set(of_ad["page_id"])) if is_warm else None)
    embedder = VersionEmbedder(state.warehouse.model(live.version))
    return embedder.embed(
        ads.assign(
            _counts=pd.Series(counts, ads.index, object),
            _shown_on=pd.Series(shown_on, ads.index, object),
        )
    )


def history_error(config: Config, log: pd.DataFrame) -> float:
    """Return how far the exported histories are from the true log's. A wrong ad counts as 1."""
    exported = gace_core.Ranker.load(f"{config.warehouse}/exports")._served
    if exported.histories is None:
        return 0
    users, ads = (hashed(log[name].to_numpy()) for name in ("user_id", "ad_id"))
    past = Past.of(
        users, microseconds(log["time"]), ads, ads, np.ones(len(log)), log["click"].to_numpy()
    )
    asked, space = np.unique(users), exported.models.manifest.require_ctr().features
    length, cutoffs = exported.models.trained.ctr.history, np.full(len(asked), exported.cutoff)
    true = replace(past, ad=past.ad.view(int)).before(asked, cutoffs, length, space.click_rate)
    served = exported.histories.behaviour(asked, exported.cutoff)
    has_other_ads = np.where(served.is_click, served.ads.view(int), -1) != true["history"]
    differences = [served.gaps - true["gaps"], served.activity - true["activity"], has_other_ads]
    return max(float(abs(difference).max()) for difference in differences)


def calibration_error(spark: SparkSession, config: Config) -> float:
    """Return how far the compared days' sums are from those of all scored rows, as a share."""
    state = state_of(config)
    table, base = state.warehouse.table("served_scores"), state.require_live().base_version
    compared = state.served[base].compared.get("click")
    stored = {
        day: to_numpy(
            Block.mapped(state.warehouse.export(f"{base}/{layer.name}/{CELLS_FILE}")).rows["sums"]
        )
        for day, layer in (compared.days.items() if compared else ())
    }
    scores = table.read(spark).where(F.col("model_version") == state.live).drop("day", "time")
    log = with_exposure(read_log(spark, config), state.require_live().knowledge.positions)
    rows = log.where(~is_excess()).join(scores, "identity").toPandas()
    last_day = pd.Timestamp(state.cutoff - 1, unit="us").date()
    rows = rows[rows["day"] > last_day - timedelta(BAND_DAYS)]
    rows, worst = (
        rows.assign(chance=rows["exposure"] * expit(logit(rows["score"]) - rows["shift"])),
        0.0,
    )
    for day, own in rows.groupby("day"):
        real, expected = own.groupby("ad_id")[["click", "chance"]].sum().to_numpy().T
        true = np.array([real, expected]) @ (1 / (1 + AD_VARIANCE * expected))
        sums = stored.pop(day)[:, [REAL, EXPECTED]].sum(axis=0)
        worst = max(worst, (abs(sums - true) / (true + 1)).max())
    return worst + len(stored)


def shifts_of(config: Config) -> list[Change]:
    return gace_core.Ranker.load(f"{config.warehouse}/exports")._served.corrections["click"].served


def own_quality(rows: pd.DataFrame, warm: pd.Series) -> pd.DataFrame:
    """By scikit-learn, from rows with `page_id`, `ad_id`, `click` and the `served` score."""

    def figures(own: pd.DataFrame) -> pd.Series:
        click, score = own["click"], own["served"]
        found = {"rows": len(own), "log_loss": log_loss(click, score, labels=[0, 1])}
        found["auc"] = roc_auc_score(click, score) if click.nunique() > 1 else np.nan
        return pd.Series(found | {"calibration": score.sum() / (click.sum() or np.nan)})

    rows = rows.assign(ads=np.where(rows["ad_id"].isin(warm), "old", "new"))
    return rows.groupby(["page_id", "ads"])[["click", "served"]].apply(figures)


def largest_difference(own: pd.DataFrame, quality: pd.DataFrame, day: date) -> float:
    stored = quality[quality["day"] == day].set_index(["page_id", "ads"])[own.columns]
    return float(own.sub(stored, fill_value=np.inf).abs().max(axis=None))


def alerts(config: Config) -> list[dict[str, str]]:
    return json.loads(status(config, as_json=True))["quality"]["alerts"]


def in_order(variants: pd.DataFrame) -> list[float]:
    """The number of pairs with one test and image and a clear winner, and the share in order."""
    variants = variants.assign(rate=variants["clicks"] / variants["impressions"])
    pairs = variants.merge(variants, on=["seed", "test_id", "image_id"])
    pooled = pairs.eval("(clicks_x + clicks_y) / (impressions_x + impressions_y)")
    error = np.sqrt(pooled * (1 - pooled) * pairs.eval("1 / impressions_x + 1 / impressions_y"))
    is_clear = pairs["rate_x"] - pairs["rate_y"] > 1.96 * error
    clear = pairs[is_clear & (pairs["headline_x"] != pairs["headline_y"])]
    won = (np.sign((clear["score_x"] - clear["score_y"]).round(9)) + 1) / 2
    return [len(clear) // variants["seed"].nunique(), won.mean()]
