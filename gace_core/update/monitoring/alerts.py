"""Says what an operator must hear of, and reads the trend of `quality`. It needs no Spark."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from gace_core.model.labels import CLICK, Label
from gace_core.model.live.changes import recent_days
from gace_core.model.live.clock import DAY
from gace_core.model.live.corrections import Change
from gace_core.model.live.outages import JUMP, STRANGERS
from gace_core.model.live.slices import OF_PAGES
from gace_core.model.live.statistics import AD
from gace_core.storage.delta_files import as_frame, read_batches
from gace_core.warehouse.outages import advice_on, in_words, standing, stored_outages
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse, schema_of

SHOWN = timedelta(28)
# In standard errors.
BEYOND_CHANCE = 3
LEAST_DECAY, FEWEST_DAYS = 0.02, 3
HEADINGS = dict.fromkeys([STRANGERS, JUMP], "This looks like a farm")
# These are the values of `ads` in the tables of quality.
ADS_IN_WORDS = {"new": "cold ads", "old": "warm ads"}
RETRAIN = "`gace train-ctr` and `gace promote`"
WARM_START = "`gace train-ctr --warm-start` and `gace promote` each day"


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


def current_alerts(state: State, cells: pd.DataFrame, zone: str) -> list[Alert]:
    """`cells` are those of `recent_quality`."""
    return [*outage_alerts(state, zone), *miss_alerts(state), *decay_alerts(cells)]


def outage_alerts(state: State, zone: str) -> list[Alert]:
    """Return an alert for each standing outage of the last day that counts, or of a later time."""
    return [
        Alert(
            "outage",
            outage.page_id or "",
            f"{HEADINGS.get(outage.cause, 'The tracking looks broken')}: {in_words(outage, zone)}.",
            advice_on(outage),
        )
        for outage in standing(stored_outages(state.warehouse))
        if outage.end > state.cutoff - DAY or outage.is_ongoing
    ]


def miss_alerts(state: State) -> list[Alert]:
    """Return an alert for each slice whose served scores have lately been far off."""
    by_slice = {
        (label, str(change)): _miss_alert(label, change)
        for label, compared in state.served_by_live().compared.items()
        for change in compared.corrections.changes
        if change.miss
    }
    return list(by_slice.values())


def _miss_alert(label: Label, change: Change) -> Alert:
    miss = change.miss
    assert miss
    ratio = f", which is {miss.predicted / miss.real:.2f} times as many" if miss.real else ""
    verb = "has" if change.column == AD else "have"
    late = "" if label == CLICK else f"If they now come later, run {WARM_START}. "
    return Alert(
        "calibration" if label == CLICK else "conversions",
        change.value if change.column in OF_PAGES else "",
        f"From {miss.since} on, {change} {verb} had {miss.real:,.0f} {label}s, and "
        f"{miss.predicted:,.0f} were predicted{ratio}.",
        f"Check the tracking of those {label}s. {late}If the change is real, a model with live "
        f"statistics follows it. If this alert lasts, or the model is frozen, run {RETRAIN}.",
    )


def decay_alerts(cells: pd.DataFrame) -> list[Alert]:
    """Return the alerts of the newest day, with at most one for each page."""
    if cells.empty:
        return []
    rows = cells.groupby("day")["rows"].sum()
    is_recent = cells["day"] >= rows.index[-recent_days(rows.to_numpy())]
    by_page = cells.assign(is_recent=is_recent).groupby("page_id")
    return [alert for page, of_page in by_page if (alert := next(_decays(page, of_page), None))]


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
                    f"On page {page!r}, the AUC on {ADS_IN_WORDS[ads]} has fallen from "
                    f"{usual:.3f} to {auc:.3f}, from {now['day'].min()} on.",
                    f"If it began with a new version, run `gace rollback`. Otherwise check that "
                    f"the log's columns still mean the same, and run {RETRAIN}.",
                )
