"""The file that names one matching set of an export's files, relative to `exports/`."""

LIVE_POINTER, VERSION_POINTER = "live.json", "export.json"
# These keys name folders that are replaced as the tables change.
CHANGING = (
    "embeddings",
    "ads",
    "counts",
    "users",
    "spellings",
    "statistics",
    "sums",
    "calibration",
)
# Keeps a user's history valid however the ads are numbered.
AD_KEY = "ad_key"
