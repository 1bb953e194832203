"""`spark-submit jobs/similar.py CONFIG` does what `gace similar CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["similar", *sys.argv[1:]])
