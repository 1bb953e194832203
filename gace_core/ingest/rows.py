"""Validates a batch of raw rows: each comes out typed, or with the reason why it is unusable."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.config.inputs import TEXT_KINDS, ImpressionsInput, Input, ReportedAdsInput
from gace_core.errors import InputError
from gace_core.ingest.lists import one_row_each, request_ids
from gace_core.readers import times, values
from gace_core.readers.batches import RawBatch

SUM_LABEL = r"(?i)^((grand |sub)?totals?|sum|summe|gesamt|合计|总计)"
TOTAL = f"{SUM_LABEL}:?$"
WITHOUT_COLUMN = {"user_id": values.NO_USER, "page_id": values.ONLY_PAGE, "click": 1}
# Local times that are taken for UTC run up to 14 hours ahead.
CLOCK_SLACK = timedelta(days=1)
MAX_RECORD_LENGTH = 200_000
PROVENANCE = pa.schema(
    {
        "source": pa.string(),
        "source_file": pa.string(),
        "source_row": pa.int64(),
        "record": pa.string(),
        "reason": pa.string(),
    }
)


@dataclass(frozen=True)
class Field:
    name: str
    column: str | None
    """Its name in the user's files; None for an optional field that is not configured."""
    type: pa.DataType
    parse: Callable[[pa.Array], values.Parsed]
    required: bool


class Validator:
    def __init__(self, source: Input, zone: str) -> None:
        self.source, self.zone = source, zone
        self.fields = _fields(source, zone)
        self.columns = list(dict.fromkeys(item.column for item in self.fields if item.column))
        typed = [(item.name, item.type) for item in self.fields]
        self.schema = pa.schema([*typed, ("day", pa.date32()), *PROVENANCE])

    def check(
        self, batch: RawBatch, path: str, checksum: str
    ) -> tuple[pa.RecordBatch, set[tuple[str, str]]]:
        """The rows, and each (column, currency) that occurs in them."""
        source, parents = self.source, np.arange(len(batch.row_numbers))
        own: dict[str, pa.Array] = {}
        faults: dict[str, np.ndarray] = {}
        is_list = isinstance(source, ImpressionsInput) and source.lists
        if isinstance(source, ImpressionsInput) and is_list:
            parents, own, faults = one_row_each(batch, source.columns)
        size, currencies = len(parents), set()
        reasons = np.full(len(batch.row_numbers), None, object)
        for position, (cause, _) in batch.misaligned.items():
            reasons[position] = cause
        reasons, usable = reasons[parents], ~np.isin(parents, list(batch.misaligned))

        def reject(found: dict[str, np.ndarray], prefix: str = "") -> None:
            for cause, rows in found.items():
                reasons[rows & usable] = prefix + cause
                usable[rows] = False

        reject(faults)
        out = {}
        for item in self.fields:
            if item.name in own:
                cells = own[item.name]
            elif item.column:
                cells = batch.columns[item.column]
                cells = cells.take(parents) if is_list else cells
            else:
                out[item.name] = pa.repeat(
                    pa.scalar(WITHOUT_COLUMN.get(item.name), item.type), size
                )
                continue
            parsed = _parse(item, cells, path)
            out[item.name] = parsed.values
            currencies |= {(str(item.column), currency) for currency in parsed.currencies}
            reject(parsed.faults, f"column {item.column!r}: ")
        reject(self._misplaced(out))
        if is_list and not source.roles["request_id"]:
            out["request_id"] = request_ids(parents, out["user_id"], out["time"], out["ad_id"])
        if isinstance(self.source, ImpressionsInput):
            out["day"] = times.local_days(out["time"], self.zone)
        out["source"] = pa.repeat(checksum, size)
        out["source_file"] = pa.repeat(path, size)
        out["source_row"] = pa.array(batch.row_numbers[parents], pa.int64())
        if not usable.all():
            records = _records(batch, np.unique(parents[~usable]))
            out["record"] = records.take(pa.array(parents, mask=usable))
            out["reason"] = pa.array(reasons, pa.string())
        arrays = [out.get(item.name, pa.nulls(size, item.type)) for item in self.schema]
        rows = pa.RecordBatch.from_arrays(arrays, schema=self.schema)
        if isinstance(source, ReportedAdsInput) or "count" in source.roles:
            rows = rows.filter(~_is_sum_line(rows) | np.isin(parents, list(batch.misaligned)))
        return rows, currencies

    def _misplaced(self, columns: dict[str, pa.Array]) -> dict[str, np.ndarray]:
        """For each cause, the readable rows that are no record of this input."""
        source, key = self.source, self.fields[0]
        if isinstance(source, ImpressionsInput):
            ahead = pc.greater(columns["time"], pa.scalar(datetime.now(UTC) + CLOCK_SLACK))
            found = {f"column {source.columns.time!r}: a time in the future": values.mask(ahead)}
            if count := source.columns.count:
                cause = (
                    f"column {source.columns.click!r}: more clicks than {count!r} has impressions"
                )
                found[cause] = values.mask(pc.greater(columns["click"], columns["count"]))
            if source.negatives:
                cause = "an unclicked row, though impressions.negatives says that all are clicks"
                found[cause] = values.mask(pc.equal(columns["click"], 0))
            return found
        is_total = values.matching(columns[key.name], TOTAL)
        for name in source.features(*TEXT_KINDS):
            is_total = is_total & values.mask(columns[name].is_null())
        return {f"column {key.column!r}: a row of totals; delete it": is_total}


