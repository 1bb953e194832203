"""`spark-submit jobs/promote.py CONFIG` does what `gace promote CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["promote", *sys.argv[1:]])
