"""How honest the advice's ranges and chances are, on the Upworthy Research Archive's later tests.

    python -m benchmarks advice TOTALS.parquet FOLDER validation|test

The first run trains on the first 60% of the impressions. The next 10% are the validation part.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gace_core
from benchmarks.grid import show
from gace_core.advice.forecast import Evidence, Forecast
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.model.embedders.effects import effect_variance
from gace_core.serve.encoded_blocks import keys_of
from gace_core.spark.embedded import start_embedded

CONFIGURATION = """\
warehouse: warehouse
impressions:
  path: reports
  columns: {user_id: null, page_id: null, count: impressions, click: clicks}
ads: {columns: {group: test_id}, text: [headline]}
vgae: {epochs: 2}
ctr: {epochs: 1}
"""
WINDOW, TIMED_DRAFTS = pd.Timedelta(days=28), 100
RANDOM = np.random.default_rng(0)


def prepared(totals: pd.DataFrame, folder: Path) -> tuple[pd.DataFrame, float]:
    """Train once, and return all variants with their priors. Also time the command."""
    totals = totals.sort_values("time", ignore_index=True)
    share = totals["impressions"].cumsum() / totals["impressions"].sum()
    share = share.groupby(totals["test_id"]).transform("max")
    totals["part"] = np.select([share <= 0.6, share <= 0.7], ["training", "validation"], "test")
    if not (stored := folder / "priors.parquet").exists():
        (folder / "reports").mkdir(parents=True, exist_ok=True)
        (folder / "gace.yaml").write_text(CONFIGURATION)
        earlier, later = (own for _, own in totals.groupby(totals["part"] != "training"))
        earlier.to_parquet(folder / "reports/first.parquet")
        spark, config = start_embedded(), gace_core.load_config(folder / "gace.yaml")
        train_ctr(spark, config)
        day = earlier["time"].max().ceil("D") + pd.Timedelta(days=1)
        later.assign(time=day).to_parquet(folder / "reports/later.parquet")
        refresh(spark, config, accept=True)
        spark.stop()
        ads = gace_core.Ranker.load(folder / "warehouse/exports")._served.ads
        ids = ads.content["ad_id"].unique()
        priors = ads.inputs_at(ads.find(keys_of(ids)))["prior"][:, 0]
        pd.DataFrame({"ad_id": ids, "prior": priors}).to_parquet(stored)
    version = min((folder / "warehouse/models").iterdir())
    totals = totals.merge(pd.read_parquet(stored)).rename(columns={"test_id": "group"})
    return totals.assign(day=totals["time"].dt.floor("D")), effect_variance(str(version))


def time_command(ads: pd.DataFrame, folder: Path) -> None:
    drafts = ads.tail(TIMED_DRAFTS).rename(columns={"group": "test_id"})
    drafts[["headline", "test_id"]].to_csv(folder / "drafts.csv", index=False)
    command = ["advise", str(folder / "gace.yaml"), "--drafts", str(folder / "drafts.csv")]
    started = time.monotonic()
    subprocess.run([str(Path(sys.executable).with_name("gace")), *command], check=True)
    print(f"With {TIMED_DRAFTS} drafts, advise took {time.monotonic() - started:.1f} s.")


def forecasts(ads: pd.DataFrame, part: str, variance: float, seen: int) -> pd.DataFrame:
    """Forecast each week's tests from the window before, and from `seen` impressions of each ad.

    The true rates are unknown, so each forecast is of the other impressions, with their noise.
    """
    ads = ads[ads.groupby("group")["impressions"].transform("min") >= seen + 500].copy()
    ads["early"] = RANDOM.hypergeometric(ads["clicks"], ads["impressions"] - ads["clicks"], seen)
    found, start = [], ads.groupby("group")["day"].transform("min")
    later = ads[ads["part"] == part]
    for _, week in later.groupby(start[later.index].dt.strftime("%G-%V")):
        first = week["day"].min()
        past = ads[ads["day"].between(first - WINDOW, first, "left")]
        past = past[~past["group"].isin(week["group"])]
        # The week's tests are taken to run on its first day.
        early = week.assign(impressions=seen, clicks=week["early"], day=first)
        both = pd.concat([past.assign(is_draft=False), early.assign(is_draft=not seen)])
        cells = both[["day", "impressions", "clicks"]].assign(ad=both.index, page_id="")
        described = both[["group", "prior", "is_draft"]].assign(is_strange=False)
        evidence = Evidence(described, cells[cells["impressions"] > 0], variance, variance)
        forecast = Forecast(evidence)
        rates = forecast.click_rates.take(forecast.ads.index.get_indexer(week.index))
        rest = (week["impressions"] - seen).to_numpy()[:, None]
        shape = rates.draws.shape
        drawn = (
            RANDOM.binomial(rest, np.exp(rates.draws).clip(max=1)) + RANDOM.random(shape)
        ) / rest
        real = (week["clicks"] - week["early"] + RANDOM.random(len(week))) / rest[:, 0]
        best = pd.DataFrame(drawn).groupby(week["group"].to_numpy()).transform("max")
        rank = (drawn < real.to_numpy()[:, None]).mean(axis=1)
        figures = {
            "chance": (drawn == best.to_numpy()).mean(axis=1),
            "won": real == real.groupby(week["group"]).transform("max"),
            "held": (rank > 0.05) & (rank < 0.95),
        }
        found.append(pd.DataFrame(figures)[week.groupby("group")["day"].transform("size") > 1])
    return pd.concat(found)


def show_honesty(ads: pd.DataFrame, part: str, variance: float) -> None:
    for name, seen in [("Drafts", 0), ("After 1,000 impressions", 1000)]:
        found = forecasts(ads, part, variance, seen)
        print(f"\n{name}: {len(found):,} ads, and the ranges hold {found['held'].mean():.1%}.")
        for tenth in (pd.qcut(found["chance"], 10, False), (10 * found["chance"]).astype(int)):
            rows = found.groupby(tenth).agg(n=("won", "size"), chance=("chance", "mean"))
            rows["won"] = found.groupby(tenth)["won"].mean()
            show(["Ads", "Chance", "Won"], rows.to_numpy().tolist())


def main() -> None:
    folder, part = Path(sys.argv[2]).resolve(), sys.argv[3]
    ads, variance = prepared(pd.read_parquet(sys.argv[1]), folder)
    show_honesty(ads, part, variance)
    time_command(ads, folder)


if __name__ == "__main__":
    main()
