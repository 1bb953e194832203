"""Who sees the ads, where and when: all of a request that is not an ad."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.config.inputs import header_key
from gace_core.errors import InputError, nearest
from gace_core.model.exploration import draws, visit_keys
from gace_core.model.features.space import field_columns
from gace_core.model.inputs import combined, encoded
from gace_core.model.labels import CLICK, Label
from gace_core.model.live.clock import SECOND, now
from gace_core.model.live.statistics import PAGE, USER, hashed
from gace_core.model.training.shards import Batch
from gace_core.readers import values
from gace_core.serve.given_values import AS_NEW, is_list, read_feature, read_id
from gace_core.serve.past_times import require_not_past
from gace_core.serve.scoring import Prediction, predict
from gace_core.serve.served_set import ServedSet


@dataclass(frozen=True)
class Visit:
    served: ServedSet
    user: str
    page: str
    instant: int
    exposure: float = 1
    """The clicks that its slot gets, over those of the top slot."""
    context: Mapping[str, pa.Array] = field(default_factory=dict)
    """The log's features by field, each with one value for all ads or with one for each."""

    @classmethod
    def of(
        cls,
        served: ServedSet,
        user_id: object = None,
        page_id: object = None,
        time: object = None,
        position: object = None,
        unknown: str = "refuse",
    ) -> Self:
        has_users = served.models.trained.impressions.columns.user_id
        user = read_id(USER, user_id) if has_users else values.NO_USER
        page = _page(served, page_id, takes_unknown=unknown == "new")
        return cls(served, user, page, _instant(served, time), _exposure(served, position, page))

    def with_context(self, context: Mapping[str, Any] | None, ads: int | None) -> Self:
        """A list has a value for each of so many ads. `ads` is None if the caller names none."""
        if context is None:
            return self
        if not isinstance(context, Mapping):
            raise InputError("context: give a dict with columns of the log")
        log, given = self.served.models.trained.impressions, {}
        names = {header_key(name): stored for stored, name in log.features().items()}
        fields = {stored: field_name for field_name, stored in field_columns(log).items()}
        for name, value in context.items():
            if not (stored := names.get(header_key(str(name)))):
                features = list(log.features().values())
                raise InputError(f"context: {name!r} is none of the log's features, {features}")
            cells = _cells(str(name), value, ads)
            given[fields[stored]] = read_feature(self.served.models, log, stored, cells)
        return replace(self, context=given)

    @property
    def is_on_unknown_page(self) -> bool:
        return _is_unknown(self.served, self.page)

    @cached_property
    def user_key(self) -> np.ndarray:
        return hashed(np.array([self.user], object))

    @cached_property
    def _inputs(self) -> Batch:
        """Return one row for all ads, unless the context has a value for each."""
        models = self.served.models
        assert models.space
        on_page = models.pages.get(self.page) or encoded(
            models.space, pa.table({PAGE: [self.page]})
        )
        of_user = {"categories": models.space.categories_of_users(np.array([self.user], object))}
        if models.space.live:
            of_user[USER] = self.user_key[:, None] * (self.user != values.NO_USER)
        if not self.user.isascii():
            # A version from before format 4 may have learnt another spelling of its accents.
            of_user = encoded(models.space, pa.table({USER: [self.user]}))
        parts = [of_user, self.served.profiles_of(self.user_key)]
        for length in set(map(len, self.context.values())):
            alike = {name: cells for name, cells in self.context.items() if len(cells) == length}
            parts.append(encoded(models.space, pa.table(alike)))
        return combined(on_page, *parts)

    @cached_property
    def _behaviour(self) -> Batch:
        return self.served.behaviour_of(self.user_key)

    def rows(self, of_ads: Batch) -> Batch:
        """Return all that a model reads of the visit and of these ads, but live statistics."""
        count = len(of_ads["prior"])
        behaviour = {name: row.repeat(count, 0) for name, row in self._behaviour.items()}
        return combined(of_ads, self._inputs) | behaviour

    def times(self, rows: Batch) -> np.ndarray:
        return np.full(len(rows["prior"]), self.instant)

    def predicted(self, label: Label, rows: Batch) -> Prediction:
        prediction = predict(self.served, label, rows, self.times(rows))
        return prediction.in_slot(self.exposure) if label == CLICK else prediction

    @cached_property
    def _draw_key(self) -> np.ndarray:
        """Each visit without a user has its own draws."""
        who = np.array([self.user or secrets.token_hex()], object)
        refresh = self.served.cutoff or self.served.known_until
        return visit_keys(who, self.page, refresh, self.served.models.trained.seed)

    def draws(self, label: Label, ads: np.ndarray) -> np.ndarray:
        """Return a draw for each ad with these keys."""
        return draws(self._draw_key if label == CLICK else ~self._draw_key, ads)[0]

    def missing(self, rows: Batch, places: list[int]) -> list[tuple[str, ...]]:
        """Name the visit's inputs that counted as unknown, in the `rows` at these places."""
        space, log = self.served.models.space, self.served.models.trained.impressions
        assert space
        names = [USER] if log.columns.user_id and self.user == values.NO_USER else []
        if log.columns.page_id and self.page not in space.value_rows[PAGE]:
            names.append(PAGE)
        features = self.served.models.context_columns
        if not (features and places):
            return [tuple(names)] * len(places)

        def missing_at(place: int) -> tuple[str, ...]:
            unknown = space.unknown_fields(rows, place)
            return (*names, *(column for name, column in features.items() if name in unknown))

        if all(len(cells) == 1 for cells in self.context.values()):
            return [missing_at(0)] * len(places)
        return list(map(missing_at, places))


