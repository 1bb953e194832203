"""`spark-submit jobs/embed_new_ads.py CONFIG` does what `gace embed-new-ads CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["embed-new-ads", *sys.argv[1:]]))
