"""CSV and TSV, parsed by Arrow, with the line of every row."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gace_core.config.inputs import RECBOLE_TYPE, header_key
from gace_core.errors import InputError
from gace_core.readers.batches import RawBatch
from gace_core.readers.headers import HEADER_WITHIN_LINES, fit_as_header
from gace_core.readers.quoting import DOUBLED, Quoting
from gace_core.readers.text import MAX_LINE_LENGTH, Block, Span, TextFile, line_breaks

SEPARATORS = ",;\t|"
LINE_BREAK = r"\r\n|\r|\n"


@dataclass(frozen=True)
class DelimitedFile:
    file: TextFile
    separator: str
    header: list[str]
    header_line: int
    """0 where the configuration names the columns."""
    first_row: list[str]

    @classmethod
    def of(cls, file: TextFile, wanted: Sequence[str], names: Sequence[str] | None) -> Self:
        """The header is the first line that names the most wanted columns."""
        top = file.top(HEADER_WITHIN_LINES + 1)
        candidates = [
            (number, separator, _cells(line, separator))
            for number, line in enumerate(top[:HEADER_WITHIN_LINES], start=1)
            for separator in SEPARATORS
        ]
        if not any(map(str.strip, top)) and not any(b.text.strip() for b in file.blocks(Span())):
            return cls(file, ",", [], 0, [])
        if names:
            number, separator, cells = min(candidates, key=lambda c: abs(len(c[2]) - len(names)))
            is_named = [*map(header_key, cells)] == [*map(header_key, names)]
            return cls(file, separator, list(names), number * is_named, [])

        def below(number: int, separator: str) -> list[str]:
            return _cells(next(filter(str.strip, top[number:]), ""), separator)

        def fit(candidate: tuple[int, str, list[str]]) -> tuple[float, bool, int, int]:
            number, separator, cells = candidate
            as_header = fit_as_header(cells, below(number, separator), wanted)
            return as_header, len(cells) > 1, -number, len(cells)

        number, separator, cells = max(candidates, key=fit)
        return cls(file, separator, cells, number, below(number, separator))

    def is_value(self, position: int) -> bool:
        """Whether a column's name is spelt like the cell below it, as `N17` is like `N52`."""
        if self.header == list(map(str, range(len(self.header)))):  # As pandas numbers them.
            return False
        name, *below = (
            re.sub(r"[0-9a-f]*\d[0-9a-f]*", "0", cell)
            for cell in [self.header[position], *self.first_row[position : position + 1]]
        )
        return "0" in name and below == [name]

    def parts(self) -> list[tuple[Span, str]]:
        """Each with the way in which the file escapes its quotes."""
        quoting = Quoting(self.file.path, self.separator)
        return [(span, quoting.inside) for span in self.file.spans(self._rows(Span(), quoting))]

    def batches(
        self, positions: Mapping[str, int], part: tuple[Span, str] | None
    ) -> Iterator[RawBatch]:
        span, inside = part or (Span(), DOUBLED)
        for block in self._rows(span, Quoting(self.file.path, self.separator, inside)):
            cells, lines, misaligned = self._parse(block)
            chosen = {name: cells[position] for name, position in positions.items()}
            yield RawBatch(chosen, lines, misaligned, block.open_line, cells)

    @property
    def _is_quoted(self) -> bool:
        """RecBole's atomic files quote nothing, so a title there may begin with a quote."""
        return not all(RECBOLE_TYPE.search(name) for name in self.header)

    def _rows(self, span: Span, quoting: Quoting) -> Iterator[Block]:
        def below_header() -> Iterator[Block]:
            for block in self.file.blocks(span):
                if (above := self.header_line + 1 - block.line) > 0:
                    block = block.cut(sum(map(len, islice(block.lines(), above))))[1]
                if block.text:
                    yield block

        return quoting.rows(below_header()) if self._is_quoted else below_header()

    def _parse(
        self, block: Block
    ) -> tuple[list[pa.Array], np.ndarray, dict[int, tuple[str, list[str]]]]:
        """The columns without empty rows and repeated headers, their lines, and faulty rows."""
        width = max(index for index, name in enumerate(self.header) if name.strip()) + 1
        table, ragged = self._table(block.text)
        is_ragged = np.zeros(len(table) + len(ragged), bool)
        is_ragged[list(ragged)] = True
        lines = block.line + np.arange(len(is_ragged))
        if line_breaks(block.text) + bool(block.open_line) > len(lines):
            inner = np.zeros(len(lines), int)
            inner[~is_ragged] = sum(
                pc.count_substring_regex(column, LINE_BREAK).to_numpy() for column in table.columns
            )
            inner[is_ragged] = list(map(line_breaks, ragged.values()))
            lines += inner.cumsum() - inner
            is_long = (inner > 0) & ~is_ragged
            self._refuse_swallowed_rows(block, lines[is_long], inner[is_long])

        faults: dict[int, tuple[str, list[str]]] = {}
        if ragged:
            mended = []
            for row, text in ragged.items():
                cells = _cells(text, self.separator, self._is_quoted)
                is_off = len(cells) < width or "".join(cells[len(self.header) :]).strip()
                if is_off and "".join(cells).strip():
                    faults[row] = (f"{len(cells)} fields where the header has {width}", cells)
                mended.append((cells + [""] * table.num_columns)[: table.num_columns])
            added = pa.table(list(map(list, zip(*mended, strict=True))), schema=table.schema)
            places = np.argsort(np.argsort(is_ragged, kind="stable"))
            table = pa.concat_tables([table, added]).take(places)
        kept = np.ones(len(table), bool)
        kept[_rows_of(table, [""] * len(self.header))] = False
        kept[_rows_of(table, self.header)] = False
        kept[list(faults)] = True
        position = kept.cumsum() - 1
        columns = [column.combine_chunks() for column in table.filter(kept).columns]
        return columns, lines[kept], {int(position[row]): fault for row, fault in faults.items()}

    def _table(self, text: str) -> tuple[pa.Table, dict[int, str]]:
        """The rows with the header's number of fields, and the others' text by position."""
        content, ragged = text.encode(), {}
        names = list(map(str, range(len(self.header))))

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            ragged[row.number - 1] = row.text
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(content) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self._is_quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return table, ragged

    def _refuse_swallowed_rows(self, block: Block, firsts: np.ndarray, breaks: np.ndarray) -> None:
        """A stray quote and a later inch mark enclose lines that are each a whole row."""
        lines, separators = list(block.lines()), len(self.header) - 1
        for first, count in zip(firsts - block.line, breaks, strict=True):
            row_lines = lines[first : first + count + 1]
            text = "".join(row_lines)
            is_prose = self.separator != "\t" and f"{self.separator} " in text
            are_rows = all(line.count(self.separator) == separators for line in row_lines)
            if are_rows and separators > 1 and text.count('"') == 2 and not is_prose:
                raise InputError(
                    f"{self.file.path} line {block.line + first}: broken quoting (a quote opens "
                    f"here and would swallow the next {count:,} row(s)). Remove it, or put the "
                    'field in quotes and write its own as "".'
                )


def _cells(text: str, separator: str, is_quoted: bool = True) -> list[str]:
    csv.field_size_limit(4 * MAX_LINE_LENGTH)
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    rows = csv.reader([text], delimiter=separator, skipinitialspace=True, quoting=quoting)
    return next(rows, []) or [""]


def _rows_of(table: pa.Table, cells: Sequence[str]) -> np.ndarray:
    """The positions of the rows that hold just these cells."""
    rows = None
    for column, cell in zip(table.columns, cells, strict=True):
        candidates = column if rows is None else column.take(rows)
        equal = np.flatnonzero(
            pc.equal(pc.utf8_trim_whitespace(candidates), cell.strip()).to_numpy()
        )
        rows = equal if rows is None else rows[equal]
    return np.asarray(rows)
