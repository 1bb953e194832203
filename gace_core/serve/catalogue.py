"""The active ads of an export in one numbering, and which of them a request may get."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.config.inputs import BID_COLUMNS, header_key
from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy
from gace_core.model.training.shards import Batch
from gace_core.readers.values import split_cells
from gace_core.serve.bids import Bids
from gace_core.serve.given_values import is_list, read_feature
from gace_core.serve.requests import Request
from gace_core.serve.served_set import ServedSet
from gace_core.storage.blocks import Locations


@dataclass(frozen=True)
class Postings:
    """The numbers of the ads that have each distinct value of a column."""

    values: pa.Array
    ads: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, ads: np.ndarray, values: pa.Array) -> Self:
        """Index pairs of an ad and a value. A missing value is left out."""
        encoded = values.drop_null().dictionary_encode()
        codes, ads = to_numpy(encoded.indices), ads[to_numpy(values.is_valid())]
        bounds = np.r_[0, np.bincount(codes).cumsum()]
        return cls(encoded.dictionary, ads[np.argsort(codes, kind="stable")], bounds)

    def of_code(self, code: int) -> np.ndarray:
        return self.ads[self.bounds[code] : self.bounds[code + 1]]

    @cached_property
    def codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values.to_pylist())}

    @cached_property
    def codes_in_any_case(self) -> dict[str, int | None]:
        """A spelling that several values share names none of them."""
        folded: dict[str, int | None] = {}
        for value, code in self.codes.items():
            folded[value.lower()] = None if value.lower() in folded else code
        return folded


@dataclass(frozen=True)
class Catalogue:
    """An ad's number is its place in `keys`, which are sorted."""

    served: ServedSet
    keys: np.ndarray
    locations: Locations
    _postings: dict[str, Postings] = field(default_factory=dict)

    @classmethod
    def of(cls, served: ServedSet) -> Self:
        if not served.models.trained.ads.path:
            raise InputError("ads: give them, since the model was trained without a catalogue")
        keys = np.unique(np.concatenate([block.keys for block in served.ads.blocks]))
        locations = served.ads.find(keys)
        is_active = to_numpy(served.ads.content_at(locations, ["_listed"])[0])
        return cls(served, keys[is_active], locations.take(is_active))

    def __len__(self) -> int:
        return len(self.keys)

    def inputs(self, ads: np.ndarray, names: list[str] | None = None) -> Batch:
        return self.served.ads.inputs_at(self.locations.take(ads), names)

    def ids(self, ads: np.ndarray) -> list[str]:
        return self.served.ads.content_at(self.locations.take(ads), ["ad_id"])[0].to_pylist()

    @cached_property
    def bids(self) -> Bids:
        return Bids.stored_in(self.served.ads.content_at(self.locations, BID_COLUMNS))

    @cached_property
    def is_bidding(self) -> np.ndarray:
        return np.any(self.bids, axis=0)

    def booked_on(self, page: str) -> np.ndarray:
        """Return the ads that may run on a page. Without placements, those are all."""
        trained = self.served.models.trained
        if not trained.placements:
            return np.arange(len(self))
        bookings = self.postings("booked_on")
        if not trained.impressions.columns.page_id:
            return np.unique(bookings.ads)
        return (
            bookings.of_code(bookings.codes[page]) if page in bookings.codes else np.empty(0, int)
        )

    def postings(self, column: str) -> Postings:
        if column not in self._postings:
            source = self.served.models.trained.ads
            cells = self.served.ads.content_at(self.locations, [column])[0].combine_chunks()
            if column == "booked_on":
                ads, values = to_numpy(pc.list_parent_indices(cells)), cells.flatten()
            elif column in source.features("tags"):
                ads, values = split_cells(cells, source.tag_separators)
            else:
                ads, values = np.arange(len(self)), cells
            self._postings[column] = Postings.of(ads, values)
        return self._postings[column]

    def index_like(self, former: "Catalogue") -> None:
        """Index now the columns that requests have asked of the former one."""
        columns = self.served.models.trained.ads.features("categorical", "tags")
        for column in columns.keys() & set(former._postings):
            _ = self.postings(column).codes

    def allowed(self, where: Mapping[str, Any] | None, exclude: Iterable[Any] | None) -> np.ndarray:
        """Tell the ads that have a wanted value in every column, and are not excluded."""
        is_allowed = np.ones(len(self), bool)
        if where is not None and not isinstance(where, Mapping):
            raise InputError('where: give a dict such as {"category": ["shoes"]}')
        for name, wanted in (where or {}).items():
            is_allowed &= self._having(str(name), list(wanted) if is_list(wanted) else [wanted])
        if exclude is not None:
            is_allowed[self._numbers_of(exclude)] = False
        return is_allowed

    def _having(self, name: str, wanted: list[Any]) -> np.ndarray:
        source = self.served.models.trained.ads
        columns = source.features("categorical", "tags")
        by_key = {header_key(configured): stored for stored, configured in columns.items()}
        if not (column := by_key.get(header_key(name))):
            raise InputError(
                f"where: {name[:60]!r} is none of the ads' categories or tags, "
                f"{list(columns.values())}"
            )
        if any(value is None or is_list(value) for value in wanted):
            raise InputError(f"where: give {name!r} a list of texts or numbers")
        postings, has_value = self.postings(column), np.zeros(len(self), bool)
        if not all(type(value) is str and value in postings.codes for value in wanted):
            wanted = read_feature(self.served.models, source, column, wanted).to_pylist()
        for value in filter(None, set(wanted)):
            code = postings.codes.get(value)
            if code is None:
                code = postings.codes_in_any_case.get(value.lower())
            if code is not None:
                has_value[postings.of_code(code)] = True
        return has_value

    def _numbers_of(self, ids: Iterable[Any]) -> np.ndarray:
        """An id that is not active is passed over."""
        is_listing = is_list(ids) and not isinstance(ids, bytes | Mapping)
        given = list(ids) if is_listing else []
        if not is_listing or not all(isinstance(ad, str | Real) for ad in given):
            raise InputError("exclude: give a list of ads' ids")
        try:
            keys = Request(self.served, given, unknown="new").hashes
        except InputError as error:
            raise InputError(f"exclude: {error}") from None
        places = self.keys.searchsorted(keys)
        return places[self.keys.take(places, mode="clip") == keys] if len(self) else places[:0]
