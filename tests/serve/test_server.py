"""`gace serve` as a process, on a night's export."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import requests

from gace_core import Ranker
from tests.support.helpers import command, with_other_priors

GACE = [Path(sys.executable).with_name("gace")]
VISIT = {"user_id": "user-00007", "page_id": "home", "time": "2025-03-15T10:00:00Z"}
ADS = ["ad-00020", "fresh", {"ad_id": "x1", "title": "Trail shoes", "booked_on": ["home"]}]


@contextmanager
def serving(nights, folder, *options):
    exports = shutil.copytree(nights.folder / "warehouse/exports", folder / "exports")
    arguments = [*GACE, "serve", exports, "--port", "0", *options]
    with (
        subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process,
        requests.Session() as client,
    ):
        try:
            client.trust_env = False
            urls = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)
            url = next(filter(None, urls))[0]
            yield SimpleNamespace(url=url, exports=exports, client=client, process=process)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def server(nights, tmp_path_factory):
    with serving(
        nights, tmp_path_factory.mktemp("server"), "--allow-host", "ranker.example"
    ) as one:
        yield one


def eventually(is_reached):
    for _ in range(600):
        if is_reached():
            return
        time.sleep(0.1)
    pytest.fail("it did not come about")


def post(server, route, **how):
    return server.client.post(f"{server.url}/{route}", **how)


def test_it_gives_the_rankers_answers_and_counts_them(server):
    ranker, visit = Ranker.load(server.exports), VISIT | {"ads": ADS}
    own = visit | {"time": datetime.fromisoformat(VISIT["time"])}
    vectors = post(server, "embed", json={"ads": ADS}).json()["embeddings"]
    np.testing.assert_allclose(vectors, ranker.embed(ADS), atol=1e-6)
    scores = post(server, "score", json=visit).json()["scores"]
    np.testing.assert_allclose(scores, ranker.score(**own), atol=1e-6)
    answer = post(server, "rank", json=visit | {"top": 2, "explore": True}).json()
    expected = ranker.rank(**own, top=2, explore=True)
    assert [ad.pop("missing") for ad in answer["ranked"]] == [list(ad.missing) for ad in expected]
    assert [tuple(ad.values()) for ad in answer["ranked"]] == [
        pytest.approx((*ad[:-2], ad.merit)) for ad in expected
    ]
    assert answer["version"] == ranker.version
    explained = post(server, "explain", json=visit).json()["explained"]
    np.testing.assert_allclose([ad["score"] for ad in explained], scores)
    logits = [sum(ad["parts"].values()) for ad in explained]
    np.testing.assert_allclose(logits, np.log(scores) - np.log1p(np.negative(scores)), atol=1e-4)
    counted = server.client.get(f"{server.url}/metrics").text
    assert 'gace_requests_total{route="/embed",status="200"} 1.0' in counted


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("{", 422, "body: JSON"),
        ("[" * 100_000, 400, "body"),
        ('{"page_id": "home"}', 422, "top: say how many"),
        ('{"top": 1, "bids": "mine"}', 422, "bids: neither a list nor 'catalogue'"),
        ('{"top": 1, "bids": [{"cpc": "1"}]}', 422, "bids[0]: "),
        (json.dumps({"top": 1, "exclude": [1] * 10_001}), 422, "exclude: List should have at most"),
        ('{"ads": [], "usr": 1}', 422, "usr: Extra"),
        ('{"ads": ["a", 1.5]}', 422, "ads[1]: neither"),
        ('{"ads": [], "top": -1}', 422, "top: "),
        ('{"ads": [], "time": "2025-03-01T10:00"}', 422, "time: "),
        ('{"ads": ["unheard of"]}', 422, "ads: 'unheard of' is not in the export"),
        ('{"ads": ["fresh"], "user_id": "ann"}', 422, "page_id: "),
        (json.dumps(VISIT | {"ads": [{"title": "\ud800"}]}), 422, "title: "),
        (json.dumps({"ads": [1] * 2001}), 422, "ads: List should have at most 2000"),
        (json.dumps({"ads": [{}] * 101}), 422, "more than 100 are described"),
        (" " * 2**20 + "{}", 413, "Too Large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_by_name(server, body, status, message):
    answer = post(server, "rank", data=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == status
    assert message in answer.text


def test_on_loopback_it_answers_to_no_other_name(server):
    assert post(server, "embed", json={"ads": []}, headers={"Host": "elsewhere"}).status_code == 400
    proxied = post(server, "embed", json={"ads": []}, headers={"Host": "ranker.example:443"})
    assert proxied.status_code == 200


def test_a_probe_may_name_the_pod_by_its_address(server):
    def status(route, host):
        return server.client.get(f"{server.url}/{route}", headers={"Host": host}).status_code

    for route in ("health", "metrics"):
        assert status(route, "10.1.2.3:8000") == status(route, "[fd00::7]:8000") == 200
        assert status(route, "10.1.2.3.example") == 400
    assert status("openapi.json", "10.1.2.3:8000") == 400


def test_without_ads_it_gives_the_rankers_best_of_all(server):
    asked = VISIT | {"top": 3, "where": {"category": ["pets"]}, "exclude": ["ad-00020"]}
    ranked = post(server, "rank", json=asked).json()["ranked"]
    own = Ranker.load(server.exports).rank(
        **asked | {"time": datetime.fromisoformat(VISIT["time"])}
    )
    assert [(ad["ad_id"], ad["position"]) for ad in ranked] == [(ad.ad_id, None) for ad in own]
    assert len(ranked) == 3


def test_workers_add_up_their_metrics_follow_the_export_and_are_replaced(nights, tmp_path):
    def asked_anew(route):
        """Each connection may reach another worker."""
        url, closing = f"{server.url}/{route}", {"Connection": "close"}
        return [server.client.get(url, headers=closing, timeout=60).text for _ in range(40)]

    def workers():
        children = psutil.Process(server.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    with serving(nights, tmp_path, "--workers", "2") as server:
        (first,) = set(asked_anew("health"))
        counted = 'gace_requests_total{route="/health",status="200"} 40.0'
        eventually(lambda: all(counted in text for text in asked_anew("metrics")))
        port = server.url.rpartition(":")[2]
        taken = command(*GACE, "serve", server.exports, "--port", port, "--workers", 2, timeout=60)
        assert "cannot listen" in taken.stderr

        pointer = json.loads((server.exports / "live.json").read_text())
        other = with_other_priors(server.exports, pointer)
        (server.exports / "live.json").write_text(json.dumps(other))
        eventually(lambda: first not in asked_anew("health"))

        killed, kept = workers()
        killed.kill()
        eventually(lambda: not killed.is_running())
        assert len(set(asked_anew("health"))) == 1
        running = workers()
        assert len(running) == 2
        assert kept in running
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert not any(worker.is_running() for worker in running)


@pytest.mark.parametrize(("workers", "message"), [(0, "is not from 1"), (2, "has no live.json")])
def test_workers_that_cannot_start_say_why(tmp_path, workers, message):
    run = command(*GACE, "serve", tmp_path, "--port", 0, "--workers", workers, timeout=60)
    assert (run.returncode, run.stderr.count(message)) == (2, 1)


def test_a_whole_number_with_a_point_is_an_id(server):
    answers = (
        post(server, "score", json=VISIT | {"ads": ADS, "user_id": id_}) for id_ in (7.0, "7")
    )
    assert next(answers).json()["scores"] == next(answers).json()["scores"]


def test_schemathesis_finds_no_server_error(server, tmp_path):
    options = ["--checks", "not_a_server_error", "--max-examples", 30, "--seed", 0]
    run = command("schemathesis", "run", f"{server.url}/openapi.json", *options, cwd=tmp_path)
    assert run.returncode == 0, run.stdout[-3000:]


def test_it_outlives_a_copy_over_its_files(server, nights):
    """`cp` empties each file before it writes it again, and a request may come in between."""
    body = VISIT | {"ads": ADS}
    before = post(server, "score", json=body).json()
    for file in (path for path in server.exports.rglob("*") if path.is_file()):
        file.write_bytes(b"")
    assert post(server, "score", json=body).json() == before
    assert (
        command("cp", "-r", f"{nights.folder}/warehouse/exports/.", server.exports).returncode == 0
    )
    assert post(server, "score", json=body).json() == before


def test_it_follows_the_export_without_being_asked_and_outlives_a_broken_one(server):
    def until(route, is_reached):
        eventually(lambda: is_reached(server.client.get(f"{server.url}/{route}").text))

    pointer = json.loads((server.exports / "live.json").read_text())
    first, other = (
        server.client.get(f"{server.url}/health").text,
        with_other_priors(server.exports, pointer),
    )
    (file,) = (server.exports / other["ads_0"]).iterdir()
    aside = file.rename(server.exports / "aside")
    (server.exports / "live.json").write_text(json.dumps(other))
    until("metrics", lambda text: "gace_export_unloadable 1" in text)
    assert server.client.get(f"{server.url}/health").text == first
    assert post(server, "score", json=VISIT | {"ads": ADS}).status_code == 200
    aside.rename(file)
    until("health", lambda text: text != first)


def test_sigterm_finishes_a_request_gives_up_on_a_stalled_one_and_ends_with_status_0(server):
    """It also keeps an idle connection for longer than uvicorn's five seconds."""
    address, body = ("127.0.0.1", int(server.url.rpartition(":")[2])), b'{"ads": ["fresh"]}'
    head = b"POST /embed HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += b"Content-Length: %d\r\n\r\n" % len(body)
    with socket.create_connection(address) as slow, socket.create_connection(address) as stalled:
        slow.sendall(head + body)
        assert b"200 OK" in slow.recv(9999)
        time.sleep(6)
        for client in (slow, stalled):
            client.sendall(head)
        time.sleep(0.5)
        server.process.terminate()
        time.sleep(0.5)
        slow.sendall(body)
        assert b"200 OK" in slow.makefile("rb").read()
        assert server.process.wait(60) == 0
