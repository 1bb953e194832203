"""`Ranker`: embeds, scores and ranks ads from an export, with no Spark and no network."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from datetime import datetime
from os import PathLike
from time import monotonic
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from gace_core import storage
from gace_core.errors import InputError
from gace_core.logs import log
from gace_core.model.embedders.explanation import Explanation
from gace_core.model.exploration import best_places, sampled
from gace_core.model.live.statistics import hashed
from gace_core.model.training.shards import Batch
from gace_core.serve.pointer import LIVE_POINTER, VERSION_POINTER
from gace_core.serve.requests import Ad, Request, plain_id
from gace_core.serve.served_set import ServedSet, read_whole_json


class Ranked(NamedTuple):
    ad_id: str | None
    score: float
    position: int
    """In the list that was given."""
    uncertainty: float
    """The standard deviation of the ad's effect, on the logit scale."""
    is_explored: bool
    """A draw has put it ahead of an ad with a higher score."""
    is_unknown: bool
    """The export knows no such page or ad id, so it was scored as a new one."""


class Ranker:
    """Any number of threads may share one. Each call uses one set of the export throughout."""

    def __init__(self, root: str, pointer: str, check_every: float | None, threads: int) -> None:
        self._root, self._pointer = root, pointer
        self._check_every, self._threads = check_every, threads
        self._loading, self._checked = threading.Lock(), monotonic()
        self._failure: str | None = None
        self._served = ServedSet.load(root, read_whole_json(pointer), threads, None)

    @classmethod
    def load(
        cls, exports: str | PathLike[str], check_every: float | None = 10, threads: int = 1
    ) -> Self:
        """From a warehouse's `exports` folder or a copy of it, or from one version's folder there.

        A call that comes `check_every` seconds after the last check has a newer export loaded in
        the background. `threads` is how many cores one call may use.
        """
        folder = storage.canonical(exports)
        pointers = {LIVE_POINTER: folder, VERSION_POINTER: folder.rpartition("/")[0]}
        for name, root in pointers.items():
            if storage.exists(f"{folder}/{name}"):
                return cls(root, f"{folder}/{name}", check_every, threads)
        raise InputError(f"{folder} has no {LIVE_POINTER}: give `exports`, after `gace export`")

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
        other = copy(self)
        other._served, other._check_every = self._current(), None
        return other

    def knows(self, ads: Sequence[object]) -> bool:
        """Tell whether all are ids as the export spells them, so that none needs embedding."""
        ids = np.array([plain_id(ad) for ad in ads], object)
        return bool((self._current().ads.index.find(hashed(ids)) >= 0).all())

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
    ) -> np.ndarray:
        """Each ad's click probability. `context` has the log's features, which are else unknown.

        `time` is when the ads are shown, by default now. It tells how old the statistics are.
        With `unknown="new"`, a page or an ad id that the export lacks is scored as a new one.
        """
        request = self._scoring(ads, unknown)
        visit = request.visit(user_id, page_id, time)
        return _scores(request, request.model_inputs(visit, context or {}, baseline_scores))

    def rank(
        self,
        *,
        user_id: str | int | None = None,
        page_id: str | int | None = None,
        ads: Iterable[Ad],
        top: int | None = None,
        explore: bool = False,
        context: Mapping[str, Any] | None = None,
        baseline_scores: Sequence[float] | None = None,
        time: datetime | None = None,
        unknown: Literal["refuse", "new"] = "refuse",
    ) -> list[Ranked]:
        """The `top` ads, or all, the best first. Of equal scores, the one given first leads.

        With `explore`, they are ranked by a draw from what each score may truly be.
        """
        if not (top is None or (isinstance(top, int | np.integer) and top >= 0)):
            raise InputError(f"top: {top!r} is no number of ads")
        request = self._scoring(ads, unknown)
        visit = request.visit(user_id, page_id, time)
        inputs = request.model_inputs(visit, context or {}, baseline_scores)
        scores, uncertainty = _scores(request, inputs), request.uncertainties(inputs)
        merits = sampled(scores, uncertainty, request.draws(visit)) if explore else scores
        (best,), (is_explored,) = best_places(scores[None], merits[None], top)
        fields = (scores[best], best, uncertainty[best], is_explored, request.is_unknown[best])
        columns = (field.tolist() for field in fields)
        return list(map(Ranked, (request.ids[at] for at in best), *columns))

    def explain(self, ad: Ad) -> Explanation:
        """How much of an ad's effect comes from its content, its neighbours and its own clicks."""
        request = Request(self._current(), [ad])
        if found := request.explanation():
            return found
        raise InputError(
            f"only `gace` embeddings can be explained, not {request.models.manifest.method!r}"
        )

    def reload(self) -> bool:
        """Load a newer export now, and say whether there was one. Calls go on meanwhile."""
        with self._loading:
            pointer = read_whole_json(self._pointer)
            if is_newer := pointer != self._served.pointer:
                self._served = ServedSet.load(self._root, pointer, self._threads, self._served)
            return is_newer

    def _current(self) -> ServedSet:
        now = monotonic()
        is_due = self._check_every is not None and now - self._checked >= self._check_every
        if is_due and not self._loading.locked():
            self._checked = now
            threading.Thread(target=self.reload_or_stay, daemon=True).start()
        return self._served

    def reload_or_stay(self) -> bool:
        """As `reload`, but it logs a failure, and says whether it is up to date."""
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

    def _scoring(self, ads: Iterable[Ad], unknown: str) -> Request:
        served = self._current()
        if served.models.session is None:
            version = served.models.manifest.version
            raise InputError(f"version {version} has no CTR model: run `gace train-ctr`")
        return Request(served, ads, unknown)


def _scores(request: Request, inputs: Batch) -> np.ndarray:
    assert request.models.session
    return request.models.session.run(None, inputs)[0] if request.ids else np.empty(0, np.float32)
