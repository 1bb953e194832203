import difflib
from collections.abc import Collection, Iterable


class InputError(Exception):
    """A fault in the user's files or configuration: shown as one message, with exit status 2."""


def nearest(name: str, known: Collection[str]) -> str:
    """Return the known name that is most like this one, whatever the letter case."""
    by_lower_case = {other.lower(): other for other in sorted(known)}
    return by_lower_case[difflib.get_close_matches(name.lower(), by_lower_case, 1, cutoff=0)[0]]


def require_known(key: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            # A guess that is nothing like the name would mislead.
            is_close = difflib.get_close_matches(
                name.lower(), [one.lower() for one in known], 1, 0.5
            )
            guess = f"the nearest is {nearest(name, known)!r}, of" if is_close else "choose from"
            raise InputError(f"{key}: {name!r} is unknown; {guess} {', '.join(known)}")
