"""The clicks that four policies win, where Upworthy's click rates are the truth.

    python -m benchmarks exploring TOTALS.parquet FOLDER validation|test [KEY.PATH=VALUE ...]

A version trains on the first 60% of impressions, with each variant's totals dealt over ten days.
Then every later test gets a budget in ten refreshes. Greedy ranking and gace read that version's
scores; the refreshes are made here, by the model's own code and without Spark.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import gace_core
from benchmarks.grid import show
from benchmarks.wording import CONFIGURATION
from gace_core.commands.export import export
from gace_core.commands.training import train_ctr
from gace_core.model import exploration
from gace_core.model.labels import CLICK
from gace_core.model.live.clock import DAY
from gace_core.model.live.statistics import SIDES, hashed
from gace_core.model.live.sums import Sums
from gace_core.serve.requests import Request
from gace_core.serve.scoring import live_inputs
from gace_core.serve.served_set import ServedSet
from gace_core.serve.visits import Visit

BUDGETS, REFRESHES, RUNS, VISITORS = (500, 2000, 10_000), 10, 3, 200


def daily_rows(totals: pd.DataFrame) -> pd.DataFrame:
    """Real reports are uneven, and so is this."""
    random, shown = np.random.default_rng(0), totals["impressions"].to_numpy()
    shares = random.dirichlet(np.full(REFRESHES, 0.5), len(totals))
    clicks, skips = (
        random.multinomial(own, shares) for own in (totals["clicks"], shown - totals["clicks"])
    )
    rows = totals.iloc[np.arange(len(totals)).repeat(REFRESHES)]
    later = pd.to_timedelta(np.tile(np.arange(REFRESHES), len(totals)), "D")
    return rows.assign(
        time=rows["time"].dt.floor("D") + later,
        impressions=(clicks + skips).ravel(),
        clicks=clicks.ravel(),
    )


@dataclass
class Run:
    """All tests side by side. They share no statistics but the page's, which stay as they were."""

    served: ServedSet
    ads: pd.DataFrame
    random: np.random.Generator

    def __post_init__(self) -> None:
        self.sums, self.cutoff = list[Sums](), self.served.cutoff
        self.clicks, self.shown = np.zeros((2, len(self.ads)))

    def assessed(self) -> tuple[np.ndarray, np.ndarray]:
        request = Request(self.served, self.ads["ad_id"])
        visit, predictor = Visit.of(self.served), self.served.models.predictors[CLICK]
        live, rows = predictor.space.live, request.rows(visit, None)
        assert live
        inputs = live_inputs(self.served, CLICK, rows, np.full(len(self.ads), visit.instant))
        inputs["ad_embedding"] = rows["prior"]
        keys = live.hashes(self._log())
        del keys["page_id"]
        added = live.read({SIDES[0]: self.sums}, keys, *self._times())
        inputs |= {"sums": inputs["sums"] + added["sums"], "times": added["times"]}
        scores = predictor.chances(inputs)
        counts = live.ad_counts(inputs["sums"])
        return scores, exploration.uncertainties(counts, predictor.effect_variance)

    def count(self, shown: np.ndarray) -> None:
        clicks = self.random.binomial(shown, self.ads["rate"])
        self.clicks, self.shown = self.clicks + clicks, self.shown + shown
        rows = self._log(impressions=shown, click=clicks).filter(shown > 0)
        self.cutoff += DAY
        space = self.served.models.space
        assert space
        assert space.live
        self.sums.append(space.live.sums_of(rows, SIDES[0], np.full(len(rows), self.cutoff)))

    def _times(self) -> list[np.ndarray]:
        return [np.full(len(self.ads), self.cutoff)] * 2

    def _log(self, **counts: np.ndarray) -> pa.Table:
        same = {"page_id": "all", "weight": 1.0, "baseline_score": np.nan, "exposure": 1.0}
        rows = self.ads.assign(
            ads__test_id=self.ads["test_id"],
            time=pd.Timestamp(self.cutoff, unit="us").as_unit("us"),
            **same,
            **counts,
        )
        return pa.Table.from_pandas(rows)


def even(run: Run) -> np.ndarray:
    return run.random.random((VISITORS, len(run.ads)))


def flat_thompson(run: Run) -> np.ndarray:
    return run.random.beta(1 + run.clicks, 1 + run.shown - run.clicks, (VISITORS, len(run.ads)))


def greedy(run: Run) -> np.ndarray:
    return np.tile(run.assessed()[0], (VISITORS, 1)) + 1e-9 * even(run)


def gace(run: Run, width: float = exploration.DRAW_WIDTH) -> np.ndarray:
    (scores, uncertainty), visitors = run.assessed(), np.arange(VISITORS).astype(str).astype(object)
    keys = exploration.visit_keys(visitors, "all", run.cutoff, int(run.random.integers(2**30)))
    drawn = exploration.draws(keys, hashed(run.ads["ad_id"].to_numpy()))
    return exploration.sampled(scores, uncertainty * width / exploration.DRAW_WIDTH, drawn)


def clicks_won(run: Run, policy: Callable[[Run], np.ndarray], budget: int) -> float:
    """For each test, as expected from what was shown. A policy gives [visitors, ads] merits."""
    tests = run.ads.groupby("test_id").indices.values()
    for _ in range(REFRESHES):
        merits, shown = policy(run), np.zeros(len(run.ads), int)
        for own in tests:
            wins = np.bincount(merits[:, own].argmax(axis=1), minlength=len(own))
            shown[own] = run.random.multinomial(budget // REFRESHES, wins / VISITORS)
        run.count(shown)
    return float(run.shown @ run.ads["rate"] / len(tests))


def main() -> None:
    totals, folder, part = pd.read_parquet(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    shares = totals.groupby("time")["impressions"].sum().cumsum() / totals["impressions"].sum()
    reached = totals["time"].map(shares.shift(fill_value=0))
    if not (exports := folder / "warehouse/exports").exists():
        folder.mkdir(parents=True, exist_ok=True)
        daily_rows(totals[reached < 0.6]).to_parquet(folder / "totals.parquet")
        totals.to_parquet(folder / "ads.parquet")
        (folder / "gace.yaml").write_text(CONFIGURATION)
        own = ["refresh.every=1d", f"ads.path={folder.resolve() / 'ads.parquet'}", *sys.argv[4:]]
        spark, config = gace_core.start_spark(), gace_core.load_config(folder / "gace.yaml", own)
        train_ctr(spark, config)
        export(spark, config)
    served = gace_core.Ranker.load(exports)._served
    ads = totals[reached >= 0.7 if part == "test" else reached.between(0.6, 0.7, "left")]
    ads = ads.assign(rate=ads["clicks"] / ads["impressions"]).reset_index(drop=True)
    policies: dict[str, Callable[[Run], np.ndarray]] = {
        "Even split": even,
        "Greedy": greedy,
        "Thompson, flat prior": flat_thompson,
        "gace": gace,
    }
    if part != "test":
        policies |= {f"gace at width {own}": partial(gace, width=own) for own in (0.2, 0.5, 1)}
    lines = []
    for name, policy in policies.items():
        runs = (
            [
                clicks_won(Run(served, ads, np.random.default_rng(seed)), policy, budget)
                for seed in range(RUNS)
            ]
            for budget in BUDGETS
        )
        lines.append(
            [name, *(f"{np.mean(own):.2f} ± {np.std(own, ddof=1) / RUNS**0.5:.2f}" for own in runs)]
        )
    print(f"{ads['test_id'].nunique():,} tests")
    show(["Clicks a test", *map(str, BUDGETS)], lines)


if __name__ == "__main__":
    main()
