"""Validates a batch of raw rows: each comes out typed, or with the reason why it is unusable."""

import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.config.inputs import (
    TEXT_KINDS,
    AdsInput,
    ImpressionsInput,
    Input,
    LogInput,
    ReportedAdsInput,
    as_list,
    header_key,
)
from gace_core.errors import InputError
from gace_core.ingest import report_lines
from gace_core.ingest.fields import BREAKDOWN, SEGMENT, Field, fields_of
from gace_core.ingest.impossible_readings import Figures, figures_of
from gace_core.ingest.lists import one_row_each, request_ids
from gace_core.ingest.long_periods import require_single_days
from gace_core.readers import platforms, times, values
from gace_core.readers.batches import RawBatch
from gace_core.readers.date_orders import DAY_FIRST, MONTH_FIRST
from gace_core.readers.headers import usual_breakdowns
from gace_core.readers.selectors import file_columns, with_selected

WITHOUT_COLUMN = {"user_id": values.NO_USER, "page_id": values.ONLY_PAGE}
# Local times that are taken for UTC run up to 14 hours ahead.
CLOCK_SLACK = timedelta(days=1)
# A platform books a click on its own day, which may have few impressions or none.
MOST_LATE_CLICKS = 3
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


@dataclass
class Findings:
    """The facts that a file shows beside its rows."""

    currencies: set[tuple[str, str]] = field(default_factory=set)
    """Each column with each currency that occurs in it."""
    date_orders: set[str] = field(default_factory=set)
    not_chosen: int = 0
    """The rows that `where` leaves out."""
    report_lines: int = 0
    figures: Figures = field(default_factory=Figures)
    next_page: str | None = None
    has_segments: bool = False
    """Whether a column repeats the impressions of its totals."""
    has_spaced_ids: bool = False
    """Whether it is a report whose ads go by their names."""

    def __add__(self, other: "Findings") -> "Findings":
        # Adding counters would drop the sums that are zero.
        figures = self.figures.copy()
        figures.update(other.figures)
        return Findings(
            self.currencies | other.currencies,
            self.date_orders | other.date_orders,
            self.not_chosen + other.not_chosen,
            self.report_lines + other.report_lines,
            figures,
            self.next_page or other.next_page,
            self.has_segments or other.has_segments,
            self.has_spaced_ids or other.has_spaced_ids,
        )


