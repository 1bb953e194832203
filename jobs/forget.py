"""`spark-submit jobs/forget.py CONFIG` does what `gace forget CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["forget", *sys.argv[1:]]))
