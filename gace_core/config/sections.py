"""The base class and the kinds of value that all sections of the configuration share."""

import re
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
)

Share = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[int, Field(gt=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
FolderName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")]

SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def seconds_in(duration: str) -> int:
    match = re.fullmatch(r"0|(\d{1,6}) ?(s|m|min|h|d)", duration.strip().lower())
    if not match:
        raise ValueError(f"{duration!r} is not a duration such as 30s, 5m, 1h or 1d")
    return int(match[1]) * SECONDS[match[2]] if match[1] else 0


def _as_duration(text: str) -> str:
    seconds_in(text)
    return text


Duration = Annotated[str, AfterValidator(_as_duration)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )
