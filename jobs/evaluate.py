"""`spark-submit jobs/evaluate.py CONFIG` does what `gace evaluate CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
