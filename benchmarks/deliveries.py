"""Deals a true log into files, mistreats them, and checks the table after every step.

    python -m benchmarks deliveries EMPTY_FOLDER [SEQUENCES] [OF_THEM_ON_SPARK]

The table must hold each delivered row once, unless the step was refused and changed nothing. A
refused step is then undone. Most sequences run the readers, the ledger and the merge without Spark.
A file's sudden loss is accepted, since the question here is what becomes of the rows.
"""

import sys
from collections import Counter
from pathlib import Path

from tabulate import tabulate

import gace_core
from tests.support.deliveries import LOGS, InMemory, OnSpark, play


def main() -> None:
    folder, sequences, on_spark = (
        Path(sys.argv[1]).resolve(),
        *map(int, sys.argv[2:] or ["200", "8"]),
    )
    spark = gace_core.start_spark() if on_spark else None
    by_log: dict[tuple, Counter[str]] = {log: Counter() for log in LOGS}
    refused: Counter[str] = Counter()
    for seed in range(sequences):
        steps = list(play(seed, folder / str(seed), InMemory))
        if spark and seed < on_spark:
            again = list(play(seed, folder / f"spark-{seed}", lambda own: OnSpark(own, spark)))
            assert again == steps, f"sequence {seed} differs on Spark: {again} against {steps}"
        by_log[LOGS[seed % len(LOGS)]].update(verdict for _, verdict in steps)
        refused.update(kind for kind, verdict in steps if verdict == "refused")
        if steps[-1][1] == "wrong":
            print(f"sequence {seed} is wrong after step {len(steps)}, {steps[-1][0]}")
    verdicts = ["passed", "refused", "wrong"]
    rows = [[*log, *(counts[verdict] for verdict in verdicts)] for log, counts in by_log.items()]
    print(tabulate(rows, ["rounded to seconds", "share twice", "servers", *verdicts]))
    print(f"Refused steps: {dict(refused)}")


if __name__ == "__main__":
    main()
