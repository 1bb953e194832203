"""Reads `quality` for its trend, and for what an operator must hear of. It needs no Spark."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from gace_core.model.live.calibration import MOST_MISCALIBRATION, recent_days
from gace_core.model.live.clock import DAY
from gace_core.storage.delta_files import as_frame, read_batches
from gace_core.warehouse.outages import advice_on, in_words, standing, stored_outages
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse, schema_of

SHOWN = timedelta(28)
# In standard errors.
BEYOND_CHANCE = 3
LEAST_DECAY, FEWEST_DAYS = 0.02, 3
MOST_CONVERSION_MISS = 0.25
RETRAIN = "`gace train-ctr` and `gace promote`"


class Alert(NamedTuple):
    kind: str
    page_id: str
    text: str
    advice: str


def recent_quality(warehouse: Warehouse, name: str = "quality") -> pd.DataFrame:
    table, columns = warehouse.table(name), list(schema_of(name).columns)
    batches = list(read_batches(table.path, columns)) if table.exists() else []
    if not batches:
        return pd.DataFrame(columns=columns)
    cells = as_frame(batches).reindex(columns=columns)
    return cells[cells["day"] > cells["day"].max() - SHOWN].sort_values(["day", "page_id", "ads"])


def trend(cells: pd.DataFrame, *by: str) -> pd.DataFrame:
    """Sum up each day. `auc` is a mean over pages and ages, so their mix cannot flatter it."""
    rows = cells["rows"]
    sums = cells.assign(
        auc=cells["auc"] * rows,
        ranked=rows * cells["auc"].notna(),
        log_loss=cells["log_loss"] * rows,
    )
    sums = sums.groupby([*by, "day"])[
        ["rows", "ranked", "auc", "log_loss", "clicks", "predicted"]
    ].sum(min_count=1)
    figures = {
        "auc": sums["auc"] / sums["ranked"],
        "log_loss": sums["log_loss"] / sums["rows"],
        "calibration": sums["predicted"] / sums["clicks"].where(sums["clicks"] > 0),
    }
    return sums[["rows"]].assign(**figures).reset_index()


def outage_alerts(state: State, zone: str) -> list[Alert]:
    """Return an alert for each standing outage of the last day that counts, or of a later time."""
    return [
        Alert(
            "outage",
            outage.page_id or "",
            f"The tracking looks broken: {in_words(outage, zone)}.",
            advice_on(outage),
        )
        for outage in standing(stored_outages(state.warehouse))
        if outage.end > state.cutoff - DAY
    ]


def conversion_alerts(warehouse: Warehouse) -> list[Alert]:
    """Conversions are few, so those of the last week's clicks are judged together."""
    cells, alerts = recent_quality(warehouse, "conversion_quality"), []
    if cells.empty:
        return []
    cells = cells[cells["day"] > cells["day"].max() - timedelta(7)]
    for page, of_page in cells.groupby("page_id"):
        came, predicted = of_page["conversions"].sum(), of_page["predicted"].sum()
        error = np.sqrt(max(came, predicted) + 1)
        if abs(predicted - came) > max(MOST_CONVERSION_MISS * came, BEYOND_CHANCE * error):
            text = (
                f"On page {page!r}, the clicks from {of_page['day'].min()} on have had "
                f"{came:,.0f} conversions, and {predicted:,.0f} were predicted by now."
            )
            advice = f"Check the conversions' tracking. If the change is real, run {RETRAIN}."
            alerts.append(Alert("conversions", page, text, advice))
    return alerts


def alerts_in(cells: pd.DataFrame) -> list[Alert]:
    """Return the alerts of the newest day, with at most one of a kind for each page."""
    alerts: list[Alert] = []
    if len(cells):
        rows = cells.groupby("day")["rows"].sum()
        is_recent = cells["day"] >= rows.index[-recent_days(rows.to_numpy())]
        for page, page_cells in cells.assign(is_recent=is_recent).groupby("page_id"):
            checks = (
                _miscalibrations(page, page_cells[page_cells["is_recent"]]),
                _decays(page, page_cells),
            )
            alerts += filter(None, (next(check, None) for check in checks))
    return alerts


def _miscalibrations(page: str, cells: pd.DataFrame) -> Iterator[Alert]:
    cells = cells.dropna(subset="predicted")
    for ads, of_age in [("all", cells), *cells.groupby("ads")]:
        clicks, predicted = of_age["clicks"].sum(), of_age["predicted"].sum()
        error = np.hypot.reduce(of_age["click_error"].to_numpy(float), initial=1)
        if abs(predicted - clicks) > max(MOST_MISCALIBRATION * clicks, BEYOND_CHANCE * error):
            ratio = f", which is {predicted / clicks:.2f} times as many" if clicks else ""
            yield Alert(
                "calibration",
                page,
                f"On page {page!r}, {ads} ads had {clicks:,.0f} clicks "
                f"from {of_age['day'].min()} on, "
                f"and {predicted:,.0f} were predicted{ratio}.",
                "Check the page's layout and click tracking. A model with live statistics corrects "
                f"itself from now on. If this lasts, or the model is frozen, run {RETRAIN}.",
            )


def _decays(page: str, cells: pd.DataFrame) -> Iterator[Alert]:
    for ads, of_age in cells.dropna(subset="auc").groupby("ads"):
        now, before = of_age[of_age["is_recent"]], of_age[~of_age["is_recent"]]
        if len(now) and len(before) >= FEWEST_DAYS:
            auc, usual = (np.average(part["auc"], weights=part["rows"]) for part in (now, before))
            # An AUC's variance is about 1/12 over the clicks, and the same over the other rows.
            clicks = (now["clicks"].sum() / now["click_error"].pow(2).sum() ** 0.5) ** 2
            days = before["auc"].std() * np.sqrt(1 + 1 / len(before))
            error = max(days, np.sqrt((1 / clicks + 1 / now["rows"].sum()) / 12))
            if usual - auc > max(LEAST_DECAY, BEYOND_CHANCE * error):
                yield Alert(
                    "decay",
                    page,
                    f"On page {page!r}, the AUC on {ads} ads has fallen from {usual:.3f} to "
                    f"{auc:.3f}, from {now['day'].min()} on.",
                    f"If it began with a new version, run `gace rollback`. Otherwise check that "
                    f"the log's columns still mean the same, and run {RETRAIN}.",
                )
