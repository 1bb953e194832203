"""`spark-submit jobs/advise.py CONFIG` does what `gace advise CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["advise", *sys.argv[1:]]))
