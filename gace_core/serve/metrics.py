"""The figures that the server gives Prometheus."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
    multiprocess,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gace_core.model.live.clock import SECOND
from gace_core.serve.ranker import Ranker

SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2)
# Processes that start with this variable keep their figures in files of the folder that it names.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


@contextmanager
def shared_by_workers() -> Iterator[None]:
    """Have the processes that are started meanwhile add their figures up."""
    with tempfile.TemporaryDirectory(prefix="gace-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        try:
            yield
        finally:
            del os.environ[SHARED_FOLDER]


def forget_worker(process_id: int | None) -> None:
    """Drop the gauges of a worker that has ended. Its counts stay."""
    multiprocess.mark_process_dead(process_id)


class Metrics:
    """The gauges tell of the worker that is furthest behind."""

    def __init__(self, ranker: Ranker) -> None:
        self.ranker, self.registry = ranker, CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "gace", "registry": self.registry}
        self.requests = Counter("requests", "Answered requests", ["route", "status"], **shared)
        self.seconds = Histogram(
            "request_seconds", "Their time", ["route"], buckets=SECONDS, **shared
        )
        highest: dict[str, Any] = shared | {"multiprocess_mode": "livemax"}
        self.is_behind = Gauge(
            "export_unloadable", "1 while a newer export fails to load", **highest
        )
        self.served = Gauge("model_info", "1 for what is being served", ["version"], **highest)
        self.clicks_until = Gauge(
            "clicks_until_seconds",
            "The live statistics' Unix time",
            multiprocess_mode="livemin",
            **shared,
        )
        self._version = ranker.version
        self.note_export()
        if SHARED_FOLDER in os.environ:
            self.registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(self.registry)
        else:
            ProcessCollector(registry=self.registry)

    def note_export(self) -> None:
        if self._version != self.ranker.version:
            self.served.labels(self._version).set(0)
            if SHARED_FOLDER not in os.environ:  # The shared files cannot lose a series.
                self.served.remove(self._version)
        self._version = self.ranker.version
        self.served.labels(self._version).set(1)
        self.clicks_until.set(self.ranker.cutoff / SECOND)

    def text(self) -> bytes:
        self.note_export()
        return generate_latest(self.registry)


@dataclass
class Metered:
    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noting)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path", "other")
                self.metrics.requests.labels(route, status).inc()
                self.metrics.seconds.labels(route).observe(perf_counter() - began)
