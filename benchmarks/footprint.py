"""Wall time, peak memory and peak disk of a command, with the JVM and workers that it starts.

    python -m benchmarks footprint gace run gace.yaml --set evaluation.seeds=1

It reads Linux's own accounts, in which a page that processes share counts once. The disk is that
of TMPDIR.
"""

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

# Counting the shared pages of large processes takes a tenth of a second.
MOST_SAMPLE_SECONDS = 3


def resident_bytes(process: psutil.Process) -> tuple[int, int]:
    """Return all, and those without the mapped files, which the system can take back."""
    totals = dict.fromkeys(["Pss", "Pss_Anon"], 0)
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(OSError):
                accounts = Path(f"/proc/{member.pid}/smaps_rollup").read_text()
                for name, kilobytes in re.findall(r"^(Pss|Pss_Anon): +(\d+)", accounts, re.M):
                    totals[name] += 1024 * int(kilobytes)
    return totals["Pss"], totals["Pss_Anon"]


def used_disk() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).used


class Footprint(NamedTuple):
    status: int
    seconds: float
    resident_gb: float
    own_gb: float
    """Without mapped files."""
    disk_gb: float


def footprint_of(command: Sequence[str], **options: Any) -> Footprint:
    """The options are those of `subprocess.Popen`."""
    started, used_before, peaks = time.perf_counter(), used_disk(), [(0, 0, 0)]
    process = psutil.Popen(command, **options)
    while process.poll() is None:
        peaks.append((*resident_bytes(process), used_disk() - used_before))
        with suppress(psutil.TimeoutExpired):
            process.wait(min(0.2 + (time.perf_counter() - started) / 20, MOST_SAMPLE_SECONDS))
    gigabytes = (max(samples) / 1e9 for samples in zip(*peaks, strict=True))
    return Footprint(process.returncode, time.perf_counter() - started, *gigabytes)


def main() -> int:
    used = footprint_of(sys.argv[1:])
    print(
        f"{used.seconds:.0f} s, peak resident memory {used.resident_gb:.2f} GB, "
        f"or {used.own_gb:.2f} GB without mapped files, peak disk {used.disk_gb:.1f} GB"
    )
    return used.status


if __name__ == "__main__":
    sys.exit(main())
