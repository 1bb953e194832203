"""`serve`: a `Ranker` over HTTP, in one process or in several. It only reads."""

import gc
import ipaddress
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import uvicorn

from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.logs import log
from gace_core.serve.application import application
from gace_core.serve.metrics import shared_by_workers
from gace_core.serve.ranker import Ranker
from gace_core.serve.workers import run_workers

# A load balancer must close an idle connection first, and some wait for ten minutes.
KEEP_ALIVE_SECONDS = 620
# After SIGTERM, requests get so long to end. Kubernetes kills a process after 30 seconds.
DRAINING_SECONDS = 10
LOOPBACK_NAMES = ["localhost", "127.0.0.1", "[::1]"]
MOST_WORKERS = 256


def serve(
    config: Config | str,
    host: str = "127.0.0.1",
    port: int = 8000,
    allowed_hosts: Sequence[str] = (),
    workers: int = 1,
) -> str:
    """Serve a configuration's warehouse, or a folder of exports."""
    exports = config if isinstance(config, str) else f"{config.warehouse}/exports"
    if not 1 <= workers <= MOST_WORKERS:
        raise InputError(f"--workers: {workers} is not from 1 to {MOST_WORKERS}")
    with ExitStack() as cleanup:
        try:
            listeners = _listeners(host, port, workers, cleanup)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on --host {host} --port {port}: {error}") from None
        address, port = listeners[0].getsockname()[:2]
        # A web page could otherwise reach it, through a name of its own that it points here.
        is_private = ipaddress.ip_address(address).is_loopback
        names = [host, *LOOPBACK_NAMES, *allowed_hosts] if is_private or allowed_hosts else ["*"]

        def announce(version: str) -> None:
            log.info("Serving version %s on http://%s:%d/docs", version, address, port)

        if workers == 1:
            _answer(exports, names, listeners[0], announce)
        else:
            cleanup.enter_context(shared_by_workers())
            run_workers(partial(_answer, exports, names), listeners, announce)
    return "The server has stopped."


def _listeners(host: str, port: int, workers: int, cleanup: ExitStack) -> list[socket.socket]:
    """Return a socket for each worker."""
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listeners = [cleanup.enter_context(socket.create_server(address[:2], family=family))] * workers
    # Of workers that share a socket, the first to wake takes a whole burst of connections. Linux
    # spreads them over several sockets. The plain one has shown that no other server has the port.
    if workers > 1 and sys.platform == "linux":
        bound = listeners[0].getsockname()[:2]
        listeners[0].close()
        listeners = [
            cleanup.enter_context(socket.create_server(bound, family=family, reuse_port=True))
            for _ in range(workers)
        ]
    for listener in listeners:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listeners


def _answer(
    exports: str, names: list[str], listener: socket.socket, announce: Callable[[str], None]
) -> None:
    """Answer the requests on one socket until SIGTERM."""
    ranker = Ranker.load(exports, check_every=None)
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
    # A full collection would walk over all that has been imported, and stall a request meanwhile.
    gc.freeze()
    announce(ranker.version)
    server.run([listener])
