"""Deletes the private copies that no process holds any more.

Run as a program, it does so once its input ends, and so also after its starter has been killed.
That program stays small, since this file imports nothing of gace.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path


@contextmanager
def locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def delete_unused(copies: Path) -> None:
    """Leave the work to whoever holds `copies`: a finaliser that waited could wait for itself."""
    at_once = fcntl.LOCK_EX | fcntl.LOCK_NB
    with suppress(OSError), locked(copies, at_once):
        for folder in copies.iterdir():
            with suppress(BlockingIOError), locked(folder, at_once):
                # A deletion that is cut short must not leave what looks like a whole copy.
                shutil.rmtree(folder.rename(folder.with_suffix(".partial")))


@cache
def sweep_after_this_process(copies: Path) -> None:
    """Start the program. Its input ends when this process and all its forks have."""
    # This process never closes the writing end, and so the system does.
    reading_end, _ = os.pipe()
    subprocess.run(
        [sys.executable, "-I", "-S", __file__, copies],
        stdin=reading_end,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    os.close(reading_end)


if __name__ == "__main__" and os.fork() == 0:
    # The fork is no child of the starter, which therefore need not wait for it.
    sys.stdin.buffer.read()
    # The system may close the dead process's pipe just before it frees that process's locks.
    time.sleep(1)
    delete_unused(Path(sys.argv[1]))
