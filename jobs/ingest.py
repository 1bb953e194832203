"""`spark-submit jobs/ingest.py CONFIG` does what `gace ingest CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["ingest", *sys.argv[1:]])
