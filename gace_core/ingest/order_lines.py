"""Refuses the rows of one conversion if they contradict each other."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from gace_core.errors import InputError
from gace_core.ingest.fields import LATEST
from gace_core.readers.values import blanks_as_null

LINKS = ("user_id", "ad_id", "impression_id")


def require_agreement(rows: pa.Table, conversion: np.ndarray, names: Mapping[str, object]) -> None:
    """`conversion` is equal for the rows of one, and `names` has each role's name in the files.

    Without ids, another file may restate a value. Under `latest_by`, so may a later row.
    """
    has_ids = "conversion_id" in names
    is_shared = np.bincount(conversion)[conversion] > 1
    roles = [role for role in (*LINKS, "value", "conversion_id") if names.get(role)]
    columns = [*roles, "source", "source_file", "source_row", *{LATEST} & {*rows.column_names}]
    shared = rows.select(columns).filter(is_shared)
    lines = pa.table(
        [blanks_as_null(c.combine_chunks()) for c in shared.columns], columns
    ).to_pandas()
    lines["conversion"] = conversion[is_shared]
    if not has_ids and "user_id" in lines:  # Visitors without an id are not one buyer.
        lines = lines.dropna(subset="user_id")
    key = ["conversion"] if has_ids else ["conversion", "source"]
    for role in roles:
        filled = lines.dropna(subset=role).sort_values(["source_file", "source_row"])
        if LATEST in filled:
            versions = filled[LATEST].fillna(-np.inf)
            filled = filled[versions == versions.groupby(filled["conversion"]).transform("max")]
        distinct = filled.drop_duplicates([*key, role])
        differing = distinct[distinct.duplicated(key, keep=False)]
        if len(differing):
            first, second = differing.sort_values(key, kind="stable")[:2].to_dict("records")
            raise InputError(_question(first, second, role, names))


def _question(first: dict, second: dict, role: str, names: Mapping[str, object]) -> str:
    places = (
        f"{str(line[role])[:60]!r} in {line['source_file']} row {line['source_row']}"
        for line in (first, second)
    )
    if "conversion_id" in names:
        subject = f"conversion {first['conversion_id'][:60]!r}"
        apart = f"If they are two conversions, {names['conversion_id']!r} is no conversion_id."
    else:
        subject = "one conversion, by their link and time,"
        apart = "If they are two conversions, name their id as `conversions.columns.conversion_id`."
    as_lines = "  If they are the lines of an order, name the column of its total as `value`.\n"
    return (
        f"column {names[role]!r}: the rows of {subject} have {' and '.join(places)}. "
        f"Nothing was changed.\n{as_lines if role == 'value' else ''}"
        "  If a later row corrects an earlier one, name the column of their times as "
        f"`conversions.latest_by`.\n  {apart}"
    )
