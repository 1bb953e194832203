"""Rows from all over an input that has no configuration yet, and what their names suggest."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from deltalake.exceptions import DeltaError

from gace_core import storage
from gace_core.commands.init.entries import selected_columns
from gace_core.commands.init.names import TELLING_ROLES, USUAL_NAMES
from gace_core.config.inputs import AdsInput
from gace_core.errors import InputError
from gace_core.ingest.report_lines import SUM_LABEL, is_footer
from gace_core.ingest.sources import refuse_files_of_tables
from gace_core.readers import platforms
from gace_core.readers.batches import RawBatch
from gace_core.readers.delimited import DelimitedFile
from gace_core.readers.files import Reader, header_of, open_file, whole_file
from gace_core.readers.platforms import letters_of
from gace_core.readers.values import as_text, mask, matching
from gace_core.storage.delta_commits import last_commit
from gace_core.storage.delta_files import open_table

MOST_ROWS, MOST_FILES = 40_000, 12
# Rows are sampled in runs, so that those which repeat their neighbours still do.
RUN_ROWS = 100
FIGURE = r"^\D{0,4}[\d.,' \pZ]+\D{0,4}$"


@dataclass(frozen=True)
class Sample:
    path: str
    columns: dict[str, pa.Array]
    """As text, null where missing."""
    rows_read: int
    header: list[str] | None = None
    """Made-up names, for a file without a header row."""
    lists: frozenset[str] = frozenset()
    """The columns that the file stores as lists."""
    ambiguous: tuple[str, ...] = ()
    """The names that several columns have."""
    entries: frozenset[str] = frozenset()
    """The columns that are fields of another's lists."""

    @classmethod
    def of(cls, path: str, encoding: str) -> Self:
        files = [file for match in storage.matches(path) for file in storage.files_under(match)]
        if not files:
            raise InputError(f"no file at {path}")
        # Any file of a Delta table shows its columns, and `ingest` will read its snapshot.
        shown_names = {}
        if delta_table := next(filter(last_commit, storage.matches(path)), None):
            files, shown_names = [max(files, key=storage.size)], _delta_names(delta_table)
        else:
            refuse_files_of_tables(files)
        spread = np.unique(np.linspace(0, len(files) - 1, MOST_FILES).round().astype(int))
        lists = set[str]()
        ambiguous = set[str]()
        made_up = list[list[str]]()

        def batches() -> Iterator[RawBatch]:
            for file in (files[at] for at in spread):
                reader = open_file(file, _likely_names(), AdsInput(path=path, encoding=encoding))
                if isinstance(reader, DelimitedFile) and _lacks_header(reader):
                    made_up.append([f"column_{at + 1}" for at in range(len(reader.header))])
                    reader = DelimitedFile.of(reader.file, [], made_up[-1])
                header = [name for name in header_of(file, reader) if name.strip()]
                repeated = {name for name in header if header.count(name) > 1}
                ambiguous.update(name for name in repeated if _differs(file, reader, name))
                names = [name for name in dict.fromkeys(header) if name not in ambiguous]
                for batch in _batches(file, reader, names):
                    lists.update(n.strip() for n, cells in batch.columns.items() if _is_list(cells))
                    yield batch

        table, rows_read = _thinned(batches())
        if not len(table):
            raise InputError(f"{path} holds no rows")
        columns = {shown_names.get(n, n): table[n].combine_chunks() for n in table.column_names}
        entries = selected_columns(columns)
        sample = cls(
            path,
            columns | entries,
            rows_read,
            header=made_up[0] if made_up else None,
            lists=frozenset(shown_names.get(name, name) for name in lists),
            ambiguous=tuple(sorted(ambiguous)),
            entries=frozenset(entries),
        )
        is_sum = np.any([matching(cells, SUM_LABEL) for cells in columns.values()], axis=0)
        return sample.where(~is_sum) if is_sum.mean() < 0.8 else sample

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def where(self, is_kept: np.ndarray) -> Self:
        columns = {name: cells.filter(pa.array(is_kept)) for name, cells in self.columns.items()}
        return replace(self, columns=columns) if is_kept.any() else self

    def frame(self, names: Iterable[str]) -> pd.DataFrame:
        return pa.table({name: self.columns[name] for name in names}).to_pandas()

    def repeats(self, key: Iterable[str]) -> int:
        """Count the rows that equal an earlier one in these columns."""
        return int(self.frame(key).duplicated().sum())

    @cached_property
    def platform(self) -> platforms.Platform:
        return platforms.platform_of(list(self.columns))

    def role(self, *roles: str) -> str | None:
        """Return the column with one of the roles' usual names."""
        return next(iter(self.named_as(*roles)), None)

    def named_as(self, *roles: str) -> list[str]:
        """Return all such columns. The names of the file's own platform come first."""
        entries = [self.platform, *platforms.of_no_platform()]
        names = [name for role in roles for name in _names_of(role, entries)]
        return platforms.named_like(names, self.columns)

    def named(self, names: Sequence[str]) -> str | None:
        return next(iter(platforms.named_like(names, self.columns)), None)

    def is_filled(self, name: str) -> bool:
        return self.columns[name].null_count < len(self)

    def is_zero(self, name: str) -> bool:
        """Tell whether a column has only blanks, dashes and zeros."""
        return not matching(self.columns[name], r"[1-9\pL]").any()

    def has_results(self, name: str) -> bool:
        """Tell whether a column holds numbers, and not only zeros."""
        cells = self.columns[name].drop_null()
        return bool(matching(cells, "[1-9]").any() and matching(cells, FIGURE).mean() > 0.5)


