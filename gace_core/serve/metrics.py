"""The figures that the server gives Prometheus."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gace_core.model.live.clock import SECOND
from gace_core.serve.ranker import Ranker

SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2)


class Metrics:
    def __init__(self, ranker: Ranker) -> None:
        self.ranker, self.registry = ranker, CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "gace", "registry": self.registry}
        self.requests = Counter("requests", "Answered requests", ["route", "status"], **shared)
        self.seconds = Histogram(
            "request_seconds", "Their time", ["route"], buckets=SECONDS, **shared
        )
        self.is_behind = Gauge(
            "export_unloadable", "1 while a newer export fails to load", **shared
        )
        self.clicks_until = Gauge(
            "clicks_until_seconds", "The live statistics' Unix time", **shared
        )
        self.served = Info("model", "What is being served", **shared)
        ProcessCollector(registry=self.registry)

    def text(self) -> bytes:
        self.served.info({"version": self.ranker.version})
        self.clicks_until.set(self.ranker.cutoff / SECOND)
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
