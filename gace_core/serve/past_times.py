"""Refuses to score a time whose clicks the model already knows."""

from datetime import datetime
from zoneinfo import ZoneInfo

from gace_core.errors import InputError
from gace_core.model.live.clock import SECOND, now

# Clocks differ, and a request may wait in a queue while a newer export is loaded.
MOST_BEHIND = 300 * SECOND


def require_not_past(subject: str, instant: int, known_until: int, zone: str) -> None:
    """A night that is run for today knows nothing beyond the present, so now always passes."""
    known_until = min(known_until, now())
    if instant >= known_until - MOST_BEHIND:
        return
    asked, known = (
        datetime.fromtimestamp(at // SECOND, ZoneInfo(zone)).isoformat(" ")
        for at in (instant, known_until)
    )
    raise InputError(
        f"{subject}: {asked} lies before {known}, until when clicks count, so the score would hold "
        "its own label. For the past, use `join_as_of(statistics=True)`, or the scores that "
        "`gace evaluate` writes to `predictions`. Leave the time out to score for now."
    )
