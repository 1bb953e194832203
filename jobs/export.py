"""`spark-submit jobs/export.py CONFIG` does what `gace export CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
