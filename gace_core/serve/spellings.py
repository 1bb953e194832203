"""Finds the catalogue's own spelling of a value that a caller has typed in another letter case."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from gace_core.readers.values import split_cells


@dataclass(frozen=True)
class Spellings:
    """The distinct values of one column of categories or tags."""

    values: pa.Array
    in_lower_case: pa.Array
    separators: str | None
    """Where a cell holds tags."""

    @classmethod
    def of(cls, cells: pa.ChunkedArray, separators: str | None) -> Self:
        values = cells.unique().drop_null()
        values = split_cells(values, separators)[1].unique() if separators else values
        return cls(values, pc.utf8_lower(values), separators)

    def respelt(self, cell: str | None) -> tuple[str | None, bool]:
        """Return the cell as the catalogue would spell it, and whether it has any known value."""
        if cell is None:
            return None, False
        items = [cell]
        if self.separators:
            items = split_cells(pa.array([cell]), self.separators)[1].to_pylist()
        known = list(map(self._known, items))
        respelt = [value or item for value, item in zip(known, items, strict=True)]
        return cell if respelt == items else ", ".join(respelt), any(known)

    def _known(self, item: str) -> str | None:
        is_alike = pc.equal(self.in_lower_case, pc.utf8_lower(item))
        alike = self.values.filter(is_alike).to_pylist()
        if item in alike:
            return item
        return alike[0] if len(alike) == 1 else None
