"""The one rule for when an ad is warm, and so has a vector that holds its own statistics."""

from typing import Any

from gace_core.config import Config


def is_warm(impressions_in_window: Any, config: Config) -> Any:
    """Apply the rule to a number, an array or a Spark column."""
    return impressions_in_window >= config.nightly.warm_after
