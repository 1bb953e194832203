"""Refuses totals of weeks or longer periods, which would be taken for those of their first day."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from itertools import pairwise

from gace_core.config.inputs import ImpressionsInput, header_key
from gace_core.errors import InputError
from gace_core.ingest.alarms import Alarm
from gace_core.ingest.fields import Parser
from gace_core.readers import periods, values
from gace_core.readers.batches import RawBatch
from gace_core.readers.headers import BY_DAY

WEEK = 7


def require_single_days(
    batch: RawBatch, source: ImpressionsInput, parse_times: Parser, zone: str, path: str
) -> None:
    """Refuse a report whose own columns say that a row covers more than a day."""
    time = source.columns.time
    if not len(batch.row_numbers) or _is_declared_daily(source):
        return

    def refusal(row: int, evidence: str) -> InputError:
        return InputError(
            f"{path} row {batch.row_numbers[row]}: {evidence}, but a row may cover only one day. "
            f"{BY_DAY}. {_if_daily(source)} Nothing was changed."
        )

    starts = values.as_text(batch.columns[time])
    if (is_range := values.matching(starts, periods.TWO_DATES)).any():
        row = int(is_range.argmax())
        raise refusal(row, f"column {time!r} has the period {starts[row].as_py()[:60]!r}")
    if end := source.columns.end or periods.end_column(time, batch.columns):
        first, last = (parse_times(batch.columns[name]).values for name in (time, end))
        if (is_longer := periods.covers_several_days(first, last, end, zone)).any():
            row, ends = int(is_longer.argmax()), values.as_text(batch.columns[end])
            raise refusal(row, f"it runs from {starts[row]} to {ends[row]} (column {end!r})")
    elif periods.names_a_longer_period(time):
        raise refusal(0, f"column {time!r} says that its totals are not by day")


def weekly_or_monthly(
    dates_by_path: Mapping[str, Collection[date]], source: ImpressionsInput
) -> Iterator[Alarm]:
    """Yield an alarm for each report whose dates alone say so. An ad may also run on Mondays."""
    for path, dates in dates_by_path.items() if not _is_declared_daily(source) else ():
        steps = [(later - earlier).days for earlier, later in pairwise(sorted(dates))]
        # A report's first week or month is cut at its start, wherever that lies.
        if period := _period(steps[1:] if len(steps) > 2 else steps):
            yield Alarm(
                f"its {len(dates)} dates lie {period} apart, so its rows seem to be totals of "
                f"{period}. {BY_DAY}. {_if_daily(source).removesuffix('.')}",
                file=path,
            )


def _period(steps: list[int]) -> str | None:
    """Two late corrections may lie any number of days apart, so other periods take three dates."""
    if steps and all(28 <= step <= 31 for step in steps):
        return "a month"
    if set(steps) == {WEEK}:
        return "a week"
    is_regular = len(steps) > 1 and len(set(steps)) == 1 and steps[0] > WEEK
    return f"{steps[0]} days" if is_regular else None


def _is_declared_daily(source: ImpressionsInput) -> bool:
    return header_key(source.columns.end or "") == header_key(source.columns.time)


def _if_daily(source: ImpressionsInput) -> str:
    return f"If each row is one day's, name {source.columns.time!r} as `columns.end` too."
