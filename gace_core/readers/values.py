"""Parsers from a column as the user has it to ids, text, numbers and clicks."""

import unicodedata
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = pa.array(
    ["", "--", "NULL", "null", "Null", "nan", "NaN", "\\N", "N/A", "n/a", "#N/A", "<NA>"]
)
# These may well be a name or a text, but are no number.
NO_NUMBER = pa.array(["-", "–", "—", "NA", "None"])
CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3}|(?:Rs|Rp|kr|руб|грн)\.?|RM|TL|Ft|lei|zł|Kč|元|円)"
AMOUNT = (
    rf"^(?P<sign>[+-]?)(?P<before>{CURRENCY})?[\s\pZ]*(?P<number>[+-]?[\d.,](?:.*[\d.,])?)"
    rf"[\s\pZ]*(?P<after>{CURRENCY})?$"
)
# The page of a log that has none.
ONLY_PAGE = "all"
# A visitor without an id, as all are in a log without users. No id is empty.
NO_USER = ""
MOST_COUNTED = 2**31 - 1
TOO_LONG = "longer than"
CLICKED = pa.array(["1", "true", "t", "yes", "y"])
NOT_CLICKED = pa.array(["0", "false", "f", "no", "n"])
MAX_ID_LENGTH = 1000
MAX_TEXT_LENGTH = 100_000
ITEM_WRAPPING = " \t\r\n'\""
NO_TEXT = pa.scalar(None, pa.string())


@dataclass
class Parsed:
    values: pa.Array
    """Null where the cell is missing or unusable."""
    faults: dict[str, np.ndarray] = field(default_factory=dict)
    """For each cause, which rows it makes unusable."""
    currencies: set[str] = field(default_factory=set)
    """Those that stood beside its numbers."""
    date_orders: set[str] = field(default_factory=set)
    """What its dates tell of the order of day and month."""


def mask(condition: pa.Array) -> np.ndarray:
    return pc.fill_null(condition, False).to_numpy(zero_copy_only=False)


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(cells, pattern))


