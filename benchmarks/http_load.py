"""Starts `gace serve` on the loopback address, and sends it requests that cost this side little."""

import os
import re
import selectors
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import psutil

PROGRAM = "import sys; from gace_core.cli import main; sys.exit(main())"
HEAD = b"POST /rank HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    port: int

    def cpu_seconds(self) -> float:
        """Count all threads of all its processes."""
        processes = [self.process, *self.process.children()]
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def answers_within(self, bodies: Sequence[bytes], seconds: float, connections: int) -> int:
        """Each connection sends its next request once it has an answer."""
        requests = cycle([HEAD + b"Content-Length: %d\r\n\r\n" % len(one) + one for one in bodies])
        answers, end = 0, time.monotonic() + seconds
        with ExitStack() as cleanup:
            waiting = cleanup.enter_context(selectors.DefaultSelector())
            for _ in range(connections):
                client = cleanup.enter_context(socket.create_connection(("127.0.0.1", self.port)))
                waiting.register(client, selectors.EVENT_READ, client)
                client.sendall(next(requests))
            while waiting.get_map():
                for key, _ in waiting.select():
                    _read_answer(key.data)
                    answers += 1
                    if time.monotonic() < end:
                        key.data.sendall(next(requests))
                    else:
                        waiting.unregister(key.data)
        return answers


def _read_answer(client: socket.socket) -> None:
    head, _, body = client.recv(2**16).partition(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head)
    assert length, head
    while len(body) < int(length[1]):
        body += client.recv(2**16)
    assert head.startswith(b"HTTP/1.1 200"), body


@contextmanager
def serving(source: Path, exports: Path, options: Sequence[str] = ()) -> Iterator[Server]:
    """Run the server of the checkout in `source`."""
    command = [sys.executable, "-c", PROGRAM, "serve", str(exports.resolve()), "--port", "0"]
    variables = os.environ | {"PYTHONPATH": str(source.resolve())}
    with subprocess.Popen(
        [*command, *options], cwd=source, env=variables, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stderr
            ports = (re.search(r":(\d+)/docs", line) for line in process.stderr)
            yield Server(psutil.Process(process.pid), int(next(filter(None, ports))[1]))
        finally:
            process.terminate()
