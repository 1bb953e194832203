"""`spark-submit jobs/status.py CONFIG` does what `gace status CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["status", *sys.argv[1:]]))
