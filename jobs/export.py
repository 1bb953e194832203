"""`spark-submit jobs/export.py CONFIG` does what `gace export CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["export", *sys.argv[1:]])
