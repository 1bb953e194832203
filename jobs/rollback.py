"""`spark-submit jobs/rollback.py CONFIG` does what `gace rollback CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["rollback", *sys.argv[1:]]))