def _cells(name: str, value: Any, ads: int | None) -> list[object]:
    if not is_list(value) or isinstance(value, bytes | Mapping):
        return [value]
    if ads is None:
        raise InputError(f"context: {name!r} is a list, and a value for each ad needs `ads`")
    if isinstance(value, set | frozenset):
        raise InputError(f"context: {name!r} is a set, which has no order: give a list")
    cells = value.tolist() if isinstance(value, np.ndarray | pd.Series) else list(value)
    if not isinstance(cells, list):  # An array without an axis is one value.
        return [cells]
    if len(cells) != ads:
        raise InputError(
            f"context: {name!r} has {len(cells)} values: give one, or one for each of the {ads} ads"
        )
    return cells


def _is_unknown(served: ServedSet, page: str) -> bool:
    has_pages = bool(served.models.trained.impressions.columns.page_id)
    return has_pages and served.pages is not None and page not in served.pages


def _page(served: ServedSet, page_id: object, takes_unknown: bool) -> str:
    if not served.models.trained.impressions.columns.page_id:
        return values.ONLY_PAGE
    if type(page_id) is str and page_id.isascii() and page_id in served.models.pages:
        page = page_id
    else:
        page = read_id(PAGE, page_id)
    if _is_unknown(served, page) and not takes_unknown:
        raise InputError(
            f"page_id: {page[:60]!r} is unknown, and the nearest is "
            f"{nearest(page[:60], served.pages or ())!r}. Mend it, or give {AS_NEW}."
        )
    return page


def _instant(served: ServedSet, time: object) -> int:
    if time is None:
        return now()
    if not isinstance(time, datetime) or time is pd.NaT or time.tzinfo is None:
        raise InputError(f"time: {str(time)[:60]!r} is no datetime with a zone")
    instant = round(time.timestamp() * SECOND)
    require_not_past("time", instant, served.known_until, served.models.trained.timezone)
    return instant


def _exposure(served: ServedSet, position: object, page: str) -> float:
    if position is None:
        return 1
    if not (effect := served.models.manifest.knowledge.positions):
        raise InputError("position: the model was trained without impressions.columns.position")
    if isinstance(position, bool) or not isinstance(position, Integral) or position < effect.top:
        raise InputError(
            f"position: {position!r:.60} is no slot (an integer); the top one is {effect.top}"
        )
    return effect.of(int(position), page)
