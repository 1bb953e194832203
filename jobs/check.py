"""`spark-submit jobs/check.py CONFIG` does what `gace check CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["check", *sys.argv[1:]])