def as_text(column: pa.Array) -> pa.Array:
    """Trimmed strings, null where missing. A list becomes its items with commas between."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if column.type == pa.binary(16):
        column = pa.array([cell and _uuid(cell) for cell in column.to_pylist()], pa.string())
    elif isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        items = column.to_pylist()
        joined = [", ".join(str(item) for item in row or [] if item is not None) for row in items]
        column = pa.array(joined, pa.string())
    elif pa.types.is_floating(column.type):
        # Arrow would print a large whole number as 1e+15.
        numbers = column.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
        digits = pc.if_else(whole, numbers, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
        column = pc.if_else(whole, digits, column.cast(pa.string()))
    cells = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return _without(cells, MISSING)


def _without(cells: pa.Array, spellings: pa.Array) -> pa.Array:
    is_listed = pc.is_in(cells, spellings)
    return pc.if_else(is_listed, NO_TEXT, cells) if is_listed.true_count else cells


def blanks_as_null(parsed: pa.Array) -> pa.Array:
    """Return parsed values, with NO_USER as missing as any other blank."""
    return _without(parsed, pa.array([NO_USER])) if pa.types.is_string(parsed.type) else parsed


def is_blank(numbers: pa.Array) -> np.ndarray:
    """Tell the missing cells, except those that say that a number is not available."""
    is_missing = mask(_without(as_text(numbers), NO_NUMBER).is_null())
    is_text = pa.types.is_string(numbers.type)
    return is_missing & ~matching(numbers, "(?i)n/a") if is_text else is_missing


def _uuid(cell: bytes) -> str:
    is_text = cell.isascii() and cell.decode().isprintable()
    return cell.decode() if is_text else str(uuid.UUID(bytes=cell))


def _without_zero_fraction(cells: pa.Array) -> pa.Array:
    """12.0 to 12: tools write a whole number so once its column has a gap."""
    if not pc.any(pc.ends_with(cells, ".0")).as_py():
        return cells
    return pc.replace_substring_regex(cells, r"^(-?(?:0|[1-9]\d*))\.0$", r"\1")


def _too_long(cells: pa.Array, limit: int) -> dict[str, np.ndarray]:
    return {f"{TOO_LONG} {limit:,} characters": mask(pc.greater(pc.utf8_length(cells), limit))}


def composed(cells: pa.Array) -> pa.Array:
    """Return text in Unicode's NFC, so that é and an e with an accent are one value."""
    if not pc.string_is_ascii(cells).false_count:
        return cells
    distinct = cells.dictionary_encode()
    # Arrow's own utf8_normalize does not compose in every supported release.
    texts = [unicodedata.normalize("NFC", text) for text in distinct.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(distinct.indices)


def parse_text(column: pa.Array) -> Parsed:
    cells = pc.replace_substring(_without_zero_fraction(as_text(column)), "\r\n", "\n")
    cells = pc.replace_substring(cells, "\N{NO-BREAK SPACE}", " ")
    return Parsed(composed(cells), _too_long(cells, MAX_TEXT_LENGTH))


def parse_ids(column: pa.Array) -> Parsed:
    cells = _without_zero_fraction(as_text(column))
    rounded = matching(cells, r"^\d(?:[.,]\d+)?[Ee]\+\d+$")
    if pa.types.is_floating(column.type):
        exact_below = 2.0 ** (53 if column.type == pa.float64() else 24)
        rounded = rounded | mask(pc.greater_equal(pc.abs(column.cast(pa.float64())), exact_below))
    cause = "an id that was saved as a rounded number; export the column as text"
    return Parsed(composed(cells), {cause: rounded, **_too_long(cells, MAX_ID_LENGTH)})


def joined_ids(parts: Sequence[pa.Array]) -> pa.Array:
    """Return one id from several. A bar within a part is doubled, so that no two ids meet."""
    doubled = (pc.replace_substring(part, "|", "||") for part in parts)
    return pc.binary_join_element_wise(*doubled, " | ")


def is_among(column: pa.Array, wanted: Sequence[str | None]) -> np.ndarray:
    """Tell the cells that have one of these values in any letter case. None is a missing one."""

    def compared(cells: pa.Array) -> pa.Array:
        return pc.utf8_lower(composed(_without_zero_fraction(as_text(cells))))

    return mask(pc.is_in(compared(column), compared(pa.array(wanted, pa.string()))))


def parse_clicks(column: pa.Array) -> Parsed:
    spelt = as_text(column).dictionary_encode()
    as_digit = r"^(?:(1)(?:[.,]0+)?(?:e[+-]?0+)?|(0)(?:[.,]0+)?(?:e[+-]?\d+)?)$"
    cells = pc.replace_substring_regex(pc.utf8_lower(spelt.dictionary), as_digit, r"\1\2")
    cells = cells.take(spelt.indices)
    clicked, not_clicked = mask(pc.is_in(cells, CLICKED)), mask(pc.is_in(cells, NOT_CLICKED))
    unread = ~(clicked | not_clicked)
    return Parsed(
        pa.array(clicked.astype(np.int32), mask=unread),
        {"not 0/1, true/false or yes/no": unread & mask(cells.is_valid())},
    )


def parse_numbers(column: pa.Array, decimal: str | None) -> Parsed:
    cells = as_text(column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column)
    cells, currencies = _amounts(_without(cells, NO_NUMBER))
    readable = cells
    is_typed = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    if decimal and not is_typed:
        group = "[,' \u00a0\u202f]" if decimal == "." else "[.' \u00a0\u202f]"
        pattern = (
            rf"^[+-]?(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:[{decimal}]\d*)?(?:[Ee][+-]?\d+)?$"
        )
        plain = pc.replace_substring(pc.replace_substring_regex(cells, group, ""), decimal, ".")
        readable = pc.if_else(pc.match_substring_regex(cells, pattern), plain, NO_TEXT)
    is_number = pc.match_substring_regex(readable, r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[Ee][+-]?\d+)?$")
    numbers = pc.if_else(is_number, readable, NO_TEXT).cast(pa.float64())
    unread = mask(cells.is_valid()) & ~mask(pc.is_finite(numbers))
    marked = unread & matching(cells, r"^[+-]?[\d.,' \x{a0}\x{202f}]+$")
    hint = (
        f"not a number with the decimal mark {decimal!r}"
        if decimal
        else ('a number with a comma or grouped digits; set `decimal` to "." or "," for this input')
    )
    return Parsed(numbers, {hint: marked, "not a finite number": unread}, currencies)


def parse_ratios(column: pa.Array, decimal: str | None) -> tuple[np.ndarray, float]:
    """Return the numbers without any `%`, NaN where there is none, and half their last digit."""
    cells = pc.replace_substring_regex(as_text(column), r"[\s\pZ]*%$", "")
    is_typed = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    mark = "." if is_typed else decimal or "."
    digits = pc.utf8_length(pc.extract_regex(cells, rf"[{mark}](?P<n>\d+)\D*$").flatten()[0])
    numbers = parse_numbers(cells, mark).values.to_numpy(zero_copy_only=False)
    return numbers, 0.5 / 10 ** (pc.max(digits).as_py() or 0)


def parse_counts(column: pa.Array, decimal: str | None) -> Parsed:
    """Whole numbers, so that `1,234` needs no `decimal`."""
    parsed = parse_numbers(column, decimal or ".")
    numbers, faults = parsed.values, parsed.faults
    if not decimal and pa.types.is_string(column.type):
        is_unclear = matching(as_text(column), r"^[1-9]\d{0,2}(\.\d{3})+$")
        faults = {'a count with a point; set `decimal` to "," or "."': is_unclear} | faults
    is_count = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.greater_equal(numbers, 0))
    is_count = pc.and_(is_count, pc.less_equal(numbers, MOST_COUNTED))
    faults[f"not a whole number from 0 to {MOST_COUNTED:,}"] = mask(pc.invert(is_count))
    return Parsed(pc.if_else(is_count, numbers, None).cast(pa.int32()), faults)


