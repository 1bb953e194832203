"""`spark-submit jobs/demo.py` does what `gace demo` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["demo", *sys.argv[1:]]))
