"""`spark-submit jobs/serve.py CONFIG` does what `gace serve CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["serve", *sys.argv[1:]]))
