"""Starts the Python workers of a local Spark, without the quarter of a second that each task costs.

That time goes into listing Spark's zipped copy of pyspark anew, and into a garbage collection that
visits every imported module.
"""

import gc
import importlib
import os
import sys
from pathlib import Path

# Every task needs these, and a forked worker inherits them.
PRELOADED = ("pandas", "pyarrow.compute", "pyspark.worker")
PRELOAD_VARIABLE = "GACE_PRELOAD"


def main() -> None:
    home = Path(os.environ["SPARK_HOME"])
    sys.path[:] = [entry for entry in sys.path if not Path(entry).is_relative_to(home)]
    sys.path_importer_cache.clear()
    for name in [*PRELOADED, *os.environ.get(PRELOAD_VARIABLE, "").split()]:
        importlib.import_module(name)
    daemon = importlib.import_module("pyspark.daemon")
    gc.freeze()
    daemon.manager()


if __name__ == "__main__":
    main()
