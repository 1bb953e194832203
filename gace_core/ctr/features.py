"""The ordinary fields of a CTR model, and how a row's values become indices and numbers."""

import zlib
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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

    @property
    def first_rows(self) -> dict[str, int]:
        """Where each vocabulary begins in the table."""
        starts = accumulate(map(len, self.vocabularies.values()), initial=1 + self.user_buckets)
        return dict(zip(self.vocabularies, starts, strict=False))

    def encode(self, rows: pa.RecordBatch) -> dict[str, np.ndarray]:
        """`categories` [rows, fields] with the user first, and `numbers`, NaN where missing."""
        users = rows["user_id"].dictionary_encode()
        hashes = np.array([zlib.crc32(user.encode()) for user in users.dictionary.to_pylist()])
        columns = [1 + hashes[to_numpy(users.indices)] % self.user_buckets]
        for name, first in self.first_rows.items():
            position = pc.index_in(rows[name], pa.array(self.vocabularies[name], pa.string()))
            columns.append(to_numpy(pc.fill_null(pc.add(position, first), UNKNOWN)))
        encoded = {"categories": np.column_stack(columns).astype(np.int32)}
        if self.scalers:
            numbers = [standardize(to_numpy(rows[name]), by) for name, by in self.scalers.items()]
            encoded["numbers"] = np.column_stack(numbers).astype(np.float32)
        return encoded
