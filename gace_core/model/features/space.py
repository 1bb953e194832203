"""The ordinary fields of a CTR model, and how a row's values become indices and numbers."""

import zlib
from functools import cached_property, partial
from itertools import compress, count
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, SerializeAsAny

from gace_core.config.inputs import FIELD_KINDS, InputWithFeatures
from gace_core.model.arrays import distinct_values, to_numpy
from gace_core.model.features.attributes import standardize
from gace_core.model.features.tags import tag_matrix
from gace_core.model.live.conversions import ConversionStatistics
from gace_core.model.live.signals import SignalStatistics
from gace_core.model.live.statistics import LiveStatistics
from gace_core.readers.values import NO_USER

UNKNOWN = 0
# Where only some visitors have an id, this field tells the others from users who are merely new.
VISITOR_KIND = "visitor"
ANONYMOUS = "anonymous"
IDENTIFIED = "identified"
# Of `categories`.
PAGE_COLUMN = 1
# Keeps the logit of a baseline score of 0 or 1 finite.
SCORE_MARGIN = 1e-6


def field_columns(source: InputWithFeatures | None, *kinds: str) -> dict[str, str]:
    """A field's name, such as `ads__brand`, to its column in the source's table."""
    kinds = kinds or FIELD_KINDS
    return {f"{source.table}__{name}": name for name in source.features(*kinds)} if source else {}


