"""`spark-submit jobs/train_ctr.py CONFIG` does what `gace train-ctr CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["train-ctr", *sys.argv[1:]]))
