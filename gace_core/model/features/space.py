"""The ordinary fields of a CTR model, and how a row's values become indices and numbers."""

import zlib
from functools import cached_property
from itertools import count

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from gace_core.config import InputWithFeatures
from gace_core.model.arrays import to_numpy
from gace_core.model.features.attributes import standardize

UNKNOWN = 0
# Keeps the logit of a baseline score of 0 or 1 finite.
SCORE_MARGIN = 1e-6


def field_columns(source: InputWithFeatures | None, *kinds: str) -> dict[str, str]:
    """A field's name, such as `ads__brand`, to its column in the source's table."""
    kinds = kinds or ("categorical", "numeric")
    return {f"{source.table}__{name}": name for name in source.features(*kinds)} if source else {}


def offset_of(baseline_scores: np.ndarray) -> np.ndarray:
    """The logits from which a CTR model's scores start."""
    scores = baseline_scores * (1 - 2 * SCORE_MARGIN) + SCORE_MARGIN
    return np.log(scores / (1 - scores)).astype(np.float32)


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

    def encode(self, rows: pa.RecordBatch | pa.Table) -> dict[str, np.ndarray]:
        """`categories` [rows, fields] with the user first, and `numbers`, NaN where missing.

        A field that the rows lack is unknown.
        """
        names = rows.schema.names
        categories = np.full((len(rows), self.categorical_fields), UNKNOWN, np.int32)
        if "user_id" in names:
            users, at = _distinct(rows["user_id"])
            hashes = np.array([zlib.crc32(user.encode()) for user in users], int)
            categories[:, 0] = 1 + hashes[at] % self.user_buckets
        for field, (name, known) in enumerate(self.value_rows.items(), start=1):
            if name in names:
                values, at = _distinct(rows[name])
                categories[:, field] = np.array([known.get(value, UNKNOWN) for value in values])[at]
        numbers = np.full((len(rows), len(self.scalers)), np.nan, np.float32)
        for field, (name, scaler) in enumerate(self.scalers.items()):
            if name in names:
                numbers[:, field] = standardize(to_numpy(rows[name]), scaler)
        return {"categories": categories} | ({"numbers": numbers} if self.scalers else {})


def _distinct(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct values, None among them, and each row's position in those."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    encoded = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.dictionary), to_numpy(encoded.indices)
