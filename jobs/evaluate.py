"""`spark-submit jobs/evaluate.py CONFIG` does what `gace evaluate CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["evaluate", *sys.argv[1:]])
