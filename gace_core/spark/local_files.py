"""Brings files to the embedded engine, which is given no credentials and reads only local ones."""

import os
import uuid
from collections.abc import Sequence

from gace_core import storage
from gace_core.spark.engines import scratch_folder
from gace_core.storage.formats import fingerprint


def new_folder() -> str:
    return f"{scratch_folder()}/{uuid.uuid4()}"


def downloaded(path: str, folder: str) -> str:
    """Copy a file or a folder into a new local folder, and return the copy's path."""
    copy = f"{folder}/{path.rpartition('/')[2]}"
    files = storage.files_under(path)
    _download(files, [copy + file.removeprefix(path) for file in files])
    return copy


def local_data_files(table: str, files: Sequence[str]) -> tuple[str, list[str]]:
    """Return a local folder that stands for a Delta table's, and the paths of these files in it.

    A table's files never change, so a process downloads each once.
    """
    if not storage.is_remote(table):
        return table, list(files)
    home = f"{scratch_folder()}/tables/{fingerprint(table)}"
    copies = {file: home + file.removeprefix(table) for file in files}
    missing = [file for file in files if not os.path.exists(copies[file])]
    _download(missing, [copies[file] for file in missing])
    return home, list(copies.values())


def local_table(table: str, files: Sequence[str]) -> str:
    """Return a new folder with links to just these files of a Delta table, in their partitions."""
    folder = new_folder()
    home, local_files = local_data_files(table, files)
    for file in local_files:
        link = folder + file.removeprefix(home)
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(file, link)
    return folder


def _download(files: Sequence[str], copies: Sequence[str]) -> None:
    """Another thread may want the same file, so a copy appears only once it is whole."""
    if not files:
        return
    unfinished = [new_folder() for _ in files]
    storage.filesystem(files[0]).get(list(files), unfinished)
    for whole, copy in zip(unfinished, copies, strict=True):
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        os.replace(whole, copy)
