"""`spark-submit jobs/accept.py CONFIG` does what `gace accept CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["accept", *sys.argv[1:]])
