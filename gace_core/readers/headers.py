"""Finds the configured columns among a file's own."""

import difflib
from collections.abc import Sequence

from gace_core.config.inputs import ONLY_CLICKS, header_key
from gace_core.errors import InputError

MAX_NAMES_SHOWN = 30
NAME_COLUMNS = "name its columns in their order, as `header: [id, title]`"


def locate(
    wanted: Sequence[str], header: Sequence[str], path: str, is_delimited: bool = False
) -> dict[str, int]:
    """Each wanted column's position. Letter case and spaces count only where they must."""
    positions = {}
    for name in wanted:
        exact = [index for index, own in enumerate(header) if own == name]
        alike = [index for index, own in enumerate(header) if header_key(own) == header_key(name)]
        found = exact or alike
        if len(found) > 1:
            raise InputError(f"{path}: {len(found)} columns are named {name!r}; rename one")
        if not found:
            names_none = not set(map(header_key, wanted)) & set(map(header_key, header))
            advice = f" If it has no header row, {NAME_COLUMNS}." * (is_delimited and names_none)
            raise InputError(_missing(name, header, path) + advice)
        positions[name] = found[0]
    return positions


def _missing(name: str, header: Sequence[str], path: str) -> str:
    nearest = difflib.get_close_matches(name, header, 1)
    guess = f" (the nearest is {nearest[0]!r})" if nearest else ""
    listing = ", ".join(repr(own[:40]) for own in header[:MAX_NAMES_SHOWN])
    advice = "Give the file's own names in the configuration"
    if name == "page_id":
        advice += ", or `columns: {page_id: null}` for a log with one page"
    if name in ("click", "label") and not nearest:
        advice += f". {ONLY_CLICKS}, with `columns: {{click: null}}`"
    return f"{path}: no column {name!r}{guess}. It has {listing}. {advice}."
