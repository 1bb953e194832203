"""`serve`: a `Ranker` over HTTP. It only reads."""

import asyncio
import gc
import ipaddress
import signal
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib import metadata
from itertools import zip_longest
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.middleware.trustedhost import TrustedHostMiddleware

from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.logs import log
from gace_core.serve.messages import (
    MOST_BYTES,
    Answer,
    Embeddings,
    EmbedRequest,
    ExplainRequest,
    Explanations,
    Ranking,
    RankRequest,
    Refusal,
    ScoreRequest,
    Scores,
)
from gace_core.serve.metrics import Metered, Metrics
from gace_core.serve.ranker import Ranker

CHECK_SECONDS = 1
# A load balancer must close an idle connection first, and some wait for ten minutes.
KEEP_ALIVE_SECONDS = 620
# After SIGTERM, requests get so long to end. Kubernetes kills a process after 30 seconds.
DRAINING_SECONDS = 10
LOOPBACK_NAMES = ["localhost", "127.0.0.1", "[::1]"]


def serve(
    config: Config | str,
    host: str = "127.0.0.1",
    port: int = 8000,
    allowed_hosts: Sequence[str] = (),
    workers: int = 1,
) -> str:
    """Serve a configuration's warehouse, or a folder of exports."""
    exports = config if isinstance(config, str) else f"{config.warehouse}/exports"
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on --host {host} --port {port}: {error}") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A web page could otherwise reach it, through a name of its own that it points here.
        is_private = ipaddress.ip_address(address[0]).is_loopback
        ranker = Ranker.load(exports, check_every=None)
        names = [host, *LOOPBACK_NAMES, *allowed_hosts] if is_private or allowed_hosts else ["*"]
        settings = uvicorn.Config(
            application(ranker, names),
            log_level="warning",
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAINING_SECONDS,
        )
        server = uvicorn.Server(settings)
        # Once it has drained, uvicorn raises the signal again, which would give status 143.
        signal.signal(signal.SIGTERM, server.handle_exit)
        # A full collection would walk over all of torch, and stall a request meanwhile.
        gc.freeze()
        log.info(
            "Serving version %s on http://%s:%d/docs", ranker.version, *listener.getsockname()[:2]
        )
        server.run([listener])
    return "The server has stopped."


def application(ranker: Ranker, hosts: list[str]) -> FastAPI:
    metrics = Metrics(ranker)

    async def follow() -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            metrics.is_behind.set(not await run_in_threadpool(ranker.reload_or_stay))

    @asynccontextmanager
    async def following(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(follow())
        yield
        task.cancel()

    app = FastAPI(
        title="gace",
        version=metadata.version("gace"),
        lifespan=following,
        redoc_url=None,
        max_body_size=MOST_BYTES,
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.add_middleware(Metered, metrics=metrics)
    refusals: dict[int | str, dict[str, Any]] = {code: {"model": Refusal} for code in (400, 422)}

    async def answer(
        body: EmbedRequest, work: Callable[[Ranker], dict[str, Any]]
    ) -> dict[str, Any]:
        """Known ads take less time than a hand-over to a thread. Embedding would hold others up."""
        pinned = ranker.pinned()
        reply = work(pinned) if pinned.knows(body.ads) else await run_in_threadpool(work, pinned)
        return reply | {"version": pinned.version, "export": pinned.export}

    @app.post("/embed", response_model=Embeddings, responses=refusals)
    async def embed(body: EmbedRequest) -> Any:
        """Each ad's vector."""
        return await answer(body, lambda pinned: {"embeddings": pinned.embed(body.ads).tolist()})

    @app.post("/score", response_model=Scores, responses=refusals)
    async def score(body: ScoreRequest) -> Any:
        """Each ad's click probability, or another `target`."""
        visit = {
            name: getattr(body, name)
            for name in ("user_id", "page_id", "ads", "context", "unknown")
        }

        def scored(pinned: Ranker) -> dict[str, Any]:
            return {
                "scores": pinned.score(**dict(body)).tolist(),
                "missing": pinned.missing(**visit),
            }

        return await answer(body, scored)

    @app.post("/rank", response_model=Ranking, responses=refusals)
    async def rank(body: RankRequest) -> Any:
        """The ads, the best first."""
        return await answer(
            body, lambda pinned: {"ranked": [ad._asdict() for ad in pinned.rank(**dict(body))]}
        )

    @app.post("/explain", response_model=Explanations, responses=refusals)
    def explain(body: ExplainRequest) -> Any:
        """Each ad's click probability, and what it is made of."""
        pinned, visit = ranker.pinned(), body.model_dump(exclude={"ads", "baseline_scores"})
        scores = pinned.score(**dict(body)).tolist()
        explained = [
            {"score": score, "parts": pinned.explain(ad, baseline_score=baseline, **visit).parts}
            for ad, score, baseline in zip_longest(body.ads, scores, body.baseline_scores or [])
        ]
        return {"explained": explained, "version": pinned.version, "export": pinned.export}

    @app.get("/health")
    async def health() -> Answer:
        """What is being served."""
        pinned = ranker.pinned()
        return Answer(version=pinned.version, export=pinned.export)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Requests, their seconds and the export's state, for Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(InputError)
    async def refused(_: Request, error: InputError) -> Response:
        return _refusal(str(error))

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        path = [] if first["type"] == "json_invalid" else first["loc"][1:]
        # After a field and a place in it come the names of the types that were tried.
        field = "".join([*map(str, path[:1]), *(f"[{at}]" for at in path[1:2] if type(at) is int)])
        cause = (
            "neither an id nor an object of plain values"
            if field.startswith("ads[")
            else first["msg"]
        )
        return _refusal(f"{field or 'body'}: {cause}")

    return app


def _refusal(detail: str) -> Response:
    return JSONResponse({"detail": detail[:1000].encode(errors="backslashreplace").decode()}, 422)
