"""`spark-submit jobs/init.py FILES` does what `gace init FILES` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["init", *sys.argv[1:]])
