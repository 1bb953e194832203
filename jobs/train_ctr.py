"""`spark-submit jobs/train_ctr.py CONFIG` does what `gace train-ctr CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["train-ctr", *sys.argv[1:]])
