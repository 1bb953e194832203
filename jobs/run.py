"""`spark-submit jobs/run.py CONFIG` does what `gace run CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
