"""The version of all that gace stores, and the hashes by which stages know their work."""

import hashlib
import json
from typing import Any

from gace_core.errors import InputError

FORMAT_VERSION = 5
INDEX_FOLDER = "index"
# An export's totals also hold the figures as they stood in each of so many earlier weeks.
RECORD_WEEKS = 4
WEEK_DAYS = 7


def require_known_format(version: int, place: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{place} has format version {version}, and this gace reads up to {FORMAT_VERSION}: "
            "upgrade gace"
        )


def fingerprint(*parts: Any) -> str:
    """Equal for equal settings and inputs: how a stage knows that it is up to date."""
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
