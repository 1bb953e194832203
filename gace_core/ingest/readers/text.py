"""The lines of a text file, plain or gzipped."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gace_core import storage
from gace_core.errors import InputError

MAX_LINE_LENGTH = 1_000_000
# A batch fits the socket's buffer, so that Python reads on while Spark takes it in.
BATCH_ROWS = 5000


@contextmanager
def lines_of(path: str, encoding: str) -> Iterator[Iterator[str]]:
    def bounded(text: io.TextIOWrapper) -> Iterator[str]:
        while line := text.readline(MAX_LINE_LENGTH):
            if len(line) == MAX_LINE_LENGTH:
                raise InputError(f"{path}: a line reaches the limit of {len(line):,} characters")
            if "\0" in line:
                raise UnicodeError("it holds zero bytes")
            yield line

    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with storage.open_bytes(path) as raw:
            content: Any = gzip.GzipFile(fileobj=raw) if path.lower().endswith(".gz") else raw
            yield bounded(io.TextIOWrapper(content, codec, newline=""))
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set `encoding` for "
            "this input, such as cp1252, gbk or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
