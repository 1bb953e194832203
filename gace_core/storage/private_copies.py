"""Copies of files that stay as they are while they are mapped, shared by a user's processes.

`cp` rewrites even an equal file in place, and a process that has mapped it then dies of SIGBUS.
A copy's folder is locked by all who use it, and deleted once nobody does.
"""

import fcntl
import os
import shutil
import tempfile
import weakref
from pathlib import Path

from gace_core import storage
from gace_core.errors import InputError
from gace_core.storage.formats import fingerprint
from gace_core.storage.listings import Listing
from gace_core.storage.sweeper import delete_unused, locked, sweep_after_this_process

# Each piece takes Python's lock from the threads that serve, so the pieces are large.
COPIED_AT_ONCE = 4 * 2**20


class PrivateCopy:
    """The listed files, under `folder`, for as long as this object lives."""

    def __init__(self, root: str, listing: Listing) -> None:
        cache = _cache_folder()
        self.folder = cache / fingerprint(root, listing)
        sweep_after_this_process(cache)
        with locked(cache, fcntl.LOCK_EX):
            if not self.folder.exists():
                _copy(root, listing, self.folder)
            descriptor = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        weakref.finalize(self, _release, descriptor, cache)
        delete_unused(cache)


def require_whole(root: str, listing: Listing) -> None:
    for path, size in listing.values():
        if not storage.exists(file := f"{root}/{path}"):
            raise InputError(f"{file} is missing, so the export is not whole")
        _require_size(file, storage.size(file), size)


def _require_size(file: str, size: int, listed: int) -> None:
    if size != listed:
        raise InputError(f"{file} has {size:,} of {listed:,} bytes, so the export is not whole")


def _cache_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"gace-exports-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to another user: set TMPDIR to a folder of your own")
    return folder


def _copy(root: str, listing: Listing, folder: Path) -> None:
    unfinished = folder.with_suffix(".partial")
    # A layer has no file once the retention has deleted all the rows that it was summed from.
    unfinished.mkdir(exist_ok=True)
    for name, (path, size) in listing.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{root} lists {name!r}, which lies outside the export")
        (copy := unfinished / name).parent.mkdir(parents=True, exist_ok=True)
        with storage.open_bytes(f"{root}/{path}") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target, COPIED_AT_ONCE)
        # The file may have been rewritten since it was checked.
        _require_size(f"{root}/{path}", copy.stat().st_size, size)
    unfinished.rename(folder)


def _release(descriptor: int, cache: Path) -> None:
    os.close(descriptor)
    delete_unused(cache)
