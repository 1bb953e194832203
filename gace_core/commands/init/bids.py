"""Finds a catalogue's bids. As features, they would have an ad embedded anew at every change."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from gace_core.commands.init.by_values import decimal_mark
from gace_core.commands.init.guesses import Guess
from gace_core.config.inputs import BID_KINDS, header_key
from gace_core.model.arrays import to_numpy
from gace_core.readers import values

# A column that is merely called CPC may as well hold what a click has cost.
BID_NAME = r"((max|target|bid)_{kind}|{kind}_bid)(_micros)?"


def add_bids(section: Guess) -> None:
    """A bare name counts only beside another kind of bid, and if no ad has two."""
    cells, keys = section.sample.columns, {header_key(name): name for name in section.unused()}
    named = {
        kind: name
        for kind in BID_KINDS
        for key, name in keys.items()
        if re.fullmatch(BID_NAME.format(kind=kind), key)
    }
    with_bare = {kind: keys[kind] for kind in BID_KINDS if kind in keys} | named
    bids = with_bare if len(with_bare) > 1 and _are_bids(cells, with_bare.values()) else named
    if not (bids and _are_bids(cells, bids.values())):
        return
    section.columns.update(bids)
    if decimal := decimal_mark(cells[name].drop_null() for name in bids.values()):
        section.settings["decimal"] = decimal
    if micros := [name for name in bids.values() if header_key(name).endswith("_micros")]:
        section.settings["micros"] = micros
    section.notes.append(f"{', '.join(map(repr, bids.values()))}: taken for the ads' bids")


def _are_bids(cells: Mapping[str, pa.Array], names: Collection[str]) -> bool:
    decimal = decimal_mark(cells[name].drop_null() for name in names)
    amounts = [values.parse_numbers(cells[name], decimal) for name in names]
    if any(rows.any() for parsed in amounts for rows in parsed.faults.values()):
        return False
    return not np.any(sum(to_numpy(parsed.values) > 0 for parsed in amounts) > 1)
