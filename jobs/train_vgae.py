"""`spark-submit jobs/train_vgae.py CONFIG` does what `gace train-vgae CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["train-vgae", *sys.argv[1:]])
