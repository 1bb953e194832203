"""`spark-submit jobs/ingest.py CONFIG` does what `gace ingest CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["ingest", *sys.argv[1:]]))
