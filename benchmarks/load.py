"""`gace serve` on one core, with 200 known ads a request, while exports replace each other.

    python -m benchmarks load EXPORTS EMPTY_FOLDER PAGE_ID [REQUESTS_A_SECOND]

Requests leave on a fixed schedule, and each is timed from when it was due. The two exports differ
in their ads' vectors, so that each answer must equal that of the one that it names.
"""

import asyncio
import gc
import json
import os
import shutil
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import aiohttp
import numpy as np
import pandas as pd
import psutil

import gace_core
from tests.support.helpers import with_other_priors

SECONDS, EXPORTS, LISTS, ADS, PORT = 33, 20, 100, 200, 8765


def two_pointers(exports: Path) -> list[dict[str, str]]:
    first = json.loads((exports / "live.json").read_text())
    return [first, with_other_priors(exports, first)]


def point_to(exports: Path, pointer: dict[str, str]) -> None:
    (exports / "next").write_text(json.dumps(pointer))
    (exports / "next").replace(exports / "live.json")


async def under_load(bodies: list[bytes], rate: int) -> list[tuple[float, int, bytes]]:
    """Each request's seconds, status and answer."""

    async def ask(number: int, due: float) -> tuple[float, int, bytes]:
        async with client.post("/rank", data=bodies[number % LISTS]) as answer:
            content = await answer.read()
        return time.monotonic() - due, answer.status, content

    headers = {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(f"http://127.0.0.1:{PORT}", headers=headers) as client:
        await asyncio.gather(*(ask(number, 0) for number in range(20)))
        began, asked = time.monotonic(), []
        for number in range(SECONDS * rate):
            await asyncio.sleep((due := began + number / rate) - time.monotonic())
            asked.append(asyncio.create_task(ask(number, due)))
        return await asyncio.gather(*asked)


async def replacing(exports: Path, pointers: list[dict[str, str]]) -> None:
    for number in range(EXPORTS * bool(pointers)):
        await asyncio.sleep(SECONDS / (EXPORTS + 2))
        point_to(exports, pointers[1 - number % 2])


async def measured(
    exports: Path, pointers: list[dict[str, str]], bodies: list[bytes], rate: int
) -> list:
    return (await asyncio.gather(under_load(bodies, rate), replacing(exports, pointers)))[0]


def main() -> None:
    exports, page = Path(shutil.copytree(sys.argv[1], f"{sys.argv[2]}/exports")), sys.argv[3]
    pointers, rate = two_pointers(exports), int([*sys.argv, "300"][4])
    ids = pd.read_parquet(exports / pointers[0]["embeddings"])["ad_id"].to_numpy()
    random = np.random.default_rng(0)
    moment, expected = pd.Timestamp.now("UTC").floor("s"), {}
    visits = [
        {
            "user_id": str(n),
            "page_id": page,
            "ads": list(random.choice(ids, ADS, replace=False)),
            "top": 5,
        }
        for n in range(LISTS)
    ]
    for pointer in pointers[::-1]:
        point_to(exports, pointer)
        ranker = gace_core.Ranker.load(exports, check_every=None)
        ranked = [[ad._asdict() for ad in ranker.rank(**own, time=moment)] for own in visits]
        expected[ranker.export] = json.loads(json.dumps(ranked))
    bodies = [json.dumps(own | {"time": moment.isoformat()}).encode() for own in visits]
    command = [
        "taskset",
        "-c",
        "0",
        Path(sys.executable).with_name("gace"),
        "serve",
        exports,
        "--port",
        PORT,
    ]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            print(next(line for line in server.stderr if "Serving" in line), f"{len(ids):,} ads")
            os.sched_setaffinity(0, {1})
            # This process's own pauses would count against the server.
            gc.disable()
            for name, own in {"Steady": [], "Replacing": pointers}.items():
                used = sum(psutil.Process(server.pid).cpu_times()[:2])
                seconds, statuses, contents = zip(
                    *asyncio.run(measured(exports, own, bodies, rate)), strict=True
                )
                used = sum(psutil.Process(server.pid).cpu_times()[:2]) - used
                answers = list(map(json.loads, contents))
                sets = [answer.get("export") for answer in answers]
                wrong = sum(
                    answer["ranked"] != expected[answer["export"]][number % LISTS]
                    for number, answer in enumerate(answers)
                    if "ranked" in answer
                )
                median, slow, slowest = 1000 * np.quantile(seconds, [0.5, 0.99, 1])
                failed = len(answers) - statuses.count(200)
                changes = sum(one != other for one, other in pairwise(sets))
                print(
                    f"{name}, {rate} a second: median {median:.1f} ms, 99th percentile {slow:.1f}, "
                    f"slowest {slowest:.0f}; {failed} failed and {wrong} mixed of "
                    f"{len(answers):,}, over {changes} changes; "
                    f"{1000 * used / len(answers):.1f} ms of the server's CPU each"
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
