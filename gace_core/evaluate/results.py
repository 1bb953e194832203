"""A backtest's figures, as they are stored and looked up."""

import math
from itertools import product
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from gace_core import storage
from gace_core.config import NEVER, RefreshConfig
from gace_core.config.sections import seconds_in
from gace_core.model.live.delays import Delay
from gace_core.model.measures import Band
from gace_core.model.positions import PositionEffect
from gace_core.warehouse.tables import Warehouse

Record = dict[str, Any]
# The baseline in every report.
MODEL, COUNTERS = "lightgbm", "counters"
# For conversions it takes young clicks for failures, and this one waits for them.
WAITING = "counters-waiting"
TREES = (COUNTERS, WAITING)
# A smaller difference in AUC decides nothing, however many rows have measured it.
TIE = 0.002
METRICS_FILE = "metrics.json"
DETAILS_FILE = "details.json"


class Comparison(BaseModel):
    metrics: list[Record] = []
    gains: list[Record] = []

    def mean(self, figure: str, page: str | None = None, **arm: Any) -> float | None:
        """Over the seeds for which it is defined."""
        values = [row[figure] for row in matching(self.metrics, page=page, **arm)]
        defined = [value for value in values if value is not None]
        return fmean(defined) if defined else None

    def gain(self, versus: str = "id", **arm: Any) -> Record | None:
        return next(iter(matching(self.gains, versus=versus, **arm)), None)


class Gain(BaseModel):
    """A share by which one order brings more than another, with its 95% interval."""

    gain: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.gain:+.1%} [{self.low:+.1%}, {self.high:+.1%}]"


class Earned(BaseModel):
    measure: str
    shown: float
    """What the lists brought in the order in which they were shown."""
    gace: Gain | None = None
    counters: Gain | None = None
    gace_over_counters: Gain | None = None


class Earnings(BaseModel):
    """The results of the test's lists in the order of one arm's click scores."""

    model: str
    embedding: str
    lists: int
    earned: list[Earned] = []
    why_none: str | None = None


class Results(BaseModel):
    models: list[str]
    embeddings: list[str]
    seeds: int
    validation_from: str
    test_from: str
    hold_out_ads: float
    test: Comparison
    validation: Comparison
    refresh: RefreshConfig
    intervals: Comparison
    """The first model with `interval_embedding`. Each `embedding` in it names an interval."""
    interval_embedding: str | None
    thinned_page: str | None
    thinned: Comparison
    calibration: list[Record]
    bands: dict[str, dict[str, list[Band]]] = {}
    """By model and embedding."""
    losses: list[Record]
    samples: list[Record]
    variants: list[Record] | None = None
    """Where ads have groups."""
    served: tuple[str, str] | None = None
    """The model and the embedding that training makes live with these settings."""
    undescribed_share: float = 0
    """Of the test's impressions, those of ads that the catalogue has never described."""
    marked_shares: tuple[float, float] = (0, 0)
    """Of the test period's impressions and of its clicks, those that lie in outages."""
    sampled_negatives: int = 0
    """Per click, where the log had no unclicked rows of its own."""
    conversions: Comparison | None = None
    """Of the test's clicks, where the log has conversions. `clicks` in it are conversions."""
    delay: Delay | None = None
    positions: PositionEffect | None = None
    earnings: Earnings | None = None
    """Where the log has lists."""

    @property
    def by_age(self) -> list[Record]:
        return [row for row in self.test.metrics if row["ads"] in ("new", "old", "all")]

    @property
    def arms(self) -> list[tuple[str, str]]:
        return [*product(self.models, self.embeddings), (MODEL, COUNTERS)]

    @property
    def intervals_measured(self) -> list[str]:
        """The longest first."""
        intervals = {row["embedding"] for row in self.intervals.metrics}
        return sorted(
            intervals, key=lambda every: -math.inf if every == NEVER else -seconds_in(every)
        )

    def bands_of(self, model: str, embedding: str) -> list[Band]:
        return self.bands.get(model, {}).get(embedding, [])

    def save(self, warehouse: Warehouse) -> None:
        storage.write_json(warehouse.evaluation(DETAILS_FILE), self.model_dump())
        storage.write_json(warehouse.evaluation(METRICS_FILE), self.by_age)

    @classmethod
    def load(cls, warehouse: Warehouse) -> "Results":
        return cls.model_validate(storage.read_json(warehouse.evaluation(DETAILS_FILE)))


def matching(records: list[Record], **wanted: Any) -> list[Record]:
    return [record for record in records if wanted.items() <= record.items()]


def gain_text(gain: Record | None) -> str:
    if gain is None:
        return ""
    interval = "" if gain["low"] is None else f" [{gain['low']:+.4f}, {gain['high']:+.4f}]"
    return f"{gain['gain']:+.4f}{interval}"


def picked_text(picked: Record) -> str:
    margin = "" if picked["margin"] is None else f" ± {picked['margin']:.1%}"
    return f"{picked['share']:.1%}{margin}"


def gain_sign(gain: Record | None) -> int:
    """1 or -1 where the whole interval lies on that side of zero, and for a tie 0."""
    if gain is None or gain["low"] is None or abs(gain["gain"]) < TIE:
        return 0
    return (gain["low"] > 0) - (gain["high"] < 0)
