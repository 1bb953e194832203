"""Dates such as 05/03/2025, whose column must tell whether the day or the month comes first."""

import re
from collections.abc import Collection

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

DAY_FIRST, MONTH_FIRST = "day first", "month first"
# A date that cannot be read without an order.
EITHER = "either"
BEGINNING = r"^\d\d?[-/.]\d\d?[-/.]\d\d"
PARTS = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)(?:,?([ T].*))?$"
MONTHS = 12


def settled_order(orders: Collection[str]) -> str | None:
    shown = set(orders) - {EITHER}
    return shown.pop() if len(shown) == 1 else None


def with_year_first(spellings: pa.Array, order: str | None) -> tuple[pa.Array, set[str]]:
    """Respell the dates that can be read, and return what they tell of the order.

    Without an `order`, the spellings themselves may settle it.
    """
    if not pc.any(pc.match_substring_regex(spellings, BEGINNING)).as_py():
        return spellings, set()
    text = spellings.to_pandas()
    first, _, second, year, clock = (part for _, part in text.str.extract(PARTS).items())
    left, right = pd.to_numeric(first), pd.to_numeric(second)
    # 25/03/13 may begin with its year, so a short year is read only where the month is first.
    has_century = year.str.len() == 4
    shows = {
        DAY_FIRST: (left > MONTHS) & (right <= MONTHS) & has_century,
        MONTH_FIRST: (right > MONTHS) & (left <= MONTHS),
        EITHER: (left <= MONTHS) & (right <= MONTHS) & ((left != right) | ~has_century),
    }
    orders = {name for name, rows in shows.items() if rows.any()}
    order = order or settled_order(orders)
    is_day_first = shows[DAY_FIRST] | (has_century & ((left == right) | (order == DAY_FIRST)))
    is_month_first = shows[MONTH_FIRST] | (shows[EITHER] & (order == MONTH_FIRST))
    month, day = first.where(is_month_first, second), second.where(is_month_first, first)
    year = year.where(has_century, "20" + year)
    respelt = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + clock.fillna("")
    return pa.array(respelt.where(is_day_first | is_month_first, text), pa.string()), orders


def advice_for(value: str) -> str:
    """Return the patterns of `time_format` that fit the user's own value."""
    parts = re.match(PARTS, value)
    if not parts:
        return "day and month could be either way round; set `time_format`"
    separator = parts[2]
    year = parts[4]
    clock = value[parts.end(4) :]
    hour = "%I" if re.search(r"(?i)[ap]m", clock) else "%H"
    for pattern, code in [
        (r"(?<!^)(Z|[+-]\d\d:?\d\d)$", "%z"),
        (r"\d\d?:\d\d", f"{hour}:%M"),
        (r":\d\d", ":%S"),
        (r"(?<=[.,])\d+", "%f"),
        (r"(?i)[ap]m", "%p"),
        (r"UTC|GMT", "%Z"),
    ]:
        clock = re.sub(pattern, code, clock, count=1)
    end = f"{separator}{'%Y' if len(year) == 4 else '%y'}{clock}"
    return (
        f'day and month could be either way round; set `time_format` to "%d{separator}%m{end}" if '
        f'the day is first, or to "%m{separator}%d{end}"'
    )
