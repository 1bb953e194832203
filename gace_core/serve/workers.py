"""Runs a server in several processes, replaces one that dies, and ends them all together."""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Self

from gace_core.errors import InputError
from gace_core.logs import log, log_to_stderr
from gace_core.serve.metrics import forget_worker

Announce = Callable[[str], None]
# It serves a socket, and announces its version once it is ready.
Work = Callable[[socket.socket, Announce], None]
# A forked process would inherit the locks of Arrow's threads without those threads.
PROCESSES = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    reports: Connection

    @classmethod
    def start(cls, work: Work, listener: socket.socket) -> Self:
        reports, reporter = PROCESSES.Pipe(duplex=False)
        process = PROCESSES.Process(target=_work, args=(work, listener, reporter))
        process.start()
        reporter.close()
        return cls(process, reports)

    def version(self) -> str:
        """Wait until it is ready."""
        try:
            report = self.reports.recv()
        except EOFError:
            raise InputError("a worker has ended while it was loading the export") from None
        if isinstance(report, InputError):
            raise report
        return report


def run_workers(work: Work, listeners: Sequence[socket.socket], announce: Announce) -> None:
    """A worker that cannot start ends the server, since its connections would wait for ever."""
    workers: list[_Worker] = []
    former_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            workers.extend(_Worker.start(work, listener) for listener in listeners)
            announce(min(worker.version() for worker in workers))
            while True:
                wait([worker.process.sentinel for worker in workers])
                for place, worker in enumerate(workers):
                    if (status := worker.process.exitcode) is not None:
                        log.warning("A worker has ended with status %d, and is replaced", status)
                        forget_worker(worker.process.pid)
                        workers[place] = _Worker.start(work, listeners[place])
                        workers[place].version()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # New connections are refused only once nobody holds the sockets.
        for listener in listeners:
            listener.close()
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.join()
        signal.signal(signal.SIGTERM, former_handler)


def _work(work: Work, listener: socket.socket, reporter: Connection) -> None:
    log_to_stderr()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        # A terminal sends Ctrl-C to all processes, and the parent alone should report it.
        with suppress(KeyboardInterrupt):
            work(listener, reporter.send)
    except InputError as error:
        reporter.send(error)


def _end_with_parent() -> None:
    """A worker whose parent has been killed must not keep the port."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
