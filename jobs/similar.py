"""`spark-submit jobs/similar.py CONFIG` does what `gace similar CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["similar", *sys.argv[1:]]))
