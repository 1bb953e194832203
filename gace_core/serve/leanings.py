"""Cheap numbers that tell how a user's liking of an ad differs from a stranger's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from gace_core.model.arrays import to_numpy
from gace_core.model.features.interaction import PRIOR_CLICKS
from gace_core.model.labels import CLICK
from gace_core.model.live.signals import TASTE
from gace_core.model.live.statistics import AD, SIDES, USER, keys_for
from gace_core.model.live.sums import COUNTS, keys_near
from gace_core.serve.catalogue import Catalogue, Postings
from gace_core.serve.served_set import ServedSet

# What a lead usually adds to the logit of a click, until a request's own scores tell better.
SIGNAL_WEIGHT, EFFECT_WEIGHT = 2.0, 0.5
# All ads with a value that the user has clicked are looked at, if they are at most so many.
RARE_VALUE, MOST_RARE_VALUES = 500, 8
# The keys of all ads are sifted by this many of their last bits, before any is searched for.
SIEVE_BITS = 18
FEW_KEYS, KEYS_IN_CACHE = 1000, 15_000


class Attribute(NamedTuple):
    postings: Postings
    """Its values are hashes."""
    codes: np.ndarray
    """[ads, tags]: the places of each ad's values among those."""

    @classmethod
    def of(cls, hashes: np.ndarray) -> Self:
        values = pa.array(hashes.ravel())
        postings = Postings.of(np.arange(len(hashes)).repeat(hashes.shape[1]), values)
        return cls(postings, to_numpy(values.dictionary_encode().indices).reshape(hashes.shape))


@dataclass(frozen=True)
class AdTraits:
    """The side of each of a catalogue's ads that the users' leanings are held against."""

    impressions: np.ndarray
    content: np.ndarray
    audience: np.ndarray | None
    attributes: dict[str, Attribute]

    @classmethod
    def of(cls, catalogue: Catalogue) -> Self:
        served, every = catalogue.served, np.arange(len(catalogue))
        space, statistics = served.models.predictors[CLICK].space, served.statistics[CLICK]
        names = list(space.live.attributes) if space.live and space.live.has_users else []
        inputs, cutoff = catalogue.inputs(every, ["prior", *names]), np.array([statistics.cutoff])
        impressions = np.zeros(len(every), np.float32)
        content, audience = inputs["prior"], None
        if space.live:
            keys = keys_for({AD: catalogue.keys[:, None]}, (AD,))[:, 0]
            impressions = space.live.counts_so_far(statistics.stores[SIDES[0]], keys, cutoff)[:, 0]
        if signals := space.signals:
            content = signals.content_of(content) if signals.reads_content else content
            audience = signals.audiences_at(statistics.stores, catalogue.keys, cutoff)[:, 1].copy()
        attributes = {name: Attribute.of(inputs[name]) for name in names}
        return cls(impressions.copy(), content, audience, attributes)


class Met(NamedTuple):
    """The ads, or the values of an attribute, that a user has been shown."""

    places: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, served: ServedSet, user: np.ndarray, column: str, hashes: np.ndarray) -> Self:
        """A user's sums do not name their ads, so the key of each possible one is tried."""
        live, statistics = served.models.manifest.live_statistics, served.statistics[CLICK]
        stores = statistics.stores[SIDES[1]] if live and live.has_users else []
        stored = keys_near(stores, user[0])
        if not (live and user[0] and len(stored)):
            return cls(np.empty(0, int), np.empty((0, COUNTS), np.float32))

        def keys_of(some: np.ndarray) -> np.ndarray:
            return keys_for({USER: user[:, None], column: some[:, None]}, (USER, column))[:, 0]

        is_many = len(hashes) > FEW_KEYS
        places = _sifted(hashes, keys_of, stored) if is_many else np.arange(len(hashes))
        counts = live.counts_so_far(stores, keys_of(hashes[places]), np.array([statistics.cutoff]))
        is_met = counts[:, 0] > 0
        return cls(places[is_met], counts[is_met])

    @property
    def effects(self) -> np.ndarray:
        _, clicks, expected = self.counts.T
        return np.log((clicks + PRIOR_CLICKS) / (expected + PRIOR_CLICKS))

    def leads(self, asked: np.ndarray, size: int) -> list[np.ndarray]:
        """Return the effect and the evidence for [ads, tags] places among so many."""
        columns = []
        for known in (self.effects, np.log1p(self.counts[:, 0])):
            by_place = np.zeros(size, np.float32)
            by_place[self.places] = known
            columns.append(by_place[asked].sum(axis=1))
        return columns


