"""Graph embeddings for new and old ads. These names are the public interface."""

import os
import pkgutil
from typing import Any

# ONNX Runtime would report its use to its maker. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Resolved on first use, so that `gace --help` does not wait for Spark and torch.
_HOMES = {
    "InputError": "errors",
    "Ranker": "serve.ranker",
    "assign_arm": "evaluate.experiments.assignment",
    "backtest": "api",
    "embed": "api",
    "embedding_udf": "batch.udf",
    "join_as_of": "batch.as_of",
    "load_config": "config.loading",
    "start_spark": "spark.session",
    "train": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
