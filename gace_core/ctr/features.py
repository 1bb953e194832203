"""The ordinary fields of a CTR model, and how a row's values become indices and numbers."""

import zlib
from functools import cached_property
from itertools import count

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from gace_core.arrays import to_numpy
from gace_core.knowledge.attributes import standardize

UNKNOWN = 0


class FeatureSpace(BaseModel, frozen=True):
    """Frozen with a model. All categories share one table: UNKNOWN, the users, each vocabulary."""

    user_buckets: int
    vocabularies: dict[str, list[str]]
    scalers: dict[str, tuple[float, float]]
    ads_with_history: int
    click_rate: float
    """Of the training rows as they are, without weights."""
    base_logit: float
    """Where every score starts, unless the log has a baseline_score."""

    @property
    def categorical_fields(self) -> int:
        return 1 + len(self.vocabularies)

    @property
    def table_rows(self) -> int:
        return 1 + self.user_buckets + sum(map(len, self.vocabularies.values()))

    @cached_property
    def value_rows(self) -> dict[str, dict[str, int]]:
        """For each field, each value's row in the table."""
        rows = count(1 + self.user_buckets)
        return {
            name: {value: next(rows) for value in values}
            for name, values in self.vocabularies.items()
        }

    def encode(self, rows: pa.RecordBatch) -> dict[str, np.ndarray]:
        """`categories` [rows, fields] with the user first, and `numbers`, NaN where missing."""
        users, at = _distinct(rows["user_id"])
        hashes = np.array([zlib.crc32(user.encode()) for user in users])
        columns = [1 + hashes[at] % self.user_buckets]
        for name, known in self.value_rows.items():
            values, at = _distinct(rows[name])
            columns.append(np.array([known.get(value, UNKNOWN) for value in values])[at])
        encoded = {"categories": np.column_stack(columns).astype(np.int32)}
        if self.scalers:
            numbers = [standardize(to_numpy(rows[name]), by) for name, by in self.scalers.items()]
            encoded["numbers"] = np.column_stack(numbers).astype(np.float32)
        return encoded


def _distinct(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct values, None among them, and each row's position in those."""
    encoded = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.dictionary), to_numpy(encoded.indices)
