"""Opens a file, or the one file that a zip archive holds, within a limit on its unpacked size."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from gace_core import storage
from gace_core.errors import InputError

ZIP_MARK = b"PK\x03\x04"
MOST_ZIP_BYTES = 10**9
# An archive with one of these is a document, such as a workbook.
DOCUMENT_PARTS = {"[Content_Types].xml", "mimetype"}
IS_ENCRYPTED = 1
MOST_NAMES_SHOWN = 5


@contextmanager
def open_unzipped(path: str) -> Iterator[IO[bytes]]:
    with storage.open_bytes(path) as file:
        is_zipped = file.read(len(ZIP_MARK)) == ZIP_MARK
        file.seek(0)
        if not is_zipped:
            yield file
            return
        try:
            with zipfile.ZipFile(file) as archive:
                if DOCUMENT_PARTS.intersection(archive.namelist()):
                    file.seek(0)
                    yield file
                else:
                    require_within(archive, MOST_ZIP_BYTES, path, "Unpack it first")
                    with archive.open(_only_file(archive, path)) as member:
                        yield member
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} cannot be read as a zip archive: {error}") from None


def head_of(path: str, length: int) -> bytes:
    with open_unzipped(path) as file:
        return file.read(length)


def require_within(archive: zipfile.ZipFile, most_bytes: int, path: str, advice: str) -> None:
    """The library stops at the sizes that an archive declares, so they can be trusted."""
    members = archive.infolist()
    if (size := sum(member.file_size for member in members)) > most_bytes:
        raise InputError(
            f"{path} unpacks to {size:,} bytes, and the limit is {most_bytes:,}. {advice}."
        )
    # The library unpacks the other methods in steps that have no bound.
    usual = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if any(one.compress_type not in usual or one.flag_bits & IS_ENCRYPTED for one in members):
        raise InputError(f"{path} is encrypted, or not packed with Deflate. {advice}.")


def _only_file(archive: zipfile.ZipFile, path: str) -> str:
    """Pass over hidden names, as in a folder. macOS adds some to every archive."""
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir()
        and not any(part.startswith((".", "_")) for part in member.filename.split("/"))
    ]
    if len(names) != 1:
        raise InputError(
            f"{path} holds {len(names):,} files, and an archive must hold one: "
            f"{names[:MOST_NAMES_SHOWN]}. Unpack it into a folder."
        )
    return names[0]
