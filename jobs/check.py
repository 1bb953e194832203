"""`spark-submit jobs/check.py CONFIG` does what `gace check CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["check", *sys.argv[1:]]))
