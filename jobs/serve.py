"""`spark-submit jobs/serve.py CONFIG` does what `gace serve CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["serve", *sys.argv[1:]])
