"""`spark-submit jobs/run.py CONFIG` does what `gace run CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["run", *sys.argv[1:]])