def _is_sum_line(rows: pa.RecordBatch) -> np.ndarray:
    """A platform ends its report with the sums of its rows, which have neither a time nor an ad."""
    is_no_ad = values.mask(rows["ad_id"].is_null()) | values.matching(rows["ad_id"], SUM_LABEL)
    return is_no_ad & values.mask(rows["time"].is_null())


def _parse(item: Field, column: pa.Array, path: str) -> values.Parsed:
    try:
        parsed = item.parse(column)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"{path}: column {item.column!r} ({column.type}) cannot be read as {item.name}: {error}"
        ) from None
    if item.required:
        parsed.faults["missing"] = values.mask(parsed.values.is_null())
    return parsed


def _records(batch: RawBatch, positions: np.ndarray) -> pa.Array:
    records = np.full(len(batch.row_numbers), None, object)
    cells = {}
    for name, column in batch.columns.items():
        chosen = column.take(positions)
        is_time = pa.types.is_temporal(column.type)
        cells[name] = (chosen.cast(pa.string()) if is_time else chosen).to_pylist()
    for index, position in enumerate(positions):
        record: object = {name: column[index] for name, column in cells.items()}
        if position in batch.misaligned:
            record = batch.misaligned[position][1]
        records[position] = json.dumps(record, ensure_ascii=False, default=str)[:MAX_RECORD_LENGTH]
    # `forget` looks for users' ids in their composed form.
    return values.composed(pa.array(records, pa.string()))


def _fields(source: Input, zone: str) -> list[Field]:
    numbers = partial(values.parse_numbers, decimal=source.decimal)

    def within(low: float, high: float, column: pa.Array) -> values.Parsed:
        parsed = numbers(column)
        outside = pc.or_(pc.less(parsed.values, low), pc.greater(parsed.values, high))
        parsed.faults[f"not between {low:g} and {high:g}"] = values.mask(outside)
        return parsed

    roles: dict[str, tuple[pa.DataType, Callable[[pa.Array], values.Parsed]]] = {
        "time": (times.INSTANT, partial(times.parse_times, source=source, zone=zone)),
        "click": (pa.int32(), values.parse_clicks),
        "embedding": (pa.list_(pa.float32()), values.parse_vectors),
        "weight": (pa.float64(), partial(within, 0, 1e9)),
        "baseline_score": (pa.float64(), partial(within, 0, 1)),
    }
    if "count" in source.roles:
        counts = pa.int32(), partial(values.parse_counts, decimal=source.decimal)
        roles |= {"count": counts, "click": counts}
    fields = [
        Field(name, column, *roles.get(name, (pa.string(), values.parse_ids)), required=True)
        for name, column in source.roles.items()
    ]
    for name, column in source.features(*TEXT_KINDS).items():
        fields.append(Field(name, column, pa.string(), values.parse_text, required=False))
    for name, column in source.features("numeric").items():
        fields.append(Field(name, column, pa.float64(), numbers, required=False))
    return fields
