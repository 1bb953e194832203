"""Wall time and peak memory of a command, with the JVM and Python workers that it starts.

python benchmarks/footprint.py gace run gace.yaml --set evaluation.seeds=1
"""

import sys
import time
from contextlib import suppress

import psutil

SAMPLE_SECONDS = 0.5


def resident_bytes(process: psutil.Process) -> int:
    """An upper bound: pages that processes share are counted for each."""
    total = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += member.memory_info().rss
    return total


def main() -> int:
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(sys.argv[1:])
    while process.poll() is None:
        peak = max(peak, resident_bytes(process))
        time.sleep(SAMPLE_SECONDS)
    print(f"{time.perf_counter() - started:.0f} s, peak resident memory {peak / 1e9:.2f} GB")
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
