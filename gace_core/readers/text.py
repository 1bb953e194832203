"""A text file, plain or compressed, as blocks of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Self

import filetype
import pyarrow as pa
import webencodings

from gace_core import storage
from gace_core.errors import InputError
from gace_core.readers.zipped import ZIP_MARK, open_unzipped

MAX_LINE_LENGTH = 1_000_000
SPAN_BYTES = 16 * 2**20
HEAD_BYTES = 8192
DECOMPRESSORS: dict[str, Any] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": partial(pa.CompressedInputStream, compression="zstd"),
}


@dataclass(frozen=True)
class Span:
    """Bytes of a file that one task reads, and the number of their first line."""

    start: int = 0
    end: int | None = None
    line: int = 1


@dataclass(frozen=True)
class Block:
    text: str
    line: int
    offset: int
    """The bytes of UTF-8 before it."""

    def cut(self, at: int) -> tuple[Self, Self]:
        head = self.text[:at]
        line, offset = self.line + line_breaks(head), self.offset + len(head.encode())
        return replace(self, text=head), type(self)(self.text[at:], line, offset)

    def lines(self) -> Iterator[str]:
        return io.StringIO(self.text, newline="")

    @property
    def open_line(self) -> int | None:
        return None if self.text.endswith(("\n", "\r")) else self.line + line_breaks(self.text)


def line_breaks(text: str) -> int:
    returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + returns


@dataclass(frozen=True)
class TextFile:
    path: str
    encoding: str

    def blocks(self, span: Span) -> Iterator[Block]:
        rest = Block("", span.line, span.start)
        with self._decoded(span) as (texts, _):
            for text in texts:
                if "\0" in text:
                    raise UnicodeError("it holds zero bytes")
                text = rest.text + text
                # A chunk is no longer than the limit, so only its first line can reach it.
                if len(text) >= MAX_LINE_LENGTH and not line_breaks(text[:MAX_LINE_LENGTH]):
                    raise InputError(
                        f"{self.path} line {rest.line} reaches the limit of "
                        f"{MAX_LINE_LENGTH:,} characters"
                    )
                # A closing CR waits, since LF may follow.
                end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
                whole, rest = replace(rest, text=text).cut(end)
                if whole.text:
                    yield whole
        if rest.text:
            yield rest

    def beginning(self, length: int) -> str:
        """Return its first characters, however long its lines are."""
        parts: list[str] = []
        with self._decoded(Span()) as (texts, _):
            while length > 0 and (text := next(texts, None)) is not None:
                parts.append(text[:length])
                length -= len(text)
        return "".join(parts)

    def top(self, count: int) -> list[str]:
        """Return the file's first lines, as far as they lie within a few blocks."""
        blocks = islice(self.blocks(Span()), 10)
        return list(islice(chain.from_iterable(block.lines() for block in blocks), count))

    def spans(self, records: Iterable[Block]) -> list[Span]:
        """Cuts a large file before some of these blocks. Only plain UTF-8 can be entered midway."""
        if storage.size(self.path) < 2 * SPAN_BYTES:
            return [Span()]
        head = storage.read_head(self.path, HEAD_BYTES)
        with self._decoded(Span()) as (_, encoding):
            if encoding != "utf-8" or kind_of(head) in DECOMPRESSORS or head.startswith(ZIP_MARK):
                return [Span()]
        mark, spans = len(head) - len(head.removeprefix(codecs.BOM_UTF8)), [Span()]
        for block in records:
            if (start := mark + block.offset) - spans[-1].start >= SPAN_BYTES:
                spans[-1:] = [replace(spans[-1], end=start), Span(start, None, block.line)]
        return spans

    @contextmanager
    def _decoded(self, span: Span) -> Iterator[tuple[Iterator[str], str]]:
        """The text, and its encoding: that of a byte-order mark, or else the configured one."""
        codec = codecs.lookup(self.encoding)
        try:
            with open_unzipped(self.path) as file:
                decompress = DECOMPRESSORS.get(kind_of(file.read(HEAD_BYTES)))
                file.seek(span.start)
                size = None if span.end is None else span.end - span.start
                chunks = storage.chunks(
                    decompress(file) if decompress else file, MAX_LINE_LENGTH, size
                )
                # Its mark begins with that of UTF-16.
                if codec.name.startswith("utf-32"):
                    yield codecs.iterdecode(chunks, codec.name), codec.name
                else:
                    named = webencodings.Encoding(codec.name, codec)
                    texts, used = webencodings.iter_decode(chunks, named, errors="strict")
                    yield texts, used.name
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self.encoding} text ({error}). Save it as UTF-8, or set "
                "`encoding` for this input, such as cp1252 or gbk."
            ) from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self.path} cannot be read: {error}") from None


def kind_of(head: bytes) -> str:
    """The usual suffix of a file that begins so, if it is a known binary one."""
    return (filetype.guess_extension(head) if head else None) or ""
