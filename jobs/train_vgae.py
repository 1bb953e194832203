"""`spark-submit jobs/train_vgae.py CONFIG` does what `gace train-vgae CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["train-vgae", *sys.argv[1:]]))
