"""A version's embedder in a Spark task."""

from functools import lru_cache

from gace_core.model.inference import VersionEmbedder
from gace_core.spark.text_models import encode_in_task


@lru_cache(maxsize=1)
def embedder_of(folder: str) -> VersionEmbedder:
    """Once per worker process. A version's folder never changes."""
    return VersionEmbedder(folder, encode_in_task)
