"""Guesses the sections of the ads, the users and the placements."""

from gace_core.commands.init import by_values
from gace_core.commands.init.bids import add_bids
from gace_core.commands.init.features import add_features
from gace_core.commands.init.guesses import Guess
from gace_core.commands.init.samples import Sample

ID_ROLES = {"ads": "ad_id", "placements": "ad_id", "users": "user_id"}


def catalogue_section(table: str, sample: Sample, path: str, log: Guess) -> Guess:
    section, role = Guess.begun(table, sample, path), ID_ROLES[table]
    # The values go first, since a table may name its own id `id` beside its parent's.
    of_log = [log.columns[role]] if isinstance(log.columns.get(role), str) else []
    shared = by_values.shared_ids(log.sample, set(of_log) & log.sample.columns.keys(), sample)
    named = (
        sample.header[0] if sample.header else sample.role(role) or sample.named(["id", *of_log])
    )
    is_right = shared and named and sample.columns[named].equals(sample.columns[shared[1]])
    section.columns[role] = shared[1] if shared and not is_right else named
    section.require(role)
    if table == "placements":
        section.columns["page_id"] = sample.role("page_id")
        return section
    if (name := section.columns[role]) in sample.columns:
        _choose_versions(section, name)
    if table == "ads":
        add_bids(section)
    add_features(section, sample, section.unused())
    return section


def _choose_versions(section: Guess, id_column: str) -> None:
    sample = section.sample
    if sample.repeats([id_column]) == sample.repeats(sample.columns):
        return
    stamps = [
        sample.role("version"),
        sample.role("sync"),
        *by_values.time_columns(sample, [id_column]),
    ]
    for stamp in filter(None, stamps):
        if sample.repeats([id_column, stamp]) < sample.repeats([id_column]):
            section.settings["latest_by"] = stamp
            section.notes.append(f"of the rows of one id, that with the latest {stamp!r} counts")
            return
    section.gaps.append("rows with one id differ: name the column of their versions as `latest_by`")
