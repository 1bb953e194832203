"""`spark-submit jobs/ab_test.py CONFIG` does what `gace ab-test CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["ab-test", *sys.argv[1:]])
