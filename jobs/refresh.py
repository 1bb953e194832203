"""`spark-submit jobs/refresh.py CONFIG` does what `gace refresh CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["refresh", *sys.argv[1:]])
