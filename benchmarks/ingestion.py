"""`gace ingest` of one CSV file, beside Spark copying that file into Delta with no checks.

    python -m benchmarks ingestion EMPTY_FOLDER [MILLIONS_OF_ROWS ...]

Each side is a command of its own, so Spark's start-up counts. The rows have AliEC's shape.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

CONFIGURATION = """\
{preset: aliec, warehouse: warehouse, users: null, ads: {categorical: [], numeric: []}}
"""
COPY = """
import sys, gace_core
rows = gace_core.start_spark().read.csv(sys.argv[1], header=True)
rows.write.format("delta").save(sys.argv[2])
"""


def simulate(folder: Path, millions: int) -> None:
    random, size = np.random.default_rng(0), 10**6
    with (folder / "raw_sample.csv").open("wb") as file:
        file.write(b"user,time_stamp,adgroup_id,pid,nonclk,clk\n")
        for _ in range(millions):
            clicks = (random.random(size) < 0.05).astype(int)
            rows = {
                "user": random.integers(1_141_729, size=size),
                "time_stamp": 1_494_000_000 + random.integers(8 * 86_400, size=size),
                "adgroup_id": random.integers(846_811, size=size),
                "pid": pa.array(["430548_1007", "430539_1007"]).take(random.integers(2, size=size)),
                "nonclk": 1 - clicks,
                "clk": clicks,
            }
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(rows), file, options)
    (folder / "ad_feature.csv").write_text("adgroup_id\n1\n")
    (folder / "gace.yaml").write_text(CONFIGURATION)


def footprint(*command: object) -> str:
    watched = [sys.executable, Path(__file__).with_name("footprint.py"), *command]
    result = subprocess.run(list(map(str, watched)), capture_output=True, text=True, check=True)
    return result.stdout.splitlines()[-1]


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    commands = {
        "Spark's copy": [
            sys.executable,
            "-c",
            COPY,
            folder / "raw_sample.csv",
            folder / "warehouse",
        ],
        "gace ingest": [Path(sys.executable).with_name("gace"), "ingest", folder / "gace.yaml"],
    }
    for millions in map(int, sys.argv[2:] or ["4", "40"]):
        simulate(folder, millions)
        for name, command in commands.items():
            print(f"{millions} million rows, {name}: {footprint(*command)}", flush=True)
            shutil.rmtree(folder / "warehouse")


if __name__ == "__main__":
    main()
