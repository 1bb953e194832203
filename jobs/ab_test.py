"""`spark-submit jobs/ab_test.py CONFIG` does what `gace ab-test CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["ab-test", *sys.argv[1:]]))
