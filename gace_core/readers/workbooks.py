"""Excel's .xlsx, read by openpyxl row by row."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gace_core.config.inputs import Input, header_key
from gace_core.errors import InputError
from gace_core.readers.batches import RawBatch
from gace_core.readers.headers import HEADER_WITHIN_LINES, fit_as_header
from gace_core.readers.text import MAX_LINE_LENGTH
from gace_core.readers.zipped import open_unzipped, require_within

MOST_WORKBOOK_BYTES = 100_000_000
BATCH_ROWS = 1000
# A spreadsheet keeps 15 digits of a number.
EXACT_BELOW = 1e15


@dataclass(frozen=True)
class Workbook:
    path: str
    sheet: str
    header: list[str]
    header_row: int
    """0 where the configuration names the columns."""
    decimal: str
    """Numbers become text with the input's own mark, since a column may mix them with text."""

    @classmethod
    def of(cls, path: str, wanted: Sequence[str], reading: Input) -> Self:
        """The header is the first row that names the most wanted columns, on any visible sheet."""
        best_rows = []
        with _opened(path) as book:
            for sheet in (tab for tab in book.worksheets if tab.sheet_state == "visible"):
                top = [
                    (number, _up_to_last_value([_text(cell, ".") for cell in row]))
                    for number, row in islice(_filled_rows(sheet), HEADER_WITHIN_LINES)
                ]
                # A row ends with its last value, so a shorter one below is filled up.
                fits = [
                    (
                        fit_as_header(cells, below + cells[len(below) :], wanted),
                        -number,
                        sheet.title,
                        cells,
                    )
                    for (number, cells), (_, below) in pairwise([*top, (0, [])])
                ]
                best_rows += [max(fits)] if fits else []
        if not best_rows:
            return cls(path, "", [], 0, ".")
        fit, minus_row, title, header = max(best_rows, key=lambda best: best[0])
        if len(rivals := [best[2] for best in best_rows if best[0] == fit]) > 1:
            raise InputError(
                f"{path}: the sheets {rivals[:5]} fit the columns equally well. Hide all but one, "
                "or save each as a file of its own."
            )
        names = reading.header or header
        is_named = [*map(header_key, names)] == [*map(header_key, header)]
        return cls(path, title, names, -minus_row * is_named, reading.decimal or ".")

    def parts(self) -> list[None]:
        return [None]

    def batches(self, positions: Mapping[str, int], part: None) -> Iterator[RawBatch]:
        with _opened(self.path) as book:
            below = (
                (number, row)
                for number, row in _filled_rows(book[self.sheet], len(self.header))
                if number > self.header_row and [_text(cell, ".") for cell in row] != self.header
            )
            while chunk := list(islice(below, BATCH_ROWS)):
                numbers, rows = zip(*chunk, strict=True)
                cells = list(zip(*rows, strict=True))
                sheet = [
                    pa.array([_text(cell, self.decimal) for cell in column]) for column in cells
                ]
                columns = {
                    name: pa.array(cells[at]) if _are_times(cells[at]) else sheet[at]
                    for name, at in positions.items()
                }
                yield RawBatch(columns, np.array(numbers), sheet=sheet)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import openpyxl

    advice = "Save its sheet as CSV"
    try:
        with open_unzipped(path) as file, warnings.catch_warnings(action="ignore"):
            require_within(zipfile.ZipFile(file), MOST_WORKBOOK_BYTES, path, advice)
            file.seek(0)
            content = io.BytesIO(file.read(MOST_WORKBOOK_BYTES))
            with closing(openpyxl.load_workbook(content, read_only=True, data_only=True)) as book:
                # The library passes over the sheets of a Strict workbook without a word.
                if not any(sheet.sheet_state == "visible" for sheet in book.worksheets):
                    raise InputError(
                        f"{path} has no sheet that can be read. If it is a Strict Open XML "
                        "Spreadsheet, save it as an Excel Workbook (.xlsx) or as CSV."
                    )
                yield book
    except InputError:
        raise
    # The library passes on whatever its parsers raise.
    except Exception as error:
        raise InputError(f"{path} cannot be read as .xlsx: {error!r}. {advice}.") from None


def _filled_rows(sheet: Any, width: int | None = None) -> Iterator[tuple[int, Sequence[Any]]]:
    # Some writers declare a sheet smaller than it is, and the library would stop there.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(max_col=width, values_only=True), start=1):
        # A workbook stores a text once, however many cells have it.
        if sum(len(cell) for cell in row if isinstance(cell, str)) >= MAX_LINE_LENGTH:
            raise ValueError(f"row {number} reaches the limit of {MAX_LINE_LENGTH:,} characters")
        if any(cell not in (None, "") for cell in row):
            yield number, row


def _up_to_last_value(cells: list[str]) -> list[str]:
    return cells[: max(at for at, cell in enumerate(cells) if cell) + 1]


def _are_times(cells: Sequence[Any]) -> bool:
    return {type(cell) for cell in cells} - {type(None)} == {datetime}


def _text(cell: Any, decimal: str) -> str:
    if not isinstance(cell, float):
        return "" if cell is None else str(cell)
    if abs(cell) >= EXACT_BELOW:
        return f"{cell:.14E}".replace(".", decimal)
    return str(int(cell)) if cell.is_integer() else str(cell).replace(".", decimal)
