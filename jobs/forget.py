"""`spark-submit jobs/forget.py CONFIG` does what `gace forget CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["forget", *sys.argv[1:]])
