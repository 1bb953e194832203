"""The time and memory of each command on one engine, on a simulated log of AliEC's shape.

    python -m benchmarks engines EMPTY_FOLDER ROWS embedded|spark [COMMAND ...]

Each command starts cold. A refresh brings the log's last hour, and the night follows it.
Without names, all commands run. `train-ctr` ingests, trains one epoch and goes live.
"""

import sys
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.footprint import footprint_of
from benchmarks.scale import DAYS, FIRST_SECOND, NEW_ADS, ROWS, simulate

END = FIRST_SECOND + DAYS * 86_400
LAST_HOUR = END - 3600
SETTINGS = """
preset: aliec
warehouse: warehouse
timezone: UTC
impressions: {path: log}
refresh: {every: 1h}
ctr: {epochs: 1}
evaluation: {seeds: 1, embeddings: [id, gace]}
"""


def write_inputs(folder: Path, rows: int) -> None:
    (folder / "log").mkdir(parents=True)
    ads = simulate(folder, rows / ROWS)
    # A few of the ads have not run yet.
    pyarrow.csv.write_csv(ads[: len(ads) - NEW_ADS + 50], folder / "ad_feature.csv")
    log = pyarrow.csv.read_csv(folder / "raw_sample.csv")
    (folder / "raw_sample.csv").unlink()
    is_last = pc.field("time_stamp") >= LAST_HOUR
    pyarrow.csv.write_csv(log.filter(~is_last), folder / "log/first.csv")
    pyarrow.csv.write_csv(log.filter(is_last), folder / "last.csv")
    pairs = log.select(["user", "adgroup_id", "pid"])[: rows // 10]
    pyarrow.csv.write_csv(pairs, folder / "pairs.csv")
    (folder / "leaving.csv").write_text("user_id\n7\n")
    (folder / "gace.yaml").write_text(SETTINGS)


def main() -> None:
    folder, rows, engine, *wanted = Path(sys.argv[1]).resolve(), int(sys.argv[2]), *sys.argv[3:]
    write_inputs(folder, rows)
    end = pd.Timestamp(END, unit="s") + pd.Timedelta(hours=1)
    commands = {
        "check": [],
        "train-ctr": [],
        "refresh": ["--until", end.isoformat()],
        "nightly": ["--date", str(end.date())],
        "evaluate": [],
        "score": ["--pairs", "pairs.csv"],
        "export": [],
        "status": [],
        "similar": ["--ad", "7"],
        "advise": [],
        "forget": ["--users", "leaving.csv"],
    }
    gace = str(Path(sys.executable).with_name("gace"))
    for name in wanted or commands:
        if name == "refresh":
            (folder / "last.csv").rename(folder / "log/last.csv")
        with (folder / f"{name}.log").open("w") as messages:
            command = [gace, name, "gace.yaml", *commands[name], "--set", f"engine={engine}"]
            used = footprint_of(command, cwd=folder, stdout=messages, stderr=messages)
        failure = f", FAILED: see {messages.name}" * bool(used.status)
        print(f"{name}: {used.seconds:.1f} s, {used.own_gb:.2f} GB{failure}", flush=True)


if __name__ == "__main__":
    main()
