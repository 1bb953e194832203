"""The typed columns that an input's rows get, and how each is parsed from the user's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gace_core.config.inputs import (
    BID_COLUMNS,
    MILLION,
    TEXT_KINDS,
    UNKNOWN_IN_ADVANCE,
    Input,
    UsersInput,
    as_list,
)
from gace_core.readers import times, values

# The value of `latest_by`.
LATEST = "_latest"
# The values of the columns that break totals down.
BREAKDOWN = "_breakdown"
# The values of the columns that repeat totals.
SEGMENT = "_segment"

Parser = Callable[[pa.Array], values.Parsed]


@dataclass(frozen=True)
class Field:
    name: str
    columns: list[str]
    """Its names in the user's files: none if it is not configured, and several for a joined id."""
    type: pa.DataType
    parse: Parser
    required: bool


def fields_of(source: Input, zone: str, date_order: str | None) -> list[Field]:
    numbers = partial(values.parse_numbers, decimal=source.decimal)
    instants = partial(times.parse_times, source=source, zone=zone, order=date_order)
    roles: dict[str, tuple[pa.DataType, Parser]] = {
        "time": (times.INSTANT, instants),
        "click": (pa.int32(), values.parse_clicks),
        "embedding": (pa.list_(pa.float32()), values.parse_vectors),
        "weight": (pa.float64(), partial(_within, numbers, 0, 1e9)),
        "baseline_score": (pa.float64(), partial(_within, numbers, 0, 1)),
        "position": (pa.float64(), partial(_within, numbers, 0, 1e6)),
        "conversions": (pa.float64(), partial(_within, partial(_as_amount, numbers), 0, 1e9)),
        "value": (pa.float64(), numbers),
        "cost": (pa.float64(), numbers),
    }
    roles |= dict.fromkeys(BID_COLUMNS, (pa.float64(), partial(_within, numbers, 0, 1e15)))
    if source.has_totals:
        counts = partial(values.parse_counts, decimal=source.decimal)
        roles |= {"count": (pa.int32(), counts), "click": (pa.int32(), counts)}
    if not isinstance(source, UsersInput):
        roles["user_id"] = (pa.string(), _as_visitors)
    # An order's further lines need not repeat what it came from.
    optional = [*UNKNOWN_IN_ADVANCE, *BID_COLUMNS]
    optional += ["ad_id", "impression_id"] if "conversion_id" in source.roles else []
    fields = [
        Field(
            name,
            as_list(columns),
            *roles.get(name, (pa.string(), values.parse_ids)),
            required=name not in optional,
        )
        for name, columns in source.roles.items()
    ]
    for name, column in source.features(*TEXT_KINDS).items():
        fields.append(Field(name, [column], pa.string(), values.parse_text, required=False))
    for name, column in source.features("numeric").items():
        fields.append(Field(name, [column], pa.float64(), numbers, required=False))
    for name, column in source.features("vectors").items():
        fields.append(Field(name, [column], *roles["embedding"], required=False))
    if source.latest_by:
        # A tool's own stamp seldom has the format of the platform's dates.
        plain = partial(instants, source=source.model_copy(update={"time_format": None}))
        parse = partial(_as_rank, numbers, [plain, instants] if source.time_format else [instants])
        fields.append(Field(LATEST, [source.latest_by], pa.float64(), parse, required=False))
    return [
        replace(field, parse=partial(_of_millionths, field.parse))
        if any(map(source.is_in_micros, field.columns))
        else field
        for field in fields
    ]


def _of_millionths(numbers: Parser, column: pa.Array) -> values.Parsed:
    parsed = numbers(column)
    return replace(parsed, values=pc.divide(parsed.values, MILLION))


def _as_visitors(column: pa.Array) -> values.Parsed:
    """A blank stands for a visitor without an id."""
    parsed = values.parse_ids(column)
    return values.Parsed(parsed.values.fill_null(values.NO_USER), parsed.faults)


def _within(numbers: Parser, low: float, high: float, column: pa.Array) -> values.Parsed:
    parsed = numbers(column)
    outside = pc.or_(pc.less(parsed.values, low), pc.greater(parsed.values, high))
    parsed.faults[f"not between {low:g} and {high:g}"] = values.mask(outside)
    return parsed


def _as_amount(numbers: Parser, column: pa.Array) -> values.Parsed:
    """A yes stands for one, and a no for none."""
    parsed, flags = numbers(column), values.parse_clicks(column).values.cast(pa.float64())
    is_flag = values.mask(flags.is_valid())
    faults = {cause: rows & ~is_flag for cause, rows in parsed.faults.items()}
    return values.Parsed(pc.coalesce(parsed.values, flags), faults)


def _as_rank(numbers: Parser, clocks: list[Parser], column: pa.Array) -> values.Parsed:
    """A number stands for itself, and a time for its microseconds."""
    as_times = [parse(column) for parse in clocks]
    micros = (parsed.values.cast(pa.int64()).cast(pa.float64(), safe=False) for parsed in as_times)
    ranks = pc.coalesce(numbers(column).values, *micros)
    is_unread = values.mask(ranks.is_null())
    faults = {cause: rows & is_unread for cause, rows in as_times[0].faults.items()}
    return values.Parsed(ranks, faults, date_orders=as_times[0].date_orders)
