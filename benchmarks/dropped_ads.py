"""Measures what a catalogue of live ads alone tells the backtest about the ads that have ended.

    python -m benchmarks dropped_ads FOLDER

600 simulated ads each run for a day, and the poorer half is missing from the catalogue. No
attribute says anything about clicks, so an honest AUC on new ads is 0.5.
"""

import sys
from pathlib import Path

import gace_core
from tests.support.churn import backtest


def main() -> None:
    folder, spark = Path(sys.argv[1]).resolve(), gace_core.start_spark(small=True)
    for seed in range(3):
        for name, lists_ended_ads in {"all ads": True, "live ads": False}.items():
            home = folder / f"{seed} {name}"
            results, _ = backtest(
                spark, home, seed, lists_ended_ads, "evaluation.embeddings=[id, gace]"
            )
            aucs = (
                f"{arm} {results.test.mean('auc', ads='new', embedding=arm):.3f}"
                for arm in ("gace", "id", "counters")
            )
            print(f"Seed {seed}, with a catalogue of {name}: {', '.join(aucs)}", flush=True)


if __name__ == "__main__":
    main()
