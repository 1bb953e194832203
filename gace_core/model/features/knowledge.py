"""The knowledge base: all that turns an ad into its node vector, frozen at a cut-off."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from gace_core.errors import InputError
from gace_core.model.arrays import unit_length
from gace_core.model.features import attributes, letters, style
from gace_core.model.features.interaction import FOLDS, Count, Priors, by_fold, interaction_vectors
from gace_core.model.features.text_model import TextModel
from gace_core.model.graph.values import value_hashes
from gace_core.model.live.conversions import ConversionTerms
from gace_core.model.positions import PositionEffect

# The part of α that comes from attributes, between two ads that also have text.
ATTRIBUTE_SHARE = 0.25


@dataclass(frozen=True)
class Nodes:
    """Columns of the `nodes` table as arrays, with one row per ad."""

    ad_index: np.ndarray
    semantic: np.ndarray
    interaction: np.ndarray
    page: np.ndarray
    cold_page: np.ndarray
    counts: np.ndarray
    bookings: np.ndarray
    booking: np.ndarray
    style: np.ndarray
    cohort: np.ndarray
    arrival: np.ndarray
    conversions: np.ndarray
    values: np.ndarray

    @classmethod
    def columns(cls) -> list[str]:
        return [item.name for item in fields(cls)]

    def __len__(self) -> int:
        return len(self.semantic)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})


class KnowledgeBase(BaseModel, frozen=True):
    text_model: TextModel | None
    text_width: int
    text: dict[str, str]
    """Like `categorical` and `numeric`: the table's column name to the configured one."""
    categorical: dict[str, str]
    numeric: dict[str, str]
    tags: dict[str, str] = {}
    tag_separators: str = ""
    vectors: dict[str, str] = {}
    vector_means: dict[str, list[float]] = {}
    """Of each column's vectors at unit length. A model's vectors all lean one way, by this much."""
    scalers: dict[str, tuple[float, float]]
    priors: Priors
    page_maxima: list[float]
    pages: dict[str, list[float]]
    """Each page's features, divided by `page_maxima`."""
    page_appeal: dict[str, float] = {}
    """The factor of a page's click rate that is due to the ads it shows; 1 if not listed."""
    ad_variance: float = 0
    """It limits a large ad's say in the click rate of its week. Before format 5, nothing did."""
    has_bookings: bool = False
    """Whether nodes have a vector of their booked pages, as those of formats 2 and 3 do."""
    joins_by_values: bool = False
    """Whether the edges come from `values`, and not from `semantic`."""
    has_style: bool = False
    has_letters: bool = False
    """Whether `style` goes on with the vector of the text's runs of letters."""
    has_users: bool = True
    caps_repeats: bool = False
    """Whether a user adds at most one click and one unclicked view a day to an ad's counts."""
    group: str | None = None
    """The one of `categorical` that names an ad's group. It is no part of what the ad says."""
    positions: PositionEffect | None = None
    conversions: ConversionTerms | None = None

    @property
    def features(self) -> dict[str, str]:
        return self.text | self.categorical | self.tags | self.numeric | self.vectors

    @property
    def uses_attributes(self) -> bool:
        return bool(self._categories or self.tags or self.numeric) or not self.content_width

    @property
    def _categories(self) -> list[str]:
        return sorted(self.categorical.keys() - {self.group})

    @property
    def content_width(self) -> int:
        """Return how many numbers of s come from the text and from the user's own vectors."""
        return self.text_width + sum(map(len, self.vector_means.values()))

    @property
    def semantic_width(self) -> int:
        return self.content_width + attributes.WIDTH * self.uses_attributes

    @property
    def booking_width(self) -> int:
        return attributes.WIDTH if self.has_bookings else 1

    @cached_property
    def page_matrix(self) -> np.ndarray:
        return np.array([self.pages[page] for page in sorted(self.pages)])

    def describe(self, ads: pd.DataFrame) -> Nodes:
        """Make nodes from the ads' features, `_text_vector`, `_booked_on` and other `_` columns."""
        counts = _stacked(ads["_counts"], FOLDS * len(Count))
        booked = [self._known(pages) for pages in ads["_booked_on"]]
        pages = [first or second for first, second in zip(booked, ads["_shown_on"], strict=True)]
        return Nodes(
            ad_index=ads["_ad_index"].to_numpy(np.int32),
            semantic=self._semantic(ads),
            interaction=interaction_vectors(by_fold(counts).sum(axis=1), self.priors),
            page=self.page_vectors(pages),
            cold_page=self.page_vectors(booked),
            counts=counts,
            bookings=np.array([len(pages) for pages in booked], np.int32),
            booking=self._booking(booked),
            style=self._style(ads),
            cohort=ads["_cohort"].to_numpy(np.int32),
            arrival=ads["_arrival"].to_numpy(np.float32),
            conversions=_stacked(ads.get("_conversions", [None] * len(ads)), len(Count)),
            values=self._values(ads),
        )

    def recounted(self, nodes: Nodes, counts: np.ndarray) -> Nodes:
        interaction = interaction_vectors(by_fold(counts).sum(axis=1), self.priors)
        return replace(nodes, counts=counts, interaction=interaction)

    def page_vectors(self, page_lists: Iterable[Iterable[str] | None]) -> np.ndarray:
        """p for each list of page ids: the mean over those pages, or else over all."""
        everywhere = self.page_matrix.mean(axis=0)

        @cache
        def mean(page_ids: tuple[str, ...]) -> np.ndarray:
            known = [self.pages[page] for page in self._known(page_ids)]
            return np.mean(known, axis=0) if known else everywhere

        means = [mean(() if pages is None else tuple(pages)) for pages in page_lists]
        return unit_length(np.array(means)).astype(np.float32)

    def _known(self, page_ids: Iterable[str] | None) -> list[str]:
        """A page without impressions has no vector, and is passed over."""
        return (
            [] if page_ids is None else sorted(page for page in set(page_ids) if page in self.pages)
        )

    def _booking(self, booked: list[list[str]]) -> np.ndarray:
        if not self.has_bookings:
            return np.zeros((len(booked), 1), np.float32)
        return attributes.booking_vectors(booked)

    def _style(self, ads: pd.DataFrame) -> np.ndarray:
        if not self.has_style:
            return np.zeros((len(ads), 1), np.float32)
        of_headlines = style.style_vectors(ads[next(iter(self.text))])
        if not self.has_letters:
            return of_headlines
        columns = (ads[name].fillna("") for name in self.text)
        texts = list(map(" ".join, zip(*columns, strict=True)))
        return np.hstack([of_headlines, letters.letter_vectors(texts)])

    def _values(self, ads: pd.DataFrame) -> np.ndarray:
        if not self.joins_by_values:
            return np.zeros((len(ads), 1), np.int64)
        tags = dict.fromkeys(self.tags, self.tag_separators)
        return value_hashes(ads, self._categories, self.scalers, tags)

    def _centred(self, ads: pd.DataFrame, name: str) -> np.ndarray:
        mean = np.array(self.vector_means[name])
        for length in {len(vector) for vector in ads[name] if vector is not None} - {len(mean)}:
            raise InputError(
                f"column {self.vectors[name]!r} has a vector of {length} numbers, and the encoder "
                f"was trained on {len(mean)}"
            )
        vectors = unit_length(_stacked(ads[name], len(mean)).astype(float))
        return unit_length(vectors - mean) * vectors.any(axis=1, keepdims=True)

    def _semantic(self, ads: pd.DataFrame) -> np.ndarray:
        parts = (
            [_stacked(ads["_text_vector"], self.text_width).astype(float)]
            if self.text_width
            else []
        )
        parts += [self._centred(ads, name) for name in self.vector_means]
        parts = [np.sqrt((1 - ATTRIBUTE_SHARE) / len(parts)) * part for part in parts]
        if self.uses_attributes:
            tags = dict.fromkeys(self.tags, self.tag_separators)
            vectors = attributes.attribute_vectors(ads, self._categories, self.scalers, tags)
            parts.append(np.sqrt(ATTRIBUTE_SHARE) * vectors)
        return unit_length(np.hstack(parts)).astype(np.float32)


def _stacked(vectors: pd.Series, width: int) -> np.ndarray:
    matrix = np.zeros((len(vectors), width), np.float32)
    for row, vector in enumerate(vectors):
        if vector is not None:
            matrix[row] = vector
    return matrix
