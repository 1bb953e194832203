"""The columns that the nodes of earlier formats lack."""

import numpy as np

from gace_core.model.features.interaction import Count
from gace_core.model.manifest import Manifest


def lacking_node_columns(manifest: Manifest) -> dict[str, np.ndarray]:
    nothing = np.zeros((manifest.pool, 1), np.float32)
    cohort = np.arange(manifest.pool, dtype=np.int32)
    added: dict[int, dict[str, np.ndarray]] = {
        2: {"booking": nothing},
        3: {"style": nothing, "cohort": cohort, "arrival": nothing[:, 0]},
        4: {"conversions": np.zeros((manifest.pool, len(Count)), np.float32), "values": nothing},
    }
    later = (columns for version, columns in added.items() if version > manifest.format_version)
    return {name: column for columns in later for name, column in columns.items()}
