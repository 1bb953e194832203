"""Guesses what columns hold from their values alone, for files in another language."""

from collections.abc import Iterable
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.commands.init.samples import Sample
from gace_core.commands.init.shapes import MOST, share_matching, share_read
from gace_core.config.inputs import AdsInput
from gace_core.readers import date_orders, times, values

MARK = rf"(?:-|%|[\s\pZ]|{values.CURRENCY})*"
# Of an ad's impressions, more than this share are seldom clicks, but may be its reach.
HIGHEST_CLICK_RATE = 0.3
# A column with so many times fewer than the clicks is no rival for them, but their conversions.
CLEARLY_FEWER = 4


def read_times(cells: pa.Array) -> values.Parsed:
    return times.parse_times(cells, AdsInput(path=""), "UTC")


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """Return the comma if the numbers need it. A point before three digits may group them."""
    filled = [cells.drop_null() for cells in columns]
    has_commas = any(
        share_matching(cells, rf"^{MARK}[\d.]+,\d\d?{MARK}$") > 0.3 for cells in filled
    )
    has_points = any(
        share_matching(cells, rf"^{MARK}\d+\.(\d\d?|\d{{4,}}){MARK}$") for cells in filled
    )
    return "," if has_commas and not has_points else None


def time_columns(sample: Sample, taken: Iterable[str]) -> list[str]:
    """Return those that hold times, the most varied first. Written dates go before numbers."""
    dated = [
        name
        for name in sample.columns
        if name not in taken and not name.startswith("_") and holds_times(sample.columns[name])
    ]
    written = [name for name in dated if share_matching(sample.columns[name], r"^\d+$") < MOST]
    return sorted(written or dated, key=lambda name: -len(sample.columns[name].unique()))


def holds_times(cells: pa.Array) -> bool:
    is_numbered = share_matching(cells, date_orders.PARTS) > MOST
    return is_numbered or share_read(read_times(cells[:2000])) > MOST


def label_columns(sample: Sample, taken: Iterable[str]) -> list[str]:
    free = (name for name in sample.columns if name not in taken)
    return [name for name in free if share_read(values.parse_clicks(sample.columns[name])) > MOST]


def ad_of_report(sample: Sample, time: str) -> str | None:
    """Return the column whose values best tell the rows of one time apart, and come again."""
    distinct = {name: len(cells.unique().drop_null()) for name, cells in sample.columns.items()}
    names = [
        name
        for name, cells in sample.columns.items()
        if name != time
        and 1 < distinct[name] <= len(sample) / 2
        and cells.null_count < len(sample) * (1 - MOST)
        and not holds_times(cells)
        and share_matching(cells, rf"^{MARK}(\d{{1,3}}|[\d.,' ]*\d[.,]\d+){MARK}$") < 1 - MOST
    ]

    def misfit(name: str) -> tuple[int, bool]:
        return sample.repeats([name, time]), share_matching(sample.columns[name], r"^\d+$") < MOST

    return min(names, key=misfit, default=None)


def totals_of_report(sample: Sample, ad: str, decimal: str | None) -> tuple[str, list[str]] | None:
    """Return the column of impressions, and those that may be the clicks, the likeliest first."""
    rows = sample.frame(sample.columns)
    counts = {}
    for name, cells in sample.columns.items():
        parsed = values.parse_counts(cells, decimal or _grouping_mark(cells)).values
        is_whole = parsed.null_count == cells.null_count and not share_matching(
            cells, r"[.,]\d\d?$"
        )
        if (
            name != ad
            and is_whole
            and rows.groupby(ad)[name].nunique().max() > 1
            and not holds_times(cells)
        ):
            counts[name] = parsed.fill_null(0).to_numpy().astype(float)
    largest_first = sorted(counts, key=lambda name: -counts[name].sum())
    pairs = [
        (shown, clicked)
        for shown, clicked in permutations(largest_first, 2)
        if (counts[clicked] <= counts[shown]).mean() > MOST
        and 0 < counts[clicked].sum() < HIGHEST_CLICK_RATE * counts[shown].sum()
        and counts[clicked].max() > 1
    ]
    rates = [
        _percentages(cells)
        for cells in sample.columns.values()
        if share_matching(cells, "%") > MOST
    ]
    for shown, clicked in pairs:
        rate = 100 * counts[clicked] / counts[shown].clip(min=1)
        if any((abs(rate - given) < 0.06).mean() > MOST for given in rates):
            return shown, [clicked]
    if not pairs:
        return None
    shown, likeliest = pairs[0]
    least = counts[likeliest].sum() / CLEARLY_FEWER
    return shown, [
        clicked for of, clicked in pairs if of == shown and counts[clicked].sum() > least
    ]


def _grouping_mark(cells: pa.Array) -> str:
    """Return the decimal mark under which these could be whole numbers."""
    return "," if share_matching(cells, r"\.\d{3}$") else "."


def _percentages(cells: pa.Array) -> np.ndarray:
    text = pd.Series(cells.to_pylist()).fillna("0").str.replace(",", ".")
    return pd.to_numeric(text.str.replace(r"[^\d.]", "", regex=True), "coerce").to_numpy()


def shared_ids(log: Sample, names: Iterable[str], catalogue: Sample) -> tuple[str, str] | None:
    """Return one of these columns of the log, and the catalogue's that has most of its values."""

    def shared(pair: tuple[str, str]) -> int:
        used, listed = log.columns[pair[0]].unique().drop_null(), catalogue.columns[pair[1]]
        count = pc.is_in(used, listed).true_count
        return count if count > max(1, len(used) / 2) else 0

    pairs = [(name, other) for name in names for other in catalogue.columns]
    best = max(pairs, key=shared, default=None)
    return best if best and shared(best) else None
