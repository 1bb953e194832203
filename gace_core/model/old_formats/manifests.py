"""Fills in what the manifests of earlier formats lack. A version's folder is never rewritten."""

from datetime import datetime
from typing import Any

from gace_core import storage
from gace_core.config.removed import REMOVED_KEYS
from gace_core.model.live.clock import SECOND
from gace_core.model.old_formats.accents import with_stored_spellings


def in_current_form(manifest: dict[str, Any], folder: str) -> dict[str, Any]:
    """Convert the manifest of the version in `folder`. Converting it again changes nothing."""
    _drop_removed_keys(manifest)
    if manifest["format_version"] <= 4 and manifest.get("ctr"):
        columns = manifest["configuration"]["impressions"].get("columns", {})
        manifest["ctr"]["features"]["learns_blank_user"] = not columns.get("user_id", "user_id")
    if manifest["format_version"] >= 4:
        return manifest
    notes = f"{storage.parents(folder)[-2]}/state"
    if manifest.get("trained_until") is None:
        base = (manifest.get("warm_start") or {}).get("base_version", manifest["version"])
        noted = storage.read_json(f"{notes}/trained-until-{base}.json")
        manifest["trained_until"] = noted or time_begun(base)
    # These versions embedded every ad that had an impression with its statistics.
    manifest["configuration"].setdefault("nightly", {})["warm_after"] = 1
    return with_stored_spellings(manifest, folder, notes)


def _drop_removed_keys(manifest: dict[str, Any]) -> None:
    """Delete the keys that are no longer settings. No score changes, as they steered training."""
    ctr_settings = (manifest.get("ctr") or {}).get("settings", {})
    for section, key in REMOVED_KEYS:
        manifest["configuration"].get(section, {}).pop(key, None)
        if section == "ctr":
            ctr_settings.pop(key, None)


def time_begun(version: str) -> int:
    """Return the time in a version's name. It has seen no later impression."""
    return int(datetime.fromisoformat(f"{version.partition('-')[0]}Z").timestamp()) * SECOND
