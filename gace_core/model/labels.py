"""The two things that gace predicts: an impression's click, and a click's conversions."""

from typing import Final, Literal

Label = Literal["click", "conversion"]
CLICK: Final = "click"
CONVERSION: Final = "conversion"
