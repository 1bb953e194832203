"""`spark-submit jobs/embed_new_ads.py CONFIG` does what `gace embed-new-ads CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["embed-new-ads", *sys.argv[1:]])
