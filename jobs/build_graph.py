"""`spark-submit jobs/build_graph.py CONFIG` does what `gace build-graph CONFIG` does."""

import sys

from gace_core.cli import run_job

if __name__ == "__main__":
    run_job(["build-graph", *sys.argv[1:]])
