"""Orders a request's ads by their scores, or by what an impression of each is expected to earn."""

from typing import NamedTuple

import numpy as np

from gace_core.model.exploration import best_places
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.training.shards import Batch
from gace_core.serve.bids import Bids
from gace_core.serve.requests import Request
from gace_core.serve.scoring import Prediction
from gace_core.serve.visits import Visit


class Ranked(NamedTuple):
    ad_id: str | None
    score: float
    position: int | None
    """In the list that was given, if one was."""
    uncertainty: float
    """The standard deviation of the ad's effect, on the logit scale."""
    is_explored: bool
    """A draw has put it ahead of an ad with a higher score."""
    is_unknown: bool
    """The export knows no such page or ad id, so it was scored as a new one."""
    value: float | None = None
    """With bids, what its impression is expected to earn."""
    conversion: float | None = None
    """Where a bid is for conversions, those that a click is expected to bring."""
    conversion_uncertainty: float | None = None
    missing: tuple[str, ...] = ()
    """The ad's columns and the visit's inputs that counted as unknown."""
    merit: float = 0
    """What it was ordered by: its `value` or else its `score`, or when exploring a draw of that."""


def ranked(
    request: Request, visit: Visit, rows: Batch, bids: Bids | None, top: int | None, explore: bool
) -> list[Ranked]:
    predictions: dict[Label, Prediction] = {CLICK: visit.predicted(CLICK, rows)}
    if bids and bids.per_conversion.any():
        visit.served.models.manifest.require_conversions()
        predictions[CONVERSION] = visit.predicted(CONVERSION, rows)
    scores = {label: prediction.scores() for label, prediction in predictions.items()}
    merits = expected = bids.values(scores) if bids else scores[CLICK]
    if explore:
        drawn = {
            label: prediction.scores(visit.draws(label, request.hashes))
            for label, prediction in predictions.items()
        }
        merits = bids.values(drawn) if bids else drawn[CLICK]
    (best,), (is_explored,) = best_places(expected[None], merits[None], top)
    places = best.tolist()

    def of_best(column: np.ndarray | None) -> list:
        return [None] * len(places) if column is None else column[best].tolist()

    conversions = predictions.get(CONVERSION)
    columns = {
        "ad_id": [request.ids[place] for place in places],
        "score": of_best(scores[CLICK]),
        "position": places,
        "uncertainty": of_best(predictions[CLICK].uncertainty),
        "is_explored": is_explored.tolist(),
        "is_unknown": of_best(request.is_unknown | visit.is_on_unknown_page),
        "value": of_best(expected if bids else None),
        "conversion": of_best(scores.get(CONVERSION)),
        "conversion_uncertainty": of_best(conversions.uncertainty if conversions else None),
        "missing": request.missing(visit, rows, places),
        "merit": of_best(merits),
    }
    return list(map(Ranked, *(columns[name] for name in Ranked._fields)))
