"""Takes a served score apart, by giving the model its inputs one kind after the other."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from gace_core.model.features.space import UNKNOWN
from gace_core.model.labels import CLICK
from gace_core.model.live.corrections import MOST_SHIFT, Corrections
from gace_core.model.live.creatives import CREATIVE
from gace_core.model.live.slices import places_of
from gace_core.model.live.statistics import AD, NO_KEY
from gace_core.model.training.shards import Batch
from gace_core.readers.values import NO_USER
from gace_core.serve.requests import Request
from gace_core.serve.scoring import Prediction, corrected, uncorrected
from gace_core.serve.visits import Visit


class ScoreParts(NamedTuple):
    score: float
    parts: dict[str, float]
    """Named terms that add up to the score's logit."""


def score_parts(request: Request, visit: Visit, rows: Batch) -> list[ScoreParts]:
    """The model is not a sum, so a term is what its inputs add to those before it."""
    served, times = request.served, visit.times(rows)
    terms, so_far = {}, np.zeros(len(times))
    for name, known in _steps(request, visit, rows):
        plain = uncorrected(served, CLICK, known, times)
        terms[name] = _logits_of(plain.chance) - so_far
        so_far += terms[name]
    # The last step has had all the inputs.
    scores = corrected(served, CLICK, rows, plain).in_slot(visit.exposure).scores()
    corrections = _corrections(served.corrections[CLICK], plain, rows)
    explained = []
    for place, score in enumerate(scores.tolist()):
        parts = {name: float(term[place]) for name, term in terms.items()}
        parts |= {name: float(term[place]) for name, term in corrections.items() if term[place]}
        if visit.exposure != 1:
            parts["position"] = float(_logits_of(scores[place])) - sum(parts.values())
        explained.append(ScoreParts(score, parts))
    return explained


def _corrections(corrections: Corrections, plain: Prediction, rows: Batch) -> Batch:
    if corrections.is_empty:
        return {}
    places = places_of(plain.standing, plain.chance, rows, corrections.attributes)
    terms = np.column_stack([corrections.of_bands(places), corrections.terms(places)]).astype(float)
    # Where their sum has been bounded, each gives way in proportion.
    terms *= MOST_SHIFT / np.maximum(abs(terms.sum(axis=1, keepdims=True)), MOST_SHIFT)
    by_name: Batch = {}
    for subject, term in zip(["its bands", *corrections.served], terms.T, strict=True):
        name = f"correction for {subject}"
        by_name[name] = by_name.get(name, 0) + term
    return by_name


def _logits_of(chances: np.ndarray) -> np.ndarray:
    """A chance in single precision may have been rounded to 0 or 1."""
    return logit(chances.astype(float).clip(1e-12, 1 - 1e-12))


def _steps(request: Request, visit: Visit, rows: Batch) -> Iterator[tuple[str, Batch]]:
    """Yield each kind of input, and the rows with it and with all before it."""
    space, trained = request.models.predictors[CLICK].space, request.models.trained
    of_ad = request.ad_inputs()
    plain = replace(visit, user=NO_USER, context={}).rows(of_ad)
    without_own_clicks = plain | {"embedding": of_ad["prior"]}
    if space.live:
        without_own_clicks |= {name: plain[name] * NO_KEY for name in plain.keys() & {AD, CREATIVE}}
        keys = {name: plain[name] * NO_KEY for name in space.live.attributes}
    else:
        without_own_clicks["ad_row"], keys = plain["ad_row"] * UNKNOWN, {}
    content = without_own_clicks | keys
    yield "page", _without_ad(content, of_ad)
    yield "content", content
    if keys:
        yield "clicks of ads with its attributes", without_own_clicks
    yield "own clicks", plain
    if trained.has_users:
        yield "user", replace(visit, context={}).rows(of_ad)
    if trained.impressions.features():
        yield "context", {name: rows[name] for name in rows.keys() - {"baseline_score"}}
    if "baseline_score" in rows:
        yield "baseline score", rows


def _without_ad(rows: Batch, of_ad: Batch) -> Batch:
    """Return the rows of an average ad, of which nothing is known."""
    blank = {name: np.zeros_like(rows[name]) for name in ("embedding", "prior", "ad_row")}
    for name in rows.keys() & {"categories", "tags"}:
        blank[name] = np.where(of_ad[name] == UNKNOWN, rows[name], UNKNOWN)
    if "numbers" in rows:
        blank["numbers"] = np.where(np.isnan(of_ad["numbers"]), rows["numbers"], np.nan)
    return rows | blank