def split_cells(cells: pa.Array, separators: str) -> tuple[np.ndarray, pa.Array]:
    """Each item's row, and the items of cells such as `a|b` or `['a', 'b']`."""
    cells = cells.cast(pa.string())
    is_bracketed = pc.match_substring_regex(cells, r"(?s)^\[.*\]$")
    bare = pc.if_else(is_bracketed, pc.utf8_slice_codeunits(cells, 1, -1), cells)
    lists = pc.split_pattern_regex(bare, separator_pattern(separators))
    items = pc.utf8_trim(lists.flatten(), ITEM_WRAPPING)
    is_item = mask(pc.not_equal(items, ""))
    return pc.list_parent_indices(lists).to_numpy()[is_item], items.filter(pa.array(is_item))


def separator_pattern(separators: str) -> str:
    """Return a pattern for Arrow and Spark. It has the comma, with which lists are stored."""
    return "[," + "".join(f"\\x{{{ord(character):x}}}" for character in separators) + "]"


def _amounts(cells: pa.Array) -> tuple[pa.Array, set[str]]:
    """`9.50 USD` and `$9.50` without their currencies, and those."""
    if not matching(cells, CURRENCY).any():
        return cells, set()
    sign, before, number, after = pc.extract_regex(cells, AMOUNT).flatten()
    marks = pc.binary_join_element_wise(before, after, "").unique().drop_null()
    amounts = pc.coalesce(pc.binary_join_element_wise(sign, number, ""), cells)
    return amounts, set(marks.to_pylist()) - {""}


def parse_vectors(column: pa.Array) -> Parsed:
    cause = "not a list of finite numbers"
    is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if is_list and pa.types.is_floating(column.type.value_type):
        lists = column.cast(pa.list_(pa.float32()))
        is_bad = np.zeros(len(lists), bool)
        is_empty = ~mask(pc.greater(pc.list_value_length(lists), 0))
        is_bad[pc.list_parent_indices(lists).to_numpy()[~mask(pc.is_finite(lists.flatten()))]] = (
            True
        )
        return Parsed(
            lists.take(pa.array(np.arange(len(lists)), mask=is_bad | is_empty)), {cause: is_bad}
        )
    cells = as_text(column)
    vectors = [None if text is None else _vector(text) for text in cells.to_pylist()]
    values = pa.array(vectors, pa.list_(pa.float32()))
    return Parsed(values, {cause: mask(cells.is_valid()) & mask(values.is_null())})


def _vector(text: str) -> np.ndarray | None:
    # With commas in it, only they separate: "0,1 0,2" is refused, not read as four numbers.
    parts = text.strip("[]()").split("," if "," in text else None)
    try:
        vector = np.array(parts, np.float32)
    except ValueError:
        return None
    return vector if len(vector) and np.isfinite(vector).all() else None
