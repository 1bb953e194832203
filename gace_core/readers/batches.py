"""What every reader gives."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa


@dataclass
class RawBatch:
    columns: dict[str, pa.Array]
    """By configured name."""
    row_numbers: np.ndarray
    misaligned: dict[int, tuple[str, list[str]]] = field(default_factory=dict)
    """By position in the batch: the cause, and the cells that do not line up with the header."""
    open_line: int | None = None
    """The number of a file's last line if no line break ends it, so that it may have been cut."""
