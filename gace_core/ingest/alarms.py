"""Changes that are more likely a broken export than the world. They stop a job until accepted."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gace_core import storage
from gace_core.errors import InputError
from gace_core.warehouse.tables import Warehouse

# Standard errors. Chance goes so far once in 15,000 times.
BEYOND_CHANCE = 4
# A handful of rows may leave a table of any size.
FEWEST_LOST = 4
MOST_SHOWN = 10


@dataclass(frozen=True)
class Alarm:
    text: str
    subject: str | None = None
    """Names one that stays true of the stored rows, and so is accepted once for all jobs."""
    file: str | None = None
    """The file of the log that is to blame, if one is."""
    is_of_empty_day: bool = False
    is_of_volume: bool = False
    """A day has far more or fewer impressions than usual, which some large ads may explain."""

    def __str__(self) -> str:
        return f"{self.file}: {self.text}" if self.file else self.text


class BrokenInputs(InputError):
    def __init__(self, message: str, alarms: Sequence[Alarm]) -> None:
        super().__init__(message)
        self._alarms = list(alarms)
        self.causes = {alarm.file: alarm.text for alarm in alarms if alarm.file}
        self.has_empty_days = any(alarm.is_of_empty_day for alarm in alarms)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would otherwise call the constructor with the message alone."""
        return type(self), (*self.args, self._alarms), vars(self)


def is_far(new: float, usual: float, factor: float) -> bool:
    return max(new, usual) >= factor * min(new, usual)


def count_is_off(new: int, usual: int, factor: float) -> bool:
    return is_far(new, usual, factor) and abs(new - usual) > BEYOND_CHANCE * math.sqrt(new + usual)


def is_sudden_loss(left: int, before: int, max_loss: float) -> bool:
    return before - left >= FEWEST_LOST and before - left > max_loss * before


def blank_columns(
    table: str, rows: int, filled: Mapping[str, int], usual: Mapping[str, float], factor: float
) -> Iterator[Alarm]:
    """The columns that have far fewer values than their usual share of the rows."""
    for column, share in usual.items():
        count = filled.get(column)
        if count is not None and is_sudden_loss(count, round(share * rows), 1 - 1 / factor):
            yield Alarm(
                f"{table} column {column!r} has a value in {count / rows:.0%} of the rows, "
                f"against {share:.0%} before"
            )


def require_accepted(warehouse: Warehouse, alarms: Sequence[Alarm], accept: bool) -> list[str]:
    """Refuses any that was not accepted before. With `accept`, notes them and returns remarks."""
    path = warehouse.stamp("accepted")
    accepted = storage.read_json(path) or []
    fresh = [alarm for alarm in dict.fromkeys(alarms) if alarm.subject not in accepted]
    texts = [str(alarm) for alarm in fresh[:MOST_SHOWN]]
    if len(fresh) > MOST_SHOWN:
        texts.append(f"and {len(fresh) - MOST_SHOWN:,} more")
    if fresh and not accept:
        raise BrokenInputs(
            "\n  ".join(
                ["the inputs look broken, so none of them was stored or published:", *texts]
            )
            + "\nMend the files. If they are right, or a day is lost for good, give --accept to "
            "`gace ingest` or to the command that publishes.",
            fresh,
        )
    if subjects := [alarm.subject for alarm in fresh if alarm.subject]:
        storage.write_json(path, accepted + subjects)
    return [f"Accepted: {text}." for text in texts]
