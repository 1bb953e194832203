"""`spark-submit jobs/nightly.py CONFIG` does what `gace nightly CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["nightly", *sys.argv[1:]]))
