"""`spark-submit jobs/score.py CONFIG` does what `gace score CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["score", *sys.argv[1:]])
