"""One spelling for text that Unicode can write in several ways, such as é and e with an accent."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from gace_core import storage


@dataclass(frozen=True)
class Spellings:
    """The composed form (NFC), except for values that a warehouse already holds in another."""

    files: tuple[str, ...] = ()
    """Of those exceptions. Tasks read them, since they may name users."""
    is_verbatim: bool = False
    """For a warehouse whose exceptions are not known until it is migrated."""
    held: Mapping[tuple[str, str], str] | None = field(default=None, compare=False)

    def loaded(self) -> "Spellings":
        """These, with no more need of their files."""
        return replace(self, held=_exceptions(self.files))

    def unified(self, column: str, cells: pa.Array) -> pa.Array:
        if self.is_verbatim or not pc.string_is_ascii(cells).false_count:
            return cells
        stored = _exceptions(self.files) if self.held is None else self.held
        distinct = cells.dictionary_encode()
        # Arrow's own utf8_normalize does not compose in every supported release.
        composed = [unicodedata.normalize("NFC", text) for text in distinct.dictionary.to_pylist()]
        spelt = pa.array([stored.get((column, text), text) for text in composed], pa.string())
        return spelt.take(distinct.indices)


@lru_cache(maxsize=1)
def _exceptions(files: tuple[str, ...]) -> dict[tuple[str, str], str]:
    found: dict[tuple[str, str], str] = {}
    for path in files:
        with storage.open_parquet(path) as file:
            rows = file.read().to_pylist()
        found |= {(row["column"], row["composed"]): row["stored"] for row in rows}
    return found
