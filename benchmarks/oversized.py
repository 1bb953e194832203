"""Times how `gace init` refuses files that unpack to gigabytes, with its memory capped at 2 GB.

python -m benchmarks oversized EMPTY_FOLDER
"""

import io
import resource
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterable
from itertools import chain, repeat
from pathlib import Path

import openpyxl

MOST_MEMORY = 2 * 10**9
SHEET = "xl/worksheets/sheet1.xml"


def zipped(path: Path, members: dict[str, Iterable[bytes]]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, chunks in members.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.writelines(chunks)


def write_files(folder: Path) -> None:
    rows = b"u1,a1,1700000000,0\n" * 10**6
    zipped(folder / "bomb.zip", {"log.csv": chain([b"user,ad,time,click\n"], repeat(rows, 250))})
    openpyxl.Workbook().save(empty := io.BytesIO())
    with zipfile.ZipFile(empty) as book:
        parts: dict[str, Iterable[bytes]] = {name: [book.read(name)] for name in book.namelist()}
    cells = b"<row><c><v>1</v></c></row>" * 10**6
    zipped(folder / "huge.xlsx", parts | {SHEET: repeat(cells, 100)})
    records = b'{"user": "u1", "ad": "a1", "time": 1700000000, "click": 0},' * 10**6
    with (folder / "huge.json").open("wb") as file:
        file.writelines(chain([b'{"data": ['], repeat(records, 10), [b"{}]}"]))


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True)
    write_files(folder)
    for file in sorted(folder.iterdir()):
        started = time.monotonic()
        ended = subprocess.run(
            [Path(sys.executable).with_name("gace"), "init", file, "--out", folder / "gace.yaml"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY,) * 2),
            capture_output=True,
            text=True,
        )
        seconds = time.monotonic() - started
        print(f"Status {ended.returncode} after {seconds:.1f} s: {ended.stderr.strip()}")


if __name__ == "__main__":
    main()
