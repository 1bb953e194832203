"""`spark-submit jobs/init.py FILES` does what `gace init FILES` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["init", *sys.argv[1:]]))
