"""Adds up amounts within groups, which are given as numbers that count from 0."""

import numpy as np
import pandas as pd


def sum_by_group(group: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return one sum for each group. The rows are sorted by group, and may have further axes."""
    return np.add.reduceat(amounts, np.flatnonzero(np.diff(group, prepend=-1)))


def total_of_own_group(group: np.ndarray, amounts: np.ndarray | pd.Series) -> np.ndarray:
    """Return for each row the sum over its group. The rows are single numbers, in any order."""
    return np.bincount(group, amounts)[group]
