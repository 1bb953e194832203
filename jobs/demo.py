"""`spark-submit jobs/demo.py` does what `gace demo` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["demo", *sys.argv[1:]])
