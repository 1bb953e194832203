"""`spark-submit jobs/refresh.py CONFIG` does what `gace refresh CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["refresh", *sys.argv[1:]]))
