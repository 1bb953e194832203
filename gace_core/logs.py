"""Messages to the user, from any process."""

import logging
import sys

log = logging.getLogger("gace")
HEARTBEAT_SECONDS = 15


def log_to_stderr() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def printable(text: str) -> str:
    """Users' text for a terminal, which would act on control characters."""
    return "".join(character if character.isprintable() else " " for character in text)