class TagField(BaseModel, frozen=True):
    separators: str
    vocabulary: list[str]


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
    tags: dict[str, TagField] = {}
    tag_slots: int = 0
    """How many of a cell's known tags a model reads."""
    keeps_spare_ids: bool = True
    """Whether a frozen model learns ad ids beside vectors that hold the ads' clicks, as those of
    formats 1 to 3 do."""
    adds_effect: bool = False
    """Whether an ad's effect on clicks goes straight into the logit, if its vector holds one. The
    models of formats 1 to 4 had to learn that, and a baseline score holds the effect already."""
    learns_blank_user: bool = False
    """Whether the blank user has a row, as in the models of formats 1 to 4 without users."""
    live: ConversionStatistics | SignalStatistics | SerializeAsAny[LiveStatistics] | None = None

    def frozen(self) -> Self:
        """Return the space of a model without live statistics."""
        return self.model_copy(update={"live": None})

    def with_statistics(self, live: LiveStatistics) -> Self:
        return self.model_copy(update={"live": live})

    @property
    def reads_content(self) -> bool:
        return bool(self.live and self.live.reads_content)

    @property
    def signals(self) -> SignalStatistics | None:
        return self.live if isinstance(self.live, SignalStatistics) else None

    def of_conversions(self, live: ConversionStatistics) -> Self:
        """Return that of the conversion model. It shares the fields, which are encoded once."""
        return self.model_copy(update={"live": live, "base_logit": live.base_logit})

    @property
    def conversions(self) -> ConversionStatistics | None:
        """Return the statistics, if this is the space of a conversion model."""
        return self.live if isinstance(self.live, ConversionStatistics) else None

    @property
    def field_types(self) -> dict[str, str]:
        """The columns that `encode` reads, each to its type in Spark."""
        texts = dict.fromkeys(["user_id", *self.vocabularies, *self.tags], "string")
        return texts | dict.fromkeys(self.scalers, "double")

    @property
    def categorical_fields(self) -> int:
        return 1 + len(self.vocabularies)

    @property
    def table_rows(self) -> int:
        return 1 + self.user_buckets + sum(map(len, self.value_rows.values()))

    @cached_property
    def value_rows(self) -> dict[str, dict[str, int]]:
        """Return each value's row in the table, by field."""
        rows = count(1 + self.user_buckets)
        every = self.vocabularies | {
            name: tag_field.vocabulary for name, tag_field in self.tags.items()
        }
        return {name: {value: next(rows) for value in values} for name, values in every.items()}

    def encode(self, rows: pa.RecordBatch | pa.Table) -> dict[str, np.ndarray]:
        """`categories` with the user first, `numbers` with NaN where missing, and `tags`.

        A field that the rows lack is unknown.
        """
        names = rows.schema.names
        if "user_id" in names:
            users, user_at = distinct_values(rows["user_id"])
            categories = self.categories_of_users(users).take(user_at, axis=0)
        else:
            categories = np.full((len(rows), self.categorical_fields), UNKNOWN, np.int32)
        for field, name in enumerate(self.vocabularies, start=1):
            if name in names and not (name == VISITOR_KIND and "user_id" in names):
                values, at = distinct_values(rows[name])
                categories[:, field] = self._rows_of(name, values)[at]
        numbers = np.full((len(rows), len(self.scalers)), np.nan, np.float32)
        for field, (name, scaler) in enumerate(self.scalers.items()):
            if name in names:
                numbers[:, field] = standardize(to_numpy(rows[name]), scaler)
        tags = np.full((len(rows), len(self.tags), self.tag_slots), UNKNOWN, np.int32)
        for field, (name, tag_field) in enumerate(self.tags.items()):
            if name in names:
                cells, at = distinct_values(rows[name])
                numbered, unknown = partial(self._rows_of, name), np.int32(UNKNOWN)
                tags[:, field] = tag_matrix(
                    cells, tag_field.separators, self.tag_slots, numbered, unknown
                )[at]
        tags = tags.reshape(len(rows), len(self.tags) * self.tag_slots)
        inputs = {"categories": categories, "numbers": numbers, "tags": tags}
        return {name: inputs[name] for name in self.inputs}

    def categories_of_users(self, users: np.ndarray) -> np.ndarray:
        """Return `categories` for rows of which only these ids are known."""
        categories = np.full((len(users), self.categorical_fields), UNKNOWN, np.int32)
        categories[:, 0] = [
            1 + zlib.crc32(user.encode()) % self.user_buckets
            if user != NO_USER or self.learns_blank_user
            else UNKNOWN
            for user in users
        ]
        if VISITOR_KIND in self.vocabularies:
            kinds = np.where(users == NO_USER, ANONYMOUS, IDENTIFIED)
            field = 1 + list(self.vocabularies).index(VISITOR_KIND)
            categories[:, field] = self._rows_of(VISITOR_KIND, kinds)
        return categories

    def unknown_fields(self, rows: dict[str, np.ndarray], place: int) -> set[str]:
        """Return the categories and numbers that one of some encoded rows does not know."""
        unknown = set(compress(self.vocabularies, rows["categories"][place, 1:] == UNKNOWN))
        is_missing = np.isnan(rows["numbers"][place]) if self.scalers else []
        return unknown | set(compress(self.scalers, is_missing))

    @property
    def inputs(self) -> list[str]:
        return ["categories", *["numbers"] * bool(self.scalers), *["tags"] * bool(self.tags)]

    def offsets(self, baseline_scores: np.ndarray) -> np.ndarray:
        """The logits from which a model's scores start. A missing baseline score is NaN."""
        scores = baseline_scores * (1 - 2 * SCORE_MARGIN) + SCORE_MARGIN
        return np.nan_to_num(np.log(scores / (1 - scores)), nan=self.base_logit).astype(np.float32)

    @cached_property
    def _rows_in_any_case(self) -> dict[str, dict[str, int]]:
        """Return the rows by lower-case value. One that several values share is unknown."""
        by_field: dict[str, dict[str, int]] = {}
        for name, rows in self.value_rows.items():
            folded = by_field[name] = {}
            # A page is an id, and is refused unless it is spelt as stored.
            for value, row in rows.items() if name != "page_id" else ():
                folded[value.lower()] = UNKNOWN if value.lower() in folded else row
        return by_field

    def _rows_of(self, field: str, values: np.ndarray) -> np.ndarray:
        known, folded = self.value_rows[field], self._rows_in_any_case[field]
        rows = (
            known.get(value) or folded.get(value and value.lower(), UNKNOWN) for value in values
        )
        return np.fromiter(rows, np.int32, len(values))
