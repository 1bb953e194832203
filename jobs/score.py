"""`spark-submit jobs/score.py CONFIG` does what `gace score CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["score", *sys.argv[1:]]))
