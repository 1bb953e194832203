"""`spark-submit jobs/backfill.py CONFIG` does what `gace backfill CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["backfill", *sys.argv[1:]]))
