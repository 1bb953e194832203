"""Turns rows that each list the ads of one request into rows of impressions."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.config.inputs import ImpressionColumns
from gace_core.readers import values
from gace_core.readers.batches import RawBatch

BETWEEN_IDS = ";| \t\n"
# As in the MIND data set: N1-0 was shown, and N2-1 clicked.
LABELLED_ID = r"^(?P<ad>.+)-(?P<click>[01])$"


def one_row_each(
    batch: RawBatch, columns: ImpressionColumns, has_click_events: bool
) -> tuple[np.ndarray, dict[str, pa.Array], dict[str, np.ndarray]]:
    """Each impression's position in the batch, its ad and click, and whom each cause rejects.

    An empty list is no impression. It keeps a row only if it is unusable.
    """
    parents, ads = _items(batch.columns[str(columns.ad_id)])
    is_faulty = np.zeros(len(batch.row_numbers), bool)
    if columns.click:
        shown, clicked = _pairs(parents, ads), _pairs(*_items(batch.columns[columns.click]))
        clicks = pa.array(shown.isin(clicked) & ~shown.duplicated())
        is_faulty[clicked[~clicked.isin(shown)].get_level_values(0)] = True
        cause = f"column {columns.click!r}: a clicked ad that {columns.ad_id!r} does not list"
    elif has_click_events:
        clicks, cause = pa.repeat(False, len(ads)), ""
    else:
        ads, labels = pc.extract_regex(ads, LABELLED_ID).flatten()
        clicks = pc.equal(labels, "1")
        is_faulty[parents[values.mask(ads.is_null())]] = True
        cause = f"column {columns.ad_id!r}: an ad without -0 or -1; name the column of clicked ads"
    empty = np.setdiff1d([*np.flatnonzero(is_faulty), *batch.misaligned], parents).astype(int)
    order = np.argsort(np.r_[parents, empty], kind="stable")
    parents, items = np.r_[parents, empty][order], pa.array(order, mask=order >= len(ads))
    per_ad = {"ad_id": ads.take(items), "click": clicks.cast(pa.int32()).take(items)}
    return parents, per_ad, {cause: is_faulty[parents]}


def request_ids(parents: np.ndarray, users: pa.Array, times: pa.Array, ads: pa.Array) -> pa.Array:
    """Give each list without an id one that is the same in whichever file the list comes."""
    parts = pa.table({"user": users, "time": times.cast(pa.int64()).fill_null(0), "ad": ads})
    hashes = pd.util.hash_pandas_object(parts.to_pandas(), index=False).to_numpy()
    sums = np.zeros(parents.max(initial=-1) + 1, np.uint64)
    np.add.at(sums, parents, hashes)
    return pa.array(sums[parents]).cast(pa.string())


def _items(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    if isinstance(column.type, pa.ListType | pa.LargeListType):
        items = values.parse_ids(column.flatten()).values
        is_item = values.mask(items.is_valid())
        return pc.list_parent_indices(column).to_numpy()[is_item], items.filter(pa.array(is_item))
    parents, items = values.split_cells(values.as_text(column), BETWEEN_IDS)
    return parents, values.parse_ids(items).values


def _pairs(parents: np.ndarray, ads: pa.Array) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([parents, ads.to_numpy(zero_copy_only=False)])
