"""Writes the advice as a page and as two tables. Users' text stays text in all of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gace_core import storage
from gace_core.advice import wording
from gace_core.advice.record import Record
from gace_core.config.inputs import header_key
from gace_core.drawing import templates_in
from gace_core.model.embedders.explanation import Explanation

PAGE_FILE = "advice.html"
ADS_FILE = "ads.csv"
DRAFTS_FILE = "drafts.csv"
AD_COLUMNS = [
    "group",
    "ad_id",
    "text",
    "advice",
    "reason",
    "chance_best",
    "impressions",
    "clicks",
    "click_rate",
    "click_rate_low",
    "click_rate_high",
    "cost",
    "conversions",
    "conversions_to_come",
    "cost_per_conversion",
    "cost_per_conversion_low",
    "cost_per_conversion_high",
    "goal",
    "weekly_gain",
    "weekly_gain_low",
    "weekly_gain_high",
    "budget",
    "weekly_budget",
    "advised_budget",
    "value",
    "is_wearing_out",
]
RENAMED = {
    "score": "click_rate",
    "low": "click_rate_low",
    "high": "click_rate_high",
    "cost_low": "cost_per_conversion_low",
    "cost_high": "cost_per_conversion_high",
    "gain": "weekly_gain",
    "gain_low": "weekly_gain_low",
    "gain_high": "weekly_gain_high",
}
DRAFT_COLUMNS = ["score", "low", "high", "chance_best", "advice"]
MOST_SHOWN_GROUPS = 100
MOST_SHOWN_ADS = 50
MOST_ACTIONS = 5
CHART_WIDTH = 84
CHART_HEIGHT = 28
CHART_MARGIN = 3
# A spreadsheet runs a cell that begins so. Some also split a cell at these separators.
FORMULA_START = r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])"


@dataclass(frozen=True)
class Advice:
    running: pd.DataFrame
    drafts: pd.DataFrame
    draft_cells: pd.DataFrame
    """The drafts as their file has them, in the same order."""
    why: Mapping[int, Explanation]
    """By the index of `drafts`."""
    days: tuple[pd.Timestamp, pd.Timestamp]
    wording_verdict: str
    uses_content: bool
    has_groups: bool
    gains: pd.DataFrame
    record: Record
    warnings: Sequence[str]
    delay_note: str

    @property
    def headline(self) -> str:
        return wording.headline(self.running, self.gains)

    def write(self, folder: str) -> None:
        running = self.running.sort_values(["group", "merit"], ascending=[True, False])
        ads = running.rename(columns=RENAMED).reindex(columns=AD_COLUMNS)
        _write_table(f"{folder}/{ADS_FILE}", ads.dropna(axis="columns", how="all"))
        # A file of this kind may come back as drafts, with the figures of its last advice.
        given_columns = [name for name in self.draft_cells if header_key(name) not in DRAFT_COLUMNS]
        figures = self.drafts[DRAFT_COLUMNS].reset_index(drop=True)
        _write_table(f"{folder}/{DRAFTS_FILE}", self.draft_cells[given_columns].join(figures))
        storage.write_bytes(f"{folder}/{PAGE_FILE}", self._page(running).encode())

    def _page(self, running: pd.DataFrame) -> str:
        running = running.assign(name=_names(running))
        # Gains in different goals can only be compared as shares.
        running["share"] = running["gain"] / running["goal"].map(self.gains["today"])
        sizes = running.groupby("group")[["share", "impressions"]].sum()
        largest = sizes.sort_values(["share", "impressions"], ascending=False)[:MOST_SHOWN_GROUPS]
        by_group = running.groupby("group")
        drafts = self.drafts.sort_values(["is_strange", "score"], ascending=[True, False])
        return (
            templates_in(__package__)
            .get_template("advice.html.j2")
            .render(
                advice=self,
                groups={name: _shown(by_group.get_group(name)) for name in largest.index},
                most_actions=MOST_ACTIONS,
                chart_width=CHART_WIDTH,
                chart_height=CHART_HEIGHT,
                changed_groups=int((sizes["share"] > 0).sum()),
                hidden_groups=len(sizes) - len(largest),
                drafts={
                    name: of_group.to_dict("index") for name, of_group in drafts.groupby("group")
                },
                rivals=by_group.size(),
                words=wording,
                change=math.expm1,
            )
        )


def _names(ads: pd.DataFrame) -> pd.Series:
    """Return each ad's text, with its id only where the text does not tell it from the others."""
    is_unclear = ads.duplicated(["group", "text"], keep=False)
    names = ads["text"].mask(is_unclear, ads["text"] + " (" + ads["ad_id"] + ")")
    return names.mask(ads["text"] == "", ads["ad_id"])


def _shown(ads: pd.DataFrame) -> list[wording.Ad]:
    """Return a group's ads with the largest changes, in their order, each with its chart."""
    moved = (ads["advised_budget"] - ads["weekly_budget"]).abs()
    ads = ads.assign(moved=moved)
    ads = ads[ads.index.isin(ads.nlargest(MOST_SHOWN_ADS, ["moved", "weekly_budget"]).index)]
    rates = np.stack(list(ads["past_rates"]))
    heights = rates / max(np.nanmax(rates, initial=0), 1e-9)
    across = np.linspace(CHART_MARGIN, CHART_WIDTH - CHART_MARGIN, rates.shape[1])
    down = CHART_HEIGHT - CHART_MARGIN - heights * (CHART_HEIGHT - 2 * CHART_MARGIN)
    points = [
        [f"{x:.0f},{y:.1f}" for x, y in zip(across, of_ad, strict=True) if np.isfinite(y)]
        for of_ad in down
    ]
    return ads.assign(points=points).to_dict("records")


def _write_table(path: str, table: pd.DataFrame) -> None:
    """The mark at its start tells a spreadsheet that the file is UTF-8."""
    safe = table.copy()
    for name in table.select_dtypes(exclude="number"):
        safe[name] = _as_text(table[name].astype("string"))
    safe.columns = list(_as_text(pd.Series(table.columns, dtype="string")))
    storage.write_bytes(path, safe.round(6).to_csv(index=False).encode("utf-8-sig"))


def _as_text(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace(FORMULA_START, r"\1'", regex=True)
