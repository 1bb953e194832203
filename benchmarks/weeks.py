"""The advice's forecasts on two real accounts, week by week, beside raw rates.

    python -m benchmarks weeks DATA_FOLDER

DATA_FOLDER has `adwords/totals.parquet` and `conversions/display-daily.parquet`. Each forecast
knows the 28 days before its week. Its error is the Poisson deviance of the week's results, given
what was spent. A raw rate gets half a result at the account's rate, so that it is never zero.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
from scipy.special import kl_div

from benchmarks.grid import show
from gace_core.advice.forecast import Evidence
from gace_core.advice.record import WIDENINGS, Record, ranges_hold, replayed
from gace_core.model.embedders.effects import USUAL_VARIANCE

WEEK = pd.Timedelta(days=7)
DISPLAY = {
    "campaign_number": "group",
    "placement": "page_id",
    "displays": "impressions",
    "post_click_conversions": "conversions",
}


def accounts(data: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    keywords = pd.read_parquet(data / "adwords/totals.parquet")
    yield (
        "AdWords, clicks",
        keywords.assign(day=pd.to_datetime(keywords["time"]), group="", page_id=""),
    )
    rows = pd.read_parquet(data / "conversions/display-daily.parquet").drop_duplicates()
    rows = rows.rename(columns=DISPLAY).fillna({"page_id": ""})
    rows = rows.assign(
        day=pd.to_datetime(rows["month"] + " " + rows["day"].astype(str) + " 2020"),
        ad_id=rows["group"] + rows["banner"],
    )
    yield "Display, clicks", rows.drop(columns="conversions")
    yield "Display, conversions", rows


def evidence_of(rows: pd.DataFrame) -> Evidence:
    """The report's conversions are taken as final on their own day."""
    rows = rows.assign(ad=pd.factorize(rows["ad_id"])[0])
    counts = rows.columns.intersection(["impressions", "clicks", "cost", "conversions"])
    cells = rows.groupby(["ad", "page_id", "day"], as_index=False)[counts].sum()
    for suffix in ("", "_1", "_2", "_3", "_4") if "conversions" in cells else ():
        cells[f"conversions{suffix}"] = cells["conversions"]
        cells[f"judged_clicks{suffix}"] = cells["clicks"].clip(lower=cells["conversions"] > 0)
    ads = rows.groupby("ad")[["group"]].first()
    ads = ads.assign(prior=0.0, conversion_prior=0.0, is_draft=False, is_strange=False)
    return Evidence(ads, cells, USUAL_VARIANCE, USUAL_VARIANCE)


def until(evidence: Evidence, end: pd.Timestamp) -> Evidence:
    cells = evidence.cells
    return replace(evidence, cells=cells[cells["day"].between(end - 8 * WEEK, end, "left")])


def week_before(evidence: Evidence, end: pd.Timestamp) -> pd.DataFrame:
    ads, known = replayed(until(evidence, end), 1), until(evidence, end - WEEK).cells
    goal, budget = ads["goal"].iloc[0], ads["budget"].iloc[0]
    # As the raw rates do, this forecast takes no notice of how much the week will spend.
    rates = {"gace": ads["merit"]}
    for name, weeks in (("week", 1), ("month", 4)):
        sums = known[known["day"] >= end - (1 + weeks) * WEEK].groupby("ad")[[goal, budget]].sum()
        usual = sums[goal].sum() / sums[budget].sum()
        sums = sums.reindex(ads.index, fill_value=0)
        rates[name] = (sums[goal] + 0.5) / (sums[budget] + 0.5 / usual)
    errors = {name: 2 * kl_div(ads["real"], own * ads["spent"]) for name, own in rates.items()}
    holds = ranges_hold(ads)
    widening = Record.of(until(evidence, end - WEEK)).widening
    return ads[["promised", "borne_out"]].assign(held=holds[:, widening == WIDENINGS], **errors)


def main() -> None:
    lines = []
    for name, rows in accounts(Path(sys.argv[1])):
        evidence = evidence_of(rows)
        ends = pd.date_range(rows["day"].min() + 5 * WEEK, rows["day"].max(), freq=WEEK)
        ads = pd.concat(week_before(evidence, end) for end in ends)
        figures = ads[["held", "gace", "week", "month"]].mean()
        lines.append(
            [name, len(ends), len(ads), *figures, ads["borne_out"].sum() / ads["promised"].sum()]
        )
    errors = ["Error of gace", "Of last week's rate", "Of 28 days'"]
    show(["Account", "Weeks", "Forecasts", "Ranges hold", *errors, "Gain over promise"], lines)


if __name__ == "__main__":
    main()