class Validator:
    def __init__(self, source: Input, zone: str, has_click_events: bool = False) -> None:
        self.source = source
        self.zone = zone
        self.has_click_events = has_click_events
        self._by_date_order = {
            order: fields_of(source, zone, order) for order in (None, DAY_FIRST, MONTH_FIRST)
        }
        self.fields = self._by_date_order[None]
        self._breakdown = source.breakdown if isinstance(source, ImpressionsInput) else []
        named = [column for item in self.fields for column in item.columns]
        end = as_list(source.columns.end) if isinstance(source, ImpressionsInput) else []
        self._named = [*named, *source.where, *self._breakdown, *end]
        self.columns = file_columns(self._named)
        typed = [(item.name, item.type) for item in self.fields]
        typed += [(BREAKDOWN, pa.string()), (SEGMENT, pa.string())] * source.has_totals
        self.schema = pa.schema([*typed, ("day", pa.date32()), *PROVENANCE])

    def check(
        self, batch: RawBatch, path: str, checksum: str, date_order: str | None = None
    ) -> tuple[pa.RecordBatch, Findings]:
        source, delivered = self.source, len(batch.row_numbers)
        batch = self._with_selected(self._chosen(with_selected(batch, source.where)))
        parents, findings = np.arange(len(batch.row_numbers)), Findings(next_page=batch.next_page)
        findings.not_chosen = delivered - len(parents)
        listed: dict[str, pa.Array] = {}
        faults: dict[str, np.ndarray] = {}
        is_list = isinstance(source, ImpressionsInput) and source.lists
        if isinstance(source, ImpressionsInput) and is_list:
            parents, listed, faults = one_row_each(batch, source.columns, self.has_click_events)
        size = len(parents)
        reasons = np.full(len(batch.row_numbers), None, object)
        for position, (cause, _) in batch.misaligned.items():
            reasons[position] = cause
        reasons, usable = reasons[parents], ~batch.is_misaligned[parents]

        def reject(rows_by_cause: dict[str, np.ndarray], prefix: str = "") -> None:
            for cause, rows in rows_by_cause.items():
                reasons[rows & usable] = prefix + cause
                usable[rows] = False

        reject(faults)
        out, raw = {}, self._with_zeros(batch.columns) if source.has_totals else batch.columns
        for item in self._by_date_order[date_order]:
            parts = []
            for column in item.columns:
                cells = raw[column].take(parents) if is_list else raw[column]
                parsed = _parse(item, column, listed.get(item.name, cells), path)
                parts.append(parsed.values)
                findings.currencies |= {(column, currency) for currency in parsed.currencies}
                findings.date_orders |= parsed.date_orders
                reject(parsed.faults, f"column {column!r}: ")
            if not parts:
                parts = [listed.get(item.name, pa.repeat(self._without_column(item), size))]
            out[item.name] = parts[0] if len(parts) == 1 else values.joined_ids(parts)
        reject(self._misplaced(out))
        if is_list and not source.roles["request_id"]:
            out["request_id"] = request_ids(parents, out["user_id"], out["time"], out["ad_id"])
        if isinstance(source, LogInput):
            out["day"] = times.local_days(out["time"], self.zone)
        if source.has_totals:
            segments = platforms.usual("repeating", batch.columns)
            breakdown = [name for name in self._breakdown_columns(batch) if name not in segments]
            out[BREAKDOWN], out[SEGMENT] = _joined(batch, breakdown), _joined(batch, segments)
            findings.has_segments = bool(segments)
        if source.has_totals or isinstance(source, ReportedAdsInput):
            findings.has_spaced_ids = bool(values.matching(out["ad_id"], r"\pZ").any())
        out["source"] = pa.repeat(checksum, size)
        out["source_file"] = pa.repeat(path, size)
        out["source_row"] = pa.array(batch.row_numbers[parents], pa.int64())
        if not usable.all():
            records = _records(batch, np.unique(parents[~usable]))
            out["record"] = records.take(pa.array(parents, mask=usable))
            out["reason"] = pa.array(reasons, pa.string())
        arrays = [out.get(item.name, pa.nulls(size, item.type)) for item in self.schema]
        rows = pa.RecordBatch.from_arrays(arrays, schema=self.schema)
        if is_list:
            return rows, findings
        is_skipped = self._is_report_line(batch, out, ~usable)
        findings.report_lines = int(is_skipped.sum())
        findings.figures = figures_of(batch, out, usable & ~is_skipped, source)
        if isinstance(source, ImpressionsInput) and source.has_totals:
            parse = partial(times.parse_times, source=source, zone=self.zone, order=date_order)
            is_row = ~is_skipped & ~batch.is_misaligned
            require_single_days(batch.filter(is_row), source, parse, self.zone, path)
        return rows.filter(~is_skipped) if findings.report_lines else rows, findings

    def _with_selected(self, batch: RawBatch) -> RawBatch:
        numbers = [item for item in self.fields if item.type in (pa.int32(), pa.float64())]
        amounts = [name for item in numbers for name in item.columns]
        roles = self.source.roles.values()
        ids = [name for names in roles for name in as_list(names) if name not in amounts]
        return with_selected(batch, self._named, amounts, ids)

    def _chosen(self, batch: RawBatch) -> RawBatch:
        """A row whose cells do not line up may be one of ours, and so stays to be rejected."""
        fits = [
            values.is_among(batch.columns[n], wanted) for n, wanted in self.source.where.items()
        ]
        return batch.filter(np.all(fits, axis=0) | batch.is_misaligned) if fits else batch

    def _without_column(self, item: Field) -> pa.Scalar:
        label = {"click": int(not self.has_click_events)}
        return pa.scalar((WITHOUT_COLUMN | label).get(item.name), item.type)

    def _with_zeros(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Platforms leave the clicks blank where there were none, and an idle day's count too."""
        count, click = (str(self.source.roles[role]) for role in ("count", "click"))
        has_no_count, has_no_click = (values.is_blank(columns[name]) for name in (count, click))
        blanks = {click: has_no_click, count: has_no_count & has_no_click}
        return columns | {
            name: pc.if_else(rows, pa.scalar("0"), values.as_text(columns[name]))
            for name, rows in blanks.items()
            if rows.any()
        }

    def _breakdown_columns(self, batch: RawBatch) -> list[str]:
        return sorted({*self._breakdown, *usual_breakdowns(batch.columns)}, key=header_key)

    def _is_report_line(
        self, batch: RawBatch, rows: dict[str, pa.Array], is_unusable: np.ndarray
    ) -> np.ndarray:
        is_added = report_lines.is_footer(batch, is_unusable)
        if self.source.has_totals or isinstance(self.source, ReportedAdsInput):
            roles = [self.source.roles.get(role) for role in ("time", "page_id")]
            names = [*self._breakdown_columns(batch), *map(str, filter(None, roles))]
            ignored = [batch.columns[name] for name in names]
            # The ads' section does not know the log's breakdown, and so goes by its own columns.
            batch = batch if self.source.has_totals else replace(batch, sheet=[])
            is_added = is_added | (report_lines.is_sum(batch, rows, ignored) & ~batch.is_misaligned)
        return is_added

    def _misplaced(self, columns: dict[str, pa.Array]) -> dict[str, np.ndarray]:
        """Return, by cause, the readable rows that are no record of this input."""
        source, key = self.source, self.fields[0]
        if not isinstance(source, LogInput):
            is_total = values.matching(columns[key.name], report_lines.TOTAL)
            for name in source.features(*TEXT_KINDS):
                is_total = is_total & values.mask(columns[name].is_null())
            faults = {f"column {source.roles[key.name]!r}: a row of totals; delete it": is_total}
            if isinstance(source, AdsInput) and len(source.bids) > 1:
                bids = sum(values.mask(pc.greater(columns[name], 0)) for name in source.bids)
                cause = f"columns {list(source.bids.values())}: an ad has more than one bid"
                faults[cause] = np.greater(bids, 1)
            return faults
        ahead = pc.greater(columns["time"], pa.scalar(datetime.now(UTC) + CLOCK_SLACK))
        faults = {f"column {source.columns.time!r}: a time in the future": values.mask(ahead)}
        if source.has_totals:
            count, click = source.roles["count"], source.roles["click"]
            surplus = pc.subtract(columns["click"], columns["count"])
            faults[f"column {click!r}: more clicks than {count!r} has impressions"] = values.mask(
                pc.and_(pc.greater(surplus, MOST_LATE_CLICKS), pc.greater(columns["count"], 0))
            )
        if isinstance(source, ImpressionsInput) and source.negatives:
            cause = "an unclicked row, though impressions.negatives says that all are clicks"
            faults[cause] = values.mask(pc.equal(columns["click"], 0))
        return faults


def _joined(batch: RawBatch, names: list[str]) -> pa.Array:
    cells = [values.as_text(batch.columns[name]).fill_null("") for name in names]
    return values.joined_ids(cells) if cells else pa.repeat("", len(batch.row_numbers))


def _parse(item: Field, name: str, column: pa.Array, path: str) -> values.Parsed:
    try:
        parsed = item.parse(column)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"{path}: column {name!r} ({column.type}) cannot be read as {item.name}: {error}"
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
