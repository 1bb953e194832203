"""Recognises the logs that do not have one row per impression: lists and totals."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gace_core.commands.init.samples import Sample
from gace_core.ingest.lists import BETWEEN_IDS, LABELLED_ID
from gace_core.readers import values

MOST = 0.9
# MIND's behaviors.tsv has no header row.
MIND = {
    "header": ["impression_id", "user_id", "time", "history", "impressions"],
    "time_format": "%m/%d/%Y %I:%M:%S %p",
    "lists": True,
    "columns": {
        "user_id": "user_id",
        "ad_id": "impressions",
        "page_id": None,
        "time": "time",
        "click": None,
        "request_id": "impression_id",
    },
}


def share_matching(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0


def share_read(parsed: values.Parsed) -> float:
    return 1 - parsed.values.null_count / len(parsed.values)


def is_mind(sample: Sample) -> bool:
    found = list_columns(sample)
    return bool(sample.header and found) and list(sample.columns)[4:] == [found["ad_id"]]


def list_columns(sample: Sample) -> dict[str, Any]:
    """ad_id and click, if one column lists labelled ids, or all the ids that another has."""
    items = {name: values.split_cells(cells, BETWEEN_IDS) for name, cells in sample.columns.items()}
    pairs = {
        name: set(zip(rows, own.to_pylist(), strict=True)) for name, (rows, own) in items.items()
    }
    for name, (rows, own) in items.items():
        if not len(rows) or len(rows) < 1.5 * len(set(rows)):
            continue
        if share_matching(own, LABELLED_ID) == 1:
            return {"ad_id": name, "click": None}
        within = [
            other
            for other, theirs in pairs.items()
            if len(pairs[name]) > len(theirs) and len(theirs & pairs[name]) > MOST * len(theirs)
        ]
        named = [other for other in within if "click" in other.lower()]
        # A title, too, holds the words of a brand.
        if named or (
            within
            and share_matching(own, r"\d") > MOST
            and sample.role("user_id")
            and sample.role("time")
        ):
            return {"ad_id": name, "click": [*named, *within][0]}
    return {}


def has_totals(sample: Sample) -> bool:
    count, click = sample.role("count"), sample.role("click")
    if not (count and click and sample.role("time")):
        return False
    return all(
        share_matching(sample.columns[name], r"^\d[\d.,' \pZ]*$") > MOST for name in (count, click)
    )


def describing_columns(sample: Sample, ad: str, names: list[str]) -> list[str]:
    """Those of a report that say what an ad is, unlike its results and breakdowns."""
    rows = pa.table(sample.columns).to_pandas()
    varies = (rows.groupby(ad)[names].nunique() > 1).mean()
    is_figure = {
        name: share_matching(sample.columns[name], r"^\D{0,4}[\d.,' ]+\D{0,4}$") > MOST
        for name in names
    }
    return [
        name
        for name in names
        if varies[name] < 1 - MOST and (not is_figure[name] or name.lower().endswith("id"))
    ]
