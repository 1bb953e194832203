"""Cells with several categories. They are stored as text, and split wherever they are used."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.readers.values import split_cells


def tags_in(cells: Sequence[str | None] | np.ndarray, separators: str) -> pd.DataFrame:
    """`row` and `tag`, for each cell's distinct tags in alphabetical order."""
    rows, tags = split_cells(pa.array(cells, pa.string(), from_pandas=True), separators)
    pairs = pd.DataFrame({"row": rows, "tag": tags.to_numpy(zero_copy_only=False)})
    return pairs.drop_duplicates().sort_values(["row", "tag"])


def tag_matrix(
    cells: np.ndarray,
    separators: str,
    most: int,
    numbered: Callable[[np.ndarray], np.ndarray],
    unknown: np.generic,
) -> np.ndarray:
    """[cells, most]: the numbers of each cell's first known tags, padded with `unknown`."""
    pairs = tags_in(cells, separators)
    numbers = numbered(pairs["tag"].to_numpy())
    rows, numbers = pairs["row"].to_numpy()[numbers != unknown], numbers[numbers != unknown]
    place = np.arange(len(rows)) - np.searchsorted(rows, rows)
    matrix = np.full((len(cells), most), unknown)
    matrix[rows[place < most], place[place < most]] = numbers[place < most]
    return matrix
