"""`spark-submit jobs/backfill.py CONFIG` does what `gace backfill CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["backfill", *sys.argv[1:]])