def _names_of(role: str, entries: Iterable[platforms.Platform]) -> list[str]:
    listed = (name for entry in entries for name in entry.names.get(role, []))
    return [*listed, *USUAL_NAMES.get(role, "").split()]


@cache
def _likely_names() -> list[str]:
    entries = platforms.platforms().values()
    return ["id", *(name for role in TELLING_ROLES for name in _names_of(role, entries))]


def _delta_names(path: str) -> dict[str, str]:
    """Return the columns' names by those in the files, which differ under column mapping."""

    def pairs(kind: Any, physical: str, shown: str) -> Iterator[tuple[str, str]]:
        for field in kind.get("fields", []) if isinstance(kind, dict) else []:
            stored = field["metadata"].get("delta.columnMapping.physicalName", field["name"])
            yield physical + stored, shown + field["name"]
            yield from pairs(field["type"], f"{physical}{stored}.", f"{shown}{field['name']}.")

    try:
        return dict(pairs(json.loads(open_table(path).schema().to_json()), "", ""))
    except DeltaError:  # Spark reads tables with features that delta-rs does not know.
        return {}


def _lacks_header(file: DelimitedFile) -> bool:
    is_named = set(map(letters_of, file.header)) & set(map(letters_of, _likely_names()))
    return not is_named and any(map(file.is_value, range(len(file.header))))


def _differs(path: str, reader: Reader, name: str) -> bool:
    """Tell whether the columns of one name have different cells."""
    try:
        deque(whole_file(path, reader, [name]).batches(), 0)
    except InputError:
        return True
    return False


def _batches(path: str, reader: Reader, names: list[str]) -> Iterator[RawBatch]:
    for batch in whole_file(path, reader, names).batches() if reader.header and names else ():
        everything = np.ones(len(batch.row_numbers), bool)
        is_footnote = is_footer(batch, everything) & (len(names) > 1)
        yield batch.filter(~batch.is_misaligned & ~is_footnote)


def _thinned(batches: Iterable[RawBatch]) -> tuple[pa.Table, int]:
    """Return evenly spaced runs of rows, and how many rows there were.

    The rows with each column's first two values are among them, so that none looks constant.
    """
    kept = pa.table({})
    runs = np.empty(0, int)
    stride = 1
    size = 0
    seen: dict[str, set[str]] = {}
    for batch in batches:
        run = (size + np.arange(len(batch.row_numbers))) // RUN_ROWS
        size += len(run)
        for name, column in batch.columns.items():
            if len(known := seen.setdefault(name, set())) < 2:
                cells = _text(column)
                for value in cells.unique().drop_null()[:2].to_pylist():
                    if value not in known:
                        # The first run is never dropped.
                        run[mask(pc.equal(cells, value)).argmax()] = 0
                        known.add(value)
        is_taken = run % stride == 0
        taken = {
            name.strip(): _text(column.filter(pa.array(is_taken)))
            for name, column in batch.columns.items()
        }
        kept = pa.concat_tables([kept, pa.table(taken)], promote_options="default")
        runs = np.r_[runs, run[is_taken]]
        while len(kept) > MOST_ROWS:
            stride *= 2
            kept, runs = kept.filter(runs % stride == 0), runs[runs % stride == 0]
    return kept, size


def _is_list(column: pa.Array) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType)


def _text(column: pa.Array) -> pa.Array:
    try:
        return as_text(column)
    except pa.ArrowException:  # A struct, a map or raw bytes.
        return pa.nulls(len(column), pa.string())
