"""`Ranker`: embeds, scores and ranks ads from an export, with no Spark and no network."""

import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from datetime import datetime
from os import PathLike
from time import sleep
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from gace_core import storage
from gace_core.errors import InputError, require_known
from gace_core.logs import log
from gace_core.model.embedders.explanation import Explanation
from gace_core.model.labels import CLICK, CONVERSION
from gace_core.model.live.columns import named_columns
from gace_core.serve.bids import CATALOGUE, Bid, Bids
from gace_core.serve.explaining import explain
from gace_core.serve.given_values import plain_ids
from gace_core.serve.pointer import LIVE_POINTER, VERSION_POINTER
from gace_core.serve.ranking import Ranked, ranked
from gace_core.serve.requests import Ad, Request
from gace_core.serve.score_parts import ScoreParts, score_parts
from gace_core.serve.scoring import live_inputs
from gace_core.serve.served_set import ServedSet, read_whole_json
from gace_core.serve.shortlist import Shortlists, Wish
from gace_core.serve.visits import Visit

SECONDS_TO_FINISH_CALLS = 0.5
SHORTEST_PAUSE = 0.01


class Ranker:
    """Any number of threads may share one. Each call uses one set of the export throughout."""

    def __init__(self, root: str, pointer: str, check_every: float | None, threads: int) -> None:
        self._root, self._pointer = root, pointer
        self._check_every, self._threads = check_every, threads
        self._loading = threading.Lock()
        self._watcher: threading.Thread | None = None
        self._failure: str | None = None
        self._shortlists = Shortlists(ServedSet.load(root, read_whole_json(pointer), threads, None))
        self._keep_watching()

    @classmethod
    def load(
        cls, exports: str | PathLike[str], check_every: float | None = 10, threads: int = 1
    ) -> Self:
        """Load a warehouse's `exports` folder or a copy of it, or one version's folder there.

        Every `check_every` seconds, a thread looks for a newer export and loads it. `threads` is
        how many cores one call may use.
        """
        folder = storage.canonical(exports)
        pointers = {LIVE_POINTER: folder, VERSION_POINTER: folder.rpartition("/")[0]}
        for name, root in pointers.items():
            if storage.exists(f"{folder}/{name}"):
                return cls(root, f"{folder}/{name}", check_every, threads)
        raise InputError(f"{folder} has no {LIVE_POINTER}: give `exports`, after `gace export`")

    @property
    def _served(self) -> ServedSet:
        return self._shortlists.served

    @property
    def version(self) -> str:
        return self._served.pointer["model_version"]

    @property
    def export(self) -> str:
        """Changes with each set of files that replaces another."""
        return self._served.name

    @property
    def cutoff(self) -> int:
        """Until when clicks count, in microseconds since 1970; 0 for a frozen model."""
        return self._served.cutoff

    def pinned(self) -> Self:
        """One that keeps to the set now in use, for several calls that must agree."""
        self._keep_watching()
        other = copy(self)
        other._check_every = None
        return other

    def knows(self, ads: Sequence[object]) -> bool:
        """Tell whether all are ids as the export spells them, so that none needs embedding."""
        _, locations = self._current().ads.find_ids(plain_ids(ads))
        return bool(locations.is_known.all())

    def embed(self, ads: Iterable[Ad]) -> np.ndarray:
        """[ads, width]. An ad is a known one's id, or a dict with its columns."""
        return Request(self._current(), ads).ad_inputs()["embedding"]

    def score(
        self,
        *,
        user_id: str | int | None = None,
        page_id: str | int | None = None,
        ads: Iterable[Ad],
        context: Mapping[str, Any] | None = None,
        baseline_scores: Sequence[float] | None = None,
        time: datetime | None = None,
        unknown: Literal["refuse", "new"] = "refuse",
        position: int | None = None,
        target: Literal["click", "conversion", "value"] = "click",
    ) -> np.ndarray:
        """Each ad's click probability. `context` has the log's features, which are else unknown.

        A list in it has a value for each ad. `time` is when the ads are shown, by default now.
        It must not lie before the cutoff.
        With `unknown="new"`, a page or an ad id that the export lacks is scored as a new one.
        `position` is the slot, by default the top one. The `target` "conversion" gives the
        conversions for each click instead, and "value" what one conversion is expected to be worth.
        """
        require_known("target", [str(target)], [CLICK, CONVERSION, "value"])
        request, visit = self._read_call(ads, user_id, page_id, context, unknown, time, position)
        if target == CLICK:
            return visit.predicted(CLICK, request.rows(visit, baseline_scores)).scores()
        request.models.manifest.require_conversions()
        conversions = visit.predicted(CONVERSION, visit.rows(request.ad_inputs()))
        if target == CONVERSION:
            return conversions.scores()
        if conversions.conversion_value is None:
            raise InputError("target: the conversions that the model was trained on had no values")
        return conversions.conversion_value

    def rank(
        self,
        *,
        user_id: str | int | None = None,
        page_id: str | int | None = None,
        ads: Iterable[Ad] | None = None,
        top: int | None = None,
        explore: bool = False,
        context: Mapping[str, Any] | None = None,
        baseline_scores: Sequence[float] | None = None,
        time: datetime | None = None,
        unknown: Literal["refuse", "new"] = "refuse",
        position: int | None = None,
        bids: Sequence[Bid] | Literal["catalogue"] | None = None,
        where: Mapping[str, Any] | None = None,
        exclude: Iterable[str | int] | None = None,
    ) -> list[Ranked]:
        """The `top` ads, or all, the best first. Of equal scores, the one given first leads.

        Without `ads`, they are the best of all active ads that are booked on the page. `where`
        keeps those with one of its values in each of its columns, and `exclude` leaves ids out.
        With `bids`, one for each ad as `{"cpc": 0.4}`, `{"cpa": 20}` or `{"cpm": 3}`, or those of
        the "catalogue", the best is the one whose impression is expected to earn most.
        With `explore`, they are ranked by a draw from what each score may truly be.
        """
        if not (top is None or (isinstance(top, int | np.integer) and top >= 0)):
            raise InputError(f"top: {top!r} is no number of ads")
        self._keep_watching()
        shortlists = self._shortlists
        served = _with_model(shortlists.served)
        request = Request(served, [] if ads is None else ads, unknown)
        visit = Visit.of(served, user_id, page_id, time, position, unknown)
        visit = visit.with_context(context, None if ads is None else len(request.ids))
        is_by_catalogue = isinstance(bids, str) and bids == CATALOGUE
        if ads is None:
            if top is None:
                raise InputError("top: say how many of all ads you want, or give `ads`")
            if not (bids is None or is_by_catalogue):
                raise InputError(f"bids: without `ads`, they can only be {CATALOGUE!r}")
            baseline_column = served.models.trained.impressions.columns.baseline_score
            if baseline_column or baseline_scores is not None:
                raise InputError("ads: give them, since baseline_scores has a score for each")
            wish = Wish(int(top), is_by_catalogue, bool(explore), where, exclude)
            request = Request(served, shortlists.best_ids(visit, wish))
        elif where is not None or exclude is not None:
            raise InputError("where and exclude narrow down all ads: leave out them or `ads`")
        offered = None
        if is_by_catalogue:
            offered = request.catalogue_bids()
        elif bids is not None:
            offered = Bids.of(bids, len(request.ids))
        best = ranked(request, visit, request.rows(visit, baseline_scores), offered, top, explore)
        return [ad._replace(position=None) for ad in best] if ads is None else best

    def missing(
        self,
        *,
        user_id: str | int | None = None,
        page_id: str | int | None = None,
        ads: Iterable[Ad],
        context: Mapping[str, Any] | None = None,
        unknown: Literal["refuse", "new"] = "refuse",
    ) -> list[tuple[str, ...]]:
        """Name each ad's columns and the visit's inputs that `score` would count as unknown."""
        request, visit = self._read_call(ads, user_id, page_id, context, unknown)
        every = list(range(len(request.ids)))
        return request.missing(visit, visit.rows(request.ad_inputs()), every)

    def features(
        self,
        *,
        user_id: str | int | None = None,
        page_id: str | int | None = None,
        ads: Iterable[Ad],
        time: datetime | None = None,
        unknown: Literal["refuse", "new"] = "refuse",
    ) -> pd.DataFrame:
        """Each ad's live statistics, in the columns that `join_as_of(statistics=True)` adds."""
        served = _with_model(self._current())
        request = Request(served, ads, unknown)
        served.models.manifest.require_statistics()
        visit = Visit.of(served, user_id, page_id, time, unknown=unknown)
        rows = visit.rows(request.ad_inputs())
        columns: dict[str, np.ndarray] = {}
        for label, predictor in served.models.predictors.items():
            assert predictor.space.live
            inputs = live_inputs(served, label, rows, visit.times(rows))
            columns |= named_columns(predictor.space.live, inputs, rows["prior"])
        return pd.DataFrame(np.column_stack(list(columns.values())), columns=list(columns))

    def score_parts(
        self,
        *,
        user_id: str | int | None = None,
        page_id: str | int | None = None,
        ads: Iterable[Ad],
        context: Mapping[str, Any] | None = None,
        baseline_scores: Sequence[float] | None = None,
        time: datetime | None = None,
        unknown: Literal["refuse", "new"] = "refuse",
        position: int | None = None,
    ) -> list[ScoreParts]:
        """Each ad's click probability, and named terms that add up to its logit."""
        request, visit = self._read_call(ads, user_id, page_id, context, unknown, time, position)
        return score_parts(request, visit, request.rows(visit, baseline_scores))

    def explain(
        self,
        ad: Ad,
        *,
        user_id: str | int | None = None,
        page_id: str | int | None = None,
        context: Mapping[str, Any] | None = None,
        baseline_score: float | None = None,
        time: datetime | None = None,
        unknown: Literal["refuse", "new"] = "refuse",
        position: int | None = None,
    ) -> Explanation:
        """Tell what an ad's content, words and neighbours add to its effect.

        With a page, or for a log without pages, also give the `score` and its `parts`. The other
        arguments are as for `score`.
        """
        pinned = self.pinned()
        served = pinned._served
        trained, columns = served.models.manifest, served.models.trained.impressions.columns
        is_asked = any(given is not None for given in (user_id, page_id, context, position))
        needs_more = columns.page_id or (columns.baseline_score and baseline_score is None)
        if not is_asked and (needs_more or not trained.ctr):
            return explain(served, [ad], unknown)[0]
        (scored,) = pinned.score_parts(
            user_id=user_id,
            page_id=page_id,
            ads=[ad],
            context=context,
            baseline_scores=None if baseline_score is None else [baseline_score],
            time=time,
            unknown=unknown,
            position=position,
        )
        why = explain(served, [ad], unknown)[0] if trained.has_effects else Explanation()
        return why._replace(score=scored.score, parts=scored.parts)

    def reload(self) -> bool:
        """Load a newer export now, and say whether there was one. Calls go on meanwhile."""
        with self._loading:
            pointer = read_whole_json(self._pointer)
            if is_newer := pointer != self._served.pointer:
                former = self._shortlists
                newer = Shortlists(
                    ServedSet.load(self._root, pointer, self._threads, former.served)
                )
                newer.take_over(former)
                self._shortlists = newer
                _let_go_later(former)
            return is_newer

    def _read_call(
        self,
        ads: Iterable[Ad],
        user_id: str | int | None,
        page_id: str | int | None,
        context: Mapping[str, Any] | None,
        unknown: str,
        time: datetime | None = None,
        position: int | None = None,
    ) -> tuple[Request, Visit]:
        """Return a call's ads and its visit, both read against the same set of the export."""
        served = _with_model(self._current())
        request = Request(served, ads, unknown)
        visit = Visit.of(served, user_id, page_id, time, position, unknown)
        return request, visit.with_context(context, len(request.ids))

    def _current(self) -> ServedSet:
        self._keep_watching()
        return self._served

    def _keep_watching(self) -> None:
        """A process that was forked has lost the thread, and starts its own with its first call."""
        if self._check_every is not None and not (self._watcher and self._watcher.is_alive()):
            arguments = weakref.ref(self), max(self._check_every, SHORTEST_PAUSE)
            self._watcher = threading.Thread(target=_watch, args=arguments, daemon=True)
            self._watcher.start()

    def reload_or_stay(self) -> bool:
        """Reload, but only log a failure. Return whether the ranker is up to date."""
        try:
            self.reload()
        # Whatever is wrong with a newer export, the loaded one can go on serving.
        except Exception as error:
            if str(error) != self._failure:
                log.exception(
                    "%s cannot be loaded, so version %s stays", self._pointer, self.version
                )
            self._failure = str(error)
            return False
        self._failure = None
        return True


def _with_model(served: ServedSet) -> ServedSet:
    if not served.models.predictors:
        version = served.models.manifest.version
        raise InputError(f"version {version} has no CTR model: run `gace train-ctr`")
    return served


def _watch(reference: "weakref.ref[Ranker]", pause: float) -> None:
    """Reload a ranker for as long as others hold it, and no other thread has taken over."""
    while True:
        sleep(pause)
        if not (ranker := reference()) or ranker._watcher is not threading.current_thread():
            return
        ranker.reload_or_stay()
        del ranker


def _let_go_later(former: Shortlists) -> None:
    """Outlast the calls that still use a set, or the last of them would wait for its deletion."""
    holder = threading.Timer(SECONDS_TO_FINISH_CALLS, lambda _: None, [former])
    holder.daemon = True
    holder.start()
