"""`spark-submit jobs/advise.py CONFIG` does what `gace advise CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["advise", *sys.argv[1:]])
