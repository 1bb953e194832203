"""The demo, a small night and `status`, beside a bare Spark job with one tiny Delta table.

python -m benchmarks small EMPTY_FOLDER
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

BARE = """
import sys, gace_core
spark = gace_core.start_spark()
spark.range(3).write.format("delta").save(sys.argv[1])
spark.read.format("delta").load(sys.argv[1]).collect()
"""


def seconds(*command: object) -> float:
    started = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.monotonic() - started


def main() -> None:
    folder, gace = Path(sys.argv[1]).resolve(), Path(sys.executable).with_name("gace")
    bare = median(seconds(sys.executable, "-c", BARE, folder / f"bare-{run}") for run in range(3))
    print(f"A bare job: {bare:.1f} s")
    config = folder / "demo/gace.yaml"
    commands: dict[str, list[object]] = {
        "demo": ["--out", config.parent],
        "nightly": [config, "--date", "2025-03-11"],
        "status": [config],
    }
    for name, arguments in commands.items():
        taken = seconds(gace, name, *arguments)
        print(f"{name}: {taken:.1f} s, {taken / bare:.2f} times as long", flush=True)


if __name__ == "__main__":
    main()
