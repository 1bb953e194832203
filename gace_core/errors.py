import difflib
import errno
import os
import tempfile
import traceback
from collections.abc import Collection, Iterable


class InputError(Exception):
    """A fault in the user's files or configuration: shown as one message, with exit status 2."""

    exit_status = 2


class CandidateRefused(InputError):
    """A version has not passed validation. Its status tells a scheduler not to try again."""

    exit_status = 3


def full_disk_message(error: BaseException) -> str | None:
    """Return one line if a full disk lies behind the error. Java and Rust tell only by its text."""
    story = "".join(traceback.format_exception(error))
    for cause in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)):
        if cause in story:
            return (
                f"{cause}. Make room for the warehouse and in {tempfile.gettempdir()}, and run "
                "this again."
            )
    return None


def nearest(name: str, known: Collection[str], least_likeness: float = 0) -> str | None:
    """Return the known name that is most like this one, whatever the letter case."""
    by_lower_case = {other.lower(): other for other in sorted(known)}
    close = difflib.get_close_matches(name.lower(), by_lower_case, 1, least_likeness)
    return by_lower_case[close[0]] if close else None


def require_known(key: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            # A guess that is nothing like the name would mislead.
            close = nearest(name, known, 0.5)
            guess = f"the nearest is {close!r}, of" if close else "choose from"
            raise InputError(f"{key}: {name!r} is unknown; {guess} {', '.join(known)}")
