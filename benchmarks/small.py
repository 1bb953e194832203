"""Jobs on little data, beside a bare Spark job that writes and reads one tiny Delta table.

    python -m benchmarks small EMPTY_FOLDER

The daily report has 5,000 rows of titled ads, and the settings that `gace init` writes for it.
Each command starts cold, in a process of its own.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from tests.support.reports import simulate_report

BARE = """
import sys, gace_core
spark = gace_core.start_spark()
spark.range(3).write.format("delta").save(sys.argv[1])
spark.read.format("delta").load(sys.argv[1]).collect()
"""
ROWS, ADS, DAYS = 5000, 900, 60


def seconds(folder: Path, *command: object) -> float:
    started = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=folder)
    return time.monotonic() - started


def main() -> None:
    folder, gace = Path(sys.argv[1]).resolve(), Path(sys.executable).with_name("gace")
    (folder / "reports").mkdir(parents=True)
    bare = median(seconds(folder, sys.executable, "-c", BARE, f"bare-{run}") for run in range(3))
    print(f"A bare job: {bare:.1f} s")

    def measure(*arguments: str) -> None:
        taken = seconds(folder, gace, *arguments)
        print(f"{arguments[0]}: {taken:.1f} s, {taken / bare:.2f} times as long", flush=True)

    report = simulate_report(ADS, DAYS + 1)
    is_last = report["Day"] == report["Day"].max()
    report[~is_last].sort_values("Day").tail(ROWS).to_csv(folder / "reports/first.csv", index=False)
    measure("init", "reports")
    measure("run", "gace.yaml")
    report[is_last].to_csv(folder / "reports/next.csv", index=False)
    measure("refresh", "gace.yaml")
    measure("status", "gace.yaml")
    measure("demo")


if __name__ == "__main__":
    main()
