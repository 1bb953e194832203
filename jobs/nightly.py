"""`spark-submit jobs/nightly.py CONFIG` does what `gace nightly CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["nightly", *sys.argv[1:]])
