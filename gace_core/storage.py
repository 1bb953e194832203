"""All reading and writing of inputs and the warehouse that does not go through Spark."""

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from gace_core.errors import InputError


def exists(path: str) -> bool:
    return os.path.exists(path)


def names_in(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def matches(pattern: str) -> list[str]:
    return [pattern] if exists(pattern) else sorted(glob.glob(pattern, recursive=True))


def files_under(path: str) -> list[str]:
    """A file itself, or a folder's files without the hidden ones and markers such as _SUCCESS."""
    if not os.path.isdir(path):
        return [path] if exists(path) else []
    visible = [name for name in names_in(path) if not name.startswith((".", "_"))]
    return [file for name in visible for file in files_under(f"{path}/{name}")]


def change_marker(path: str) -> str:
    """Differs once the file has been written to, even if its modification time was restored."""
    status = os.stat(path)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def checksum(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def open_bytes(path: str) -> BinaryIO:
    return open(path, "rb")


def read_bytes(path: str) -> bytes:
    return Path(path).read_bytes()


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Write a file so that a reader sees all of the old content or all of the new."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f".{target.name}.partial")
    with unfinished.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(target)


def write_bytes(path: str, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def read_json(path: str) -> Any:
    """The file's content, or None where there is no such file."""
    return json.loads(read_bytes(path)) if exists(path) else None


def write_json(path: str, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")


def open_parquet(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(path)


def write_parquet(path: str, batches: Iterator[pa.RecordBatch]) -> None:
    """Stream batches into one file. No batches, no file."""
    first = next(batches, None)
    if first is None:
        return
    with replacing(path) as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def url(path: str) -> str:
    return f"file://{path}"


def copy_files(source: str, destination: str, names: list[str]) -> None:
    os.makedirs(destination, exist_ok=True)
    for name in names:
        copy = shutil.copytree if os.path.isdir(f"{source}/{name}") else shutil.copy
        copy(f"{source}/{name}", f"{destination}/{name}")


def remove_folder(path: str) -> None:
    if exists(path):
        shutil.rmtree(path)


@contextmanager
def sole_writer(folder: str) -> Iterator[None]:
    """Hold the folder's lock. The system frees it when the holder dies."""
    lock = FileLock(f"{folder}/.lock", is_singleton=True)
    try:
        os.makedirs(folder, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another gace job is writing to {folder}: wait for it to end") from None
    except OSError as error:
        raise InputError(f"warehouse: cannot write to {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
