"""All reading and writing of inputs and the warehouse that does not go through Spark.

A path is a local one, or the URI of an object store as Spark spells it.
"""

import glob
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from gace_core.errors import InputError
from gace_core.storage import stores
from gace_core.storage.stores import bucket_of

TABLE_PREFIX = "table:"
# Hadoop also writes a URI with one slash, as in `dbfs:/x`.
URI = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*):(?://(?P<host>[^/]*)|(?=/))(?P<path>.*)", re.S
)
AZURE_HOST = re.compile(r"[^@]+@[a-z0-9]+\.dfs\.core\.windows\.net")


def is_remote(path: str) -> bool:
    return path.startswith(stores.PREFIXES)


def canonical(path: str | os.PathLike[str]) -> str:
    """A path as the user gave it, in the form that this module and Spark take."""
    if str(path).startswith(TABLE_PREFIX):
        return str(path)
    if not (uri := URI.fullmatch(str(path))):
        return str(Path(path).expanduser().resolve())
    scheme, host = uri["scheme"].lower(), uri["host"]
    if scheme == "file" and host in (None, "", "localhost") and uri["path"]:
        return str(Path(unquote(uri["path"])).resolve())
    scheme = stores.OTHER_SPELLINGS.get(scheme, scheme)
    if scheme == "abfss" and not AZURE_HOST.fullmatch(host or ""):
        raise InputError(f"{path}: write it as abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/…")
    if scheme in stores.KINDS and host:
        return f"{scheme}://{host}{uri['path'].rstrip('/')}"
    mount = f", such as /dbfs{uri['path']}" if scheme == "dbfs" else ""
    raise InputError(
        f"{path}: give an s3://bucket/…, gs://bucket/… or abfss://… URI, or a local or mounted "
        f"path{mount}"
    )


def filesystem(path: str) -> fsspec.AbstractFileSystem:
    if is_remote(path):
        return bucket_of(path).filesystem()
    return fsspec.filesystem("file", auto_mkdir=True)


def exists(path: str) -> bool:
    return bucket_of(path).exists(path) if is_remote(path) else os.path.exists(path)


def _entries(folder: str) -> dict[str, bool]:
    """Each name in a folder, in order, and whether it is a plain file."""
    if not is_remote(folder):
        # fsspec would ask for each file's status, which takes twenty times as long.
        entries = os.scandir(folder) if os.path.isdir(folder) else ()
        return dict(sorted((entry.name, entry.is_file()) for entry in entries))
    with bucket_of(folder).reaching(folder) as client:
        listed = client.ls(folder, detail=True) if client.isdir(folder) else []
    named = ((entry["name"].rpartition("/")[2], entry["type"] == "file") for entry in listed)
    # An object store may list a folder's own marker, whose name is empty.
    return dict(sorted(entry for entry in named if entry[0]))


def names_in(folder: str) -> list[str]:
    return list(_entries(folder))


def parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(3 if is_remote(path) else 2, len(parts))]


def matches(pattern: str) -> list[str]:
    if exists(pattern):
        return [pattern]
    if is_remote(pattern):
        with bucket_of(pattern).reaching(pattern) as client:
            paths = map(bucket_of(pattern).uri_of, client.glob(pattern))
        return sorted(path for path in paths if not path.rpartition("/")[2].startswith("."))
    return sorted(glob.glob(pattern, recursive=True))


def files_under(path: str) -> list[str]:
    """A file itself, or a folder's files without the hidden ones and markers such as _SUCCESS."""
    if not filesystem(path).isdir(path):
        return [path] if exists(path) else []
    files = []
    for name, is_file in _entries(path).items():
        if not name.startswith((".", "_")):
            files += [f"{path}/{name}"] if is_file else files_under(f"{path}/{name}")
    return files


def change_marker(path: str) -> str:
    """Differs once the file has been written to, even if its modification time was restored."""
    if is_remote(path):
        return bucket_of(path).tag_of(path)
    status = os.stat(path)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def size(path: str) -> int:
    return filesystem(path).size(path) if is_remote(path) else os.path.getsize(path)


def total_size(folder: str) -> int:
    """Return the bytes of all files but the hidden ones and the markers, from one listing."""
    listed = filesystem(folder).find(folder, detail=True).items()
    return sum(file["size"] for path, file in listed if path.rpartition("/")[2][:1] not in "._")


def chunks(file: IO[bytes], length: int, limit: int | None = None) -> Iterator[bytes]:
    """The file's next bytes, up to `limit`, in chunks of at most `length`."""
    left = sys.maxsize if limit is None else limit
    while chunk := file.read(min(length, left)):
        left -= len(chunk)
        yield chunk


def checksum(path: str, limit: int | None = None) -> str:
    """Return the checksum of the file, or of its first `limit` bytes."""
    digest = hashlib.sha256()
    with open_bytes(path) as file:
        for chunk in chunks(file, 2**20, limit):
            digest.update(chunk)
    return digest.hexdigest()[:32]


def open_bytes(path: str) -> Any:
    return filesystem(path).open(path) if is_remote(path) else open(path, "rb")


def read_head(path: str, length: int) -> bytes:
    with open_bytes(path) as file:
        return file.read(length)


def read_bytes(path: str) -> bytes:
    with open_bytes(path) as file:
        return file.read()


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """Write a file so that a reader sees all of the old content or all of the new."""
    if is_remote(path):
        with tempfile.NamedTemporaryFile() as upload:
            yield upload.file
            upload.flush()
            filesystem(path).put_file(upload.name, path)
        return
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


@contextmanager
def open_parquet(path: str) -> Iterator[pq.ParquetFile]:
    with pq.ParquetFile(open_bytes(path) if is_remote(path) else path) as file:
        yield file


def write_parquet(path: str, batches: Iterator[pa.RecordBatch], **options: Any) -> None:
    """Stream batches into one file. No batches, no file."""
    first = next(batches, None)
    if first is None:
        return
    with replacing(path) as file, pq.ParquetWriter(file, first.schema, **options) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def write_batch(path: str, batch: pa.RecordBatch) -> None:
    """Write an Arrow file that can be memory-mapped."""
    with replacing(path) as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


def url(path: str) -> str:
    """Return the path for Spark, which takes one without a scheme to be on `fs.defaultFS`."""
    return path if is_remote(path) else f"file://{path}"


@contextmanager
def local_copy(path: str) -> Iterator[Path]:
    """Give a library a local path to a folder, or to a file with any `NAME.*` beside it."""
    if not is_remote(path):
        yield Path(path)
        return
    home, _, name = path.rpartition("/")
    with tempfile.TemporaryDirectory() as copy:
        for file_name in (
            entry for entry in names_in(home) if entry == name or entry.startswith(f"{name}.")
        ):
            filesystem(path).get(f"{home}/{file_name}", f"{copy}/{file_name}", recursive=True)
        yield Path(copy, name)


def upload(file: Path, path: str) -> None:
    with file.open("rb") as source, replacing(path) as copy:
        shutil.copyfileobj(source, copy)


def copy_files(source: str, destination: str, names: list[str]) -> None:
    for file in (file for name in names for file in files_under(f"{source}/{name}")):
        filesystem(file).cp_file(file, destination + file.removeprefix(source))


def remove_folder(path: str) -> None:
    if exists(path):
        filesystem(path).rm(path, recursive=True)
