"""Imported by the process from which fits are forked, so that none of them imports anything."""

import gc
import importlib

# torch imports its compiler at the first optimiser, which takes longer than a small fit.
MODULES = ("gace_core.evaluate.grid", "torch._dynamo", "onnxscript")

# These objects last, so collections would only slow the imports, each fork and the exit.
gc.disable()
for module in MODULES:
    importlib.import_module(module)
gc.freeze()
gc.enable()
