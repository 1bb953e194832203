"""`spark-submit jobs/rollback.py CONFIG` does what `gace rollback CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["rollback", *sys.argv[1:]])
