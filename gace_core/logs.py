"""Messages to the user, from any process."""

import logging

log = logging.getLogger("gace")
HEARTBEAT_SECONDS = 15


def printable(text: str) -> str:
    """Users' text for a terminal, which would act on control characters."""
    return "".join(character if character.isprintable() else " " for character in text)
