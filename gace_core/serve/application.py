"""The server's routes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from gace_core.errors import InputError
from gace_core.serve.hosts import KnownHosts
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
JSON = "application/json"


class DirectRoute(APIRoute):
    """Hands a sound body straight to its function, since FastAPI's way costs a fifth of a request.

    Any other body takes that way, and so gets the usual refusal.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        usual, message = super().get_route_handler(), self.endpoint.__annotations__.get("body")

        async def directly(request: Request) -> Response:
            if not message or request.headers.get("content-type") != JSON:
                return await usual(request)
            try:
                body = message.model_validate_json(await request.body())
            except ValidationError:
                return await usual(request)
            except ClientDisconnect:
                return Response(status_code=400)
            return await self.endpoint(body)

        return directly


def application(ranker: Ranker, hosts: list[str]) -> FastAPI:
    metrics = Metrics(ranker)

    async def follow() -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            metrics.is_behind.set(not await run_in_threadpool(ranker.reload_or_stay))
            metrics.note_export()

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
    app.router.route_class = DirectRoute
    app.add_middleware(KnownHosts, allowed_hosts=hosts)
    app.add_middleware(Metered, metrics=metrics)
    refusals: dict[int | str, dict[str, Any]] = {code: {"model": Refusal} for code in (400, 422)}

    async def answer(ads: list | None, work: Callable[[Ranker], dict[str, Any]]) -> Response:
        """Known ads take less time than a hand-over to a thread. Other work would hold calls up."""
        pinned = ranker.pinned()
        is_quick = ads is not None and pinned.knows(ads)
        reply = work(pinned) if is_quick else await run_in_threadpool(work, pinned)
        served = {"version": pinned.version, "export": pinned.export}
        return Response(to_json(served | reply, inf_nan_mode="null"), media_type=JSON)

    @app.post("/embed", response_model=Embeddings, responses=refusals)
    async def embed(body: EmbedRequest) -> Response:
        """Each ad's vector."""
        return await answer(
            body.ads, lambda pinned: {"embeddings": pinned.embed(body.ads).tolist()}
        )

    @app.post("/score", response_model=Scores, responses=refusals)
    async def score(body: ScoreRequest) -> Response:
        """Each ad's click probability, or another `target`."""
        visit = {
            name: getattr(body, name)
            for name in ("user_id", "page_id", "ads", "context", "unknown")
        }

        def scored(pinned: Ranker) -> dict[str, Any]:
            return {
                "scores": pinned.score(**vars(body)).tolist(),
                "missing": pinned.missing(**visit),
            }

        return await answer(body.ads, scored)

    @app.post("/rank", response_model=Ranking, responses=refusals)
    async def rank(body: RankRequest) -> Response:
        """The given ads, or the best of all, the best first."""
        return await answer(
            body.ads, lambda pinned: {"ranked": [ad._asdict() for ad in pinned.rank(**vars(body))]}
        )

    @app.post("/explain", response_model=Explanations, responses=refusals)
    async def explain(body: ExplainRequest) -> Response:
        """Each ad's click probability, and what it is made of."""

        def explained(pinned: Ranker) -> dict[str, Any]:
            return {"explained": [ad._asdict() for ad in pinned.score_parts(**vars(body))]}

        return await answer(body.ads, explained)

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
        # Around a place in a field stand the names of the types that were tried.
        places = [f"[{at}]" for at in path[1:3] if type(at) is int]
        field, cause = "".join([*map(str, path[:1]), *places[:1]]), first["msg"]
        if field.startswith("ads["):
            cause = "neither an id nor an object of plain values"
        elif (field, first["type"]) == ("bids", "list_type"):
            cause = "neither a list nor 'catalogue'"
        return _refusal(f"{field or 'body'}: {cause}")

    return app


def _refusal(detail: str) -> Response:
    return JSONResponse({"detail": detail[:1000].encode(errors="backslashreplace").decode()}, 422)
