"""Tells the lines that a platform adds to a report's rows: its sums and its footer."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.readers import values
from gace_core.readers.batches import RawBatch

SUM_WORD = (
    r"(?i)^((grand |sub)?totals?|totale|totaal|totalt|sum|summe|gesamt|suma|łącznie|toplam|итого"
    r"|合计|总计|合計|總計|총계)"
)
TOTAL = f"{SUM_WORD}:?$"
# As in Google's `Total: Account` and `Total: All but removed ads`.
SUM_LABEL = rf"{SUM_WORD}(\pZ?[:：][\pL\pZ'-]{{0,60}})?$"
PROSE = r"\pL.* .*\pL|©"


def is_footer(batch: RawBatch, is_unusable: np.ndarray) -> np.ndarray:
    """Tell the closing lines that have nothing but words in their first field."""
    if not (batch.sheet and is_unusable[-1:].any()):
        return np.zeros(len(is_unusable), bool)
    is_note = is_unusable & values.matching(batch.sheet[0], PROSE)
    for cells in batch.sheet[1:]:
        is_note &= ~values.matching(cells, r"\S")
    return np.logical_and.accumulate(is_note[::-1])[::-1]


def is_sum(batch: RawBatch, rows: dict[str, pa.Array], ignored: Collection[pa.Array]) -> np.ndarray:
    """Tell the rows that add up others. They may fill the `ignored` columns, such as a day."""
    ads, has_no_time = rows["ad_id"], values.mask(rows["time"].is_null())
    has_no_ad, is_named_total = values.mask(ads.is_null()), values.matching(ads, SUM_LABEL)
    adds_up = has_no_time & (has_no_ad | values.matching(ads, SUM_WORD))
    is_ordinary = ~(adds_up | has_no_ad | is_named_total)
    if (is_ordinary | adds_up).all():
        return adds_up
    sheet = [
        values.as_text(cells)
        for cells in batch.sheet or batch.columns.values()
        if pa.types.is_string(cells.type)
    ]
    has_label = np.any([values.matching(cells, SUM_LABEL) for cells in sheet], axis=0)
    adds_up |= has_no_ad & (has_label | _covers_others(rows, is_ordinary))
    # An ad may be called `Total: comfort`, but then has its campaign and all else that ads have.
    passed_over = [ads, *map(values.as_text, ignored)]
    descriptions = [
        values.mask(cells.is_valid())
        for cells in sheet
        if values.matching(cells, r"\p{Ll}")[is_ordinary].all()
        and not any(map(cells.equals, passed_over))
    ]
    is_described = np.all(descriptions, axis=0) & bool(descriptions) & is_ordinary.any()
    return adds_up | (is_named_total & (~is_described | values.matching(ads, TOTAL)))


def _covers_others(rows: dict[str, pa.Array], is_ordinary: np.ndarray) -> np.ndarray:
    """Tell the rows with at least the impressions of all ads at their time, or of all there are."""
    if "count" not in rows:
        return np.ones(len(is_ordinary), bool)
    counts = rows["count"].fill_null(0).to_numpy().astype(np.int64)
    of_ads = pd.Series(counts * is_ordinary)
    instants = rows["time"].cast(pa.int64()).fill_null(0).to_numpy()
    at_the_time = of_ads.groupby(instants).transform("sum").to_numpy()
    others = np.where(at_the_time > 0, at_the_time, of_ads.sum())
    return (counts >= others) & (others > 0)
