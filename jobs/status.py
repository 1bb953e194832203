"""`spark-submit jobs/status.py CONFIG` does what `gace status CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["status", *sys.argv[1:]])
