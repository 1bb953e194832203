"""`spark-submit jobs/build_graph.py CONFIG` does what `gace build-graph CONFIG` does."""

import sys

from gace_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["build-graph", *sys.argv[1:]]))
