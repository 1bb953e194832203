import difflib
from collections.abc import Collection, Iterable


class InputError(Exception):
    """A fault in the user's files or configuration: shown as one message, with exit status 2."""


def require_known(key: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name.lower(), known, 1, cutoff=0)[0]
            raise InputError(
                f"{key}: {name!r} is unknown; the nearest is {nearest!r}, of {', '.join(known)}"
            )