def _sifted(
    hashes: np.ndarray, keys_of: Callable[[np.ndarray], np.ndarray], stored: np.ndarray
) -> np.ndarray:
    """Return the places of the hashes whose keys are stored, and of a few others."""
    last_bits, is_stored = 2**SIEVE_BITS - 1, np.zeros(2**SIEVE_BITS, bool)
    is_stored[stored.view(np.int64) & last_bits] = True
    places = []
    for start in range(0, len(hashes), KEYS_IN_CACHE):
        keys = keys_of(hashes[start : start + KEYS_IN_CACHE]).view(np.int64)
        places.append(start + np.flatnonzero(is_stored.take(keys & last_bits)))
    return np.concatenate(places)


@dataclass(frozen=True)
class Leanings:
    """One user's past, as far as it sets ads apart."""

    traits: AdTraits
    met_ads: Met
    met_values: dict[str, Met]
    numbers: np.ndarray | None
    taste: np.ndarray | None

    @classmethod
    def of(cls, catalogue: Catalogue, traits: AdTraits, user: np.ndarray) -> Self:
        served = catalogue.served
        stores, cutoff = served.statistics[CLICK].stores, np.array([served.cutoff])
        numbers = taste = None
        if signals := served.models.predictors[CLICK].space.signals:
            numbers = signals.numbers_at(stores, user, cutoff)[0]
            taste = signals.liked(stores, TASTE, user, cutoff)[0] if signals.reads_content else None
        met_values = {
            name: Met.of(served, user, name, to_numpy(attribute.postings.values))
            for name, attribute in traits.attributes.items()
        }
        return cls(traits, Met.of(served, user, AD, catalogue.keys), met_values, numbers, taste)

    def familiar_ads(self) -> np.ndarray:
        """Return the ads that the user has met, and those with a rare value that they like."""
        ads = [self.met_ads.places]
        for name, met in self.met_values.items():
            postings, effects = self.traits.attributes[name].postings, met.effects
            sizes = postings.bounds[met.places + 1] - postings.bounds[met.places]
            liked = np.flatnonzero((effects > 0) & (sizes <= RARE_VALUE))
            best = liked[np.argsort(-effects[liked])[:MOST_RARE_VALUES]]
            ads += map(postings.of_code, met.places[best])
        return np.concatenate(ads)

    def leads(self, ads: np.ndarray, content: np.ndarray) -> list[tuple[np.ndarray, float]]:
        """Return numbers for each of these ads, and what each kind usually adds to the logit."""
        leads = []
        if self.traits.audience is not None and self.numbers is not None:
            audience = self.traits.audience.take(ads, axis=0)
            leads.append((np.einsum("ij,j->i", audience, self.numbers), SIGNAL_WEIGHT))
        if self.taste is not None:
            leads.append((np.einsum("ij,j->i", content, self.taste), SIGNAL_WEIGHT))
        asked = [(self.met_ads, ads[:, None], len(self.traits.content))]
        for name, met in self.met_values.items():
            postings, codes = self.traits.attributes[name]
            asked.append((met, codes.take(ads, axis=0), len(postings.values)))
        for met, places, size in asked:
            if len(met.places):
                effects, evidence = met.leads(places, size)
                leads += [(effects, EFFECT_WEIGHT), (evidence, 0)]
        return leads
