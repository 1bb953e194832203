"""`spark-submit jobs/accept.py CONFIG` does what `gace accept CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["accept", *sys.argv[1:]]))
