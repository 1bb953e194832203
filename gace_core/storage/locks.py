"""A warehouse's two locks. A dead holder blocks nobody.

One job runs at a time, and beside it a refresh. Whichever of the two commits, the other waits.
"""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count

from filelock import FileLock, Timeout

from gace_core import storage
from gace_core.errors import InputError
from gace_core.logs import log

LEASE_SECONDS = 120.0
RENEWALS_PER_LEASE = 12
RETRY_SECONDS = 0.2
WRITE_TRIES = 5

_held = threading.local()


class Busy(InputError):
    def __init__(self, folder: str) -> None:
        super().__init__(f"another gace job is writing to {folder}: wait for it to end")


def sole_writer(folder: str) -> AbstractContextManager[None]:
    """Refuses a second job."""
    return _holding(folder, ".lock", waits=False)


def committing(folder: str) -> AbstractContextManager[None]:
    """Waits for its turn. Whoever waits goes before a holder that comes straight back."""
    return _holding(folder, ".commit-lock", waits=True)


@contextmanager
def _holding(folder: str, name: str, waits: bool) -> Iterator[None]:
    """The thread that holds a lock may take it again."""
    path = f"{folder}/{name}"
    if path in vars(_held):
        yield
        return
    with ExitStack() as held:
        if waits:
            with _waited_for(folder, f"{path}-next"):
                held.enter_context(_waited_for(folder, path))
        else:
            held.enter_context(_lock(folder, path))
        vars(_held)[path] = True
        held.callback(vars(_held).pop, path)
        yield


def _waited_for(folder: str, path: str) -> ExitStack:
    held = ExitStack()
    for attempt in count():
        try:
            held.enter_context(_lock(folder, path))
            break
        except Busy:
            if attempt == 10:
                log.info("Waiting for another job to commit")
            time.sleep(RETRY_SECONDS)
    return held


def _lock(folder: str, path: str) -> AbstractContextManager:
    """The system frees a file's lock when its holder dies."""
    if storage.is_remote(folder):
        return _Lease(folder, path)
    try:
        os.makedirs(folder, exist_ok=True)
        return FileLock(path).acquire(blocking=False)
    except Timeout:
        raise Busy(folder) from None
    except OSError as error:
        raise InputError(f"warehouse: cannot write to {folder}: {error.strerror}") from None


class _Lease:
    """An object that its holder keeps rewriting, each time on condition that nobody else has.

    Another job watches it for the length of a lease, so no two machines' clocks are compared.
    """

    def __init__(self, folder: str, path: str) -> None:
        self.folder = folder
        self.path = path
        self.bucket = storage.bucket_of(folder)
        self.holder = uuid.uuid4().hex
        self.tag: str | None = None
        self.released = threading.Event()
        self.renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> None:
        try:
            self.tag = self._read()[0]
            if self.tag:
                log.info("%s is locked: watching whether its holder is alive", self.folder)
            for _ in range(RENEWALS_PER_LEASE if self.tag else 0):
                time.sleep(LEASE_SECONDS / RENEWALS_PER_LEASE)
                if self._read()[0] != self.tag:
                    raise Busy(self.folder)
            if not self._write():
                raise Busy(self.folder)
        except OSError as error:
            raise InputError(f"warehouse: cannot write to {self.folder}: {error}") from None
        self.renewer.start()

    def __exit__(self, *_: object) -> None:
        self.released.set()
        self.renewer.join()
        if self._read()[1] == self.holder:
            self.bucket.filesystem().rm_file(self.path)

    def _read(self) -> tuple[str | None, str | None]:
        """The lock's tag and its holder."""
        try:
            tag = self.bucket.tag_of(self.path)
            with self.bucket.reaching(self.path) as client:
                content = client.cat_file(self.path)
        except FileNotFoundError:
            return None, None
        return tag, content.decode(errors="replace").partition(" ")[0]

    def _write(self) -> bool:
        """False if another job has written it since `tag`.

        An error proves nothing. The client repeats a write whose answer was lost, and is refused
        because of its own first try; and a 409 says only that two requests met. The lock tells.
        """
        for tries_left in reversed(range(WRITE_TRIES)):
            # S3's tag is a hash of the content, so each write needs another.
            content = f"{self.holder} {uuid.uuid4().hex}".encode()
            try:
                self.tag = self.bucket.write_if(self.path, content, self.tag)
                break
            except OSError:
                tag, holder = self._read()
                if tag != self.tag:
                    self.tag = tag
                    return holder == self.holder
                if not tries_left:
                    raise
                time.sleep(RETRY_SECONDS)
        return True

    def _renew(self) -> None:
        while not self.released.wait(LEASE_SECONDS / RENEWALS_PER_LEASE):
            # A renewal can also hang, and the job must be gone before another job's wait is over.
            deadline = threading.Timer(LEASE_SECONDS / 2, self._abandon)
            deadline.start()
            while not self._renewed():
                time.sleep(LEASE_SECONDS / RENEWALS_PER_LEASE)
            deadline.cancel()

    def _renewed(self) -> bool:
        try:
            if not self._write():
                self._abandon()
        except Exception:
            return False
        return True

    def _abandon(self) -> None:
        log.error("gace: lost the lock on %s. Run the job again.", self.folder)
        os._exit(1)
