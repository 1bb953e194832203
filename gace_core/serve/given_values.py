"""Reads a caller's ids and values as `ingest` reads those of a file."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gace_core.config.inputs import Input
from gace_core.errors import InputError
from gace_core.model.live.statistics import USER
from gace_core.readers import values
from gace_core.serve.served_set import Models

# Reading leaves such an id as it is, and would take a tenth of a request's time.
PLAIN_ID = re.compile(r"[0-9]{1,15}|[A-Za-z][A-Za-z0-9_-]{0,60}[0-9]")
AS_NEW = 'unknown="new" to score it as a new one'
# Up to here, a float holds every integer.
MOST_EXACT = 2**53


def plain_ids(ads: Sequence[Any]) -> tuple[str, ...]:
    """Return for each ad the text that may be a known id as it stands, or else an empty one."""
    if set(map(type, ads)) == {str} and "".join(ads).isprintable():
        return tuple(ads)
    return tuple(map(_plain_id, ads))


def _plain_id(ad: object) -> str:
    if isinstance(ad, str):
        return ad if ad.isprintable() else ""
    return str(ad) if type(ad) is int else ""


def read_id(column: str, value: object) -> str:
    if type(value) is str and PLAIN_ID.fullmatch(value):
        return value
    if value is None and column == USER:
        return values.NO_USER
    if value is not None and not is_list(value):
        ids = _checked(column, values.parse_ids(_column(column, [value])), [value])
        if ids[0].is_valid or column == USER:
            return ids[0].as_py() or values.NO_USER
    raise InputError(f"{column}: {str(value)[:60]!r} is no id")


def is_list(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str)


def read_feature(models: Models, source: Input, column: str, cells: Sequence[object]) -> pa.Array:
    """Parse a feature's values, so that none depends on the others of its request."""
    name, kind = source.features()[column], pa.string()
    parse: Callable[[pa.Array], values.Parsed] = values.parse_text
    if column in source.features("numeric"):
        if all(map(_is_plain_number, cells)):
            return pa.array(cells, pa.float64(), from_pandas=True)
        kind, parse = pa.float64(), partial(values.parse_numbers, decimal=source.decimal)
    elif column in source.features("vectors"):
        kind, parse = pa.list_(pa.float32()), values.parse_vectors

    def read(some: Sequence[object]) -> pa.Array:
        if some[0] is None:
            return pa.nulls(len(some), kind)
        parsed = parse(_column(name, some))
        models.embedder.require_currency(name, parsed)
        return _checked(name, parsed, some)

    # Arrow would give values of several types one type, and so change some of them.
    groups: dict[object, list[int]] = {}
    for place, cell in enumerate(cells):
        is_plain = type(cell) in (str, bool) or _is_plain_number(cell)
        groups.setdefault(type(cell) if is_plain else place, []).append(place)
    parts = [read([cells[place] for place in places]) for places in groups.values()]
    if len(parts) <= 1:
        return parts[0] if parts else pa.nulls(0, kind)
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(list(groups.values()))))


def _is_plain_number(cell: object) -> bool:
    if type(cell) is float:
        return not math.isinf(cell)
    return cell is None or (type(cell) is int and abs(cell) < MOST_EXACT)


def _checked(name: str, parsed: values.Parsed, cells: Sequence[object]) -> pa.Array:
    for cause, rows in parsed.faults.items():
        if rows.any():
            raise InputError(f"{name}: {str(cells[int(rows.argmax())])[:60]!r}: {cause}")
    return parsed.values


def _column(name: str, cells: Sequence[object]) -> pa.Array:
    cells = [str(cell) if isinstance(cell, int) and abs(cell) >= 2**63 else cell for cell in cells]
    try:
        column = pa.array(cells, from_pandas=True)
        is_readable = column.type in (pa.string(), pa.list_(pa.float32()), pa.list_(pa.float64()))
        values.as_text(column[:0] if is_readable else column)
    except (pa.ArrowException, UnicodeError, OverflowError):
        given = cells[0] if len(cells) == 1 else cells
        raise InputError(f"{name}: {given!r:.60} is neither text nor a number") from None
    return column
