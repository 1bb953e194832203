"""Checks that today's configuration gives a stored version the inputs that it was trained on."""

from gace_core.config import Config
from gace_core.config.inputs import FIELD_KINDS, KINDS
from gace_core.config.sections import seconds_in
from gace_core.errors import InputError
from gace_core.model.features.space import field_columns
from gace_core.model.manifest import Manifest


def require_same_inputs(config: Config, manifest: Manifest) -> None:
    """Refuse what would give vectors or scores that only look like the version's."""
    trained, retrain = manifest.configuration, "again, or train a new version with `gace run`."
    for kind in KINDS:
        trained_with = getattr(manifest.knowledge, kind)
        if not trained_with.keys() <= config.ads.features(kind).keys():
            raise InputError(
                f"ads.{kind}: the encoder reads {list(trained_with.values())}. Name them {retrain}"
            )
    for kind in FIELD_KINDS if manifest.ctr else ():
        if (
            not field_columns(trained.users, kind).keys()
            <= field_columns(config.users, kind).keys()
        ):
            columns = getattr(trained.users, kind)
            raise InputError(f"users.{kind}: the CTR model reads {columns}. Name them {retrain}")
    for role in ("user_id", "page_id", "click", "position", "count", "weight", "baseline_score"):
        column = getattr(trained.impressions.columns, role)
        is_event = role == "click" and config.clicks
        if column and not (getattr(config.impressions.columns, role) or is_event):
            raise InputError(
                f"impressions.columns.{role} is null, and the encoder was trained with "
                f"{column!r}. Name it {retrain}"
            )
    if config.impressions.has_totals and not trained.impressions.has_totals:
        raise InputError(
            "impressions.columns.count: the version was trained on single impressions. Remove it, "
            "or train a new version with `gace run`."
        )
    window = config.has_conversions and seconds_in(config.conversion_window)
    if manifest.conversions and window != seconds_in(trained.conversion_window):
        raise InputError(
            f"conversions: the version was trained with them, and with a window of "
            f"{trained.conversion_window}. Name both {retrain}"
        )
    if trained.placements and not config.placements:
        raise InputError(f"placements: the encoder was trained with them. Name them {retrain}")
    if manifest.knowledge.text_model:
        manifest.knowledge.text_model.check_unchanged()


def text_model_notes(config: Config, manifest: Manifest) -> list[str]:
    used = manifest.knowledge.text_model
    if used is None or config.text == manifest.configuration.text:
        return []
    return [
        f"text.model has changed to {config.text.model}, or its prompt has. Version "
        f"{manifest.version} keeps to {used.name} at {used.revision}; the change takes effect with "
        "the next encoder."
    ]
