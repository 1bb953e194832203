"""Wall time and peak memory of a command, with the JVM and Python workers that it starts.

python -m benchmarks footprint gace run gace.yaml --set evaluation.seeds=1
"""

import sys
import time
from contextlib import suppress

import psutil

# Counting the shared pages of large processes takes a tenth of a second.
SAMPLE_SECONDS = 3


def resident_bytes(process: psutil.Process) -> tuple[int, int]:
    """With a page that processes share counted once, and counted for each."""
    once = each = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = member.memory_full_info()
                once, each = once + memory.pss, each + memory.rss
    return once, each


def main() -> int:
    started, peaks = time.perf_counter(), [(0, 0)]
    process = psutil.Popen(sys.argv[1:])
    while process.poll() is None:
        peaks.append(resident_bytes(process))
        time.sleep(SAMPLE_SECONDS)
    once, each = (max(own) / 1e9 for own in zip(*peaks, strict=True))
    print(
        f"{time.perf_counter() - started:.0f} s, peak resident memory {once:.2f} GB, "
        f"or {each:.2f} GB with shared pages counted for each process"
    )
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
