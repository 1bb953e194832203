"""`spark-submit jobs/promote.py CONFIG` does what `gace promote CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["promote", *sys.argv[1:]]))
