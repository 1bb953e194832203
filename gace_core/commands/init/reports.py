"""Guesses the section of a platform's report, and that of the ads which it describes."""

import re

from gace_core.commands.init import by_values
from gace_core.commands.init.features import add_features
from gace_core.commands.init.guesses import Guess
from gace_core.commands.init.names import ADVERTISER, GROUP_NAMES, USUAL_NAMES
from gace_core.commands.init.samples import Sample
from gace_core.commands.init.shapes import MOST, has_totals, share_matching
from gace_core.config.inputs import as_list, header_key
from gace_core.readers import periods, values
from gace_core.readers.headers import BY_DAY, usual_breakdowns

FIGURE = r"^\D{0,4}[\d.,' \pZ]+\D{0,4}$"
# A platform sets these by how the ad has done.
VERDICT_NAMES = r"status|strength|delivery|ranking|result"
MOST_BREAKDOWNS = 3


def report_columns(section: Guess) -> bool:
    """Name the columns of a log of totals, and return whether it is one."""
    sample = section.sample
    # In a report this name is that of the ad's group.
    ids = [name for name in USUAL_NAMES["ad_id"].split() if name != "adgroup_id"]
    time, ad = sample.role("period", "time"), sample.named(ids) or sample.role("ad_name")
    guessed = {}
    if not time and (dated := by_values.time_columns(sample, [])):
        time = guessed["time"] = dated[0]
    if time and not ad and (ad := by_values.ad_of_report(sample, time)):
        guessed["ad_id"] = ad
    decimal = by_values.decimal_mark(sample.columns.values())
    count, clicks = sample.role("count"), as_list(sample.role("click"))
    if not has_totals(sample):
        # Without a name to go by, a log whose rows are clicked or not is the likelier.
        is_labelled = not count and (sample.role("user_id") or by_values.label_columns(sample, []))
        totals = by_values.totals_of_report(sample, ad, decimal) if ad and not is_labelled else None
        if not totals:
            return False
        if not count:
            count = guessed["count"] = totals[0]
        if not clicks:
            clicks, guessed["click"] = totals[1], totals[1][0]
    user = sample.role("user_id")
    section.columns.update(
        user_id=None if re.search(ADVERTISER, user or "") else user,
        ad_id=ad,
        page_id=sample.role("page_id"),
        time=time,
        click=clicks[0],
        count=count,
    )
    for role, name in guessed.items():
        section.take_by_values(role, name)
    if len(clicks) > 1:
        section.gaps.append(f"any of {clicks} may be the clicks: check `click`")
    if decimal:
        section.settings["decimal"] = decimal
    if not time or _has_longer_periods(sample, time):
        section.columns["time"] = time or "time"
        section.gaps.append(f"the report has no days. {BY_DAY}")
    elif ad:
        section.sample = sample.where(values.mask(sample.columns[ad].is_valid()))
        _tell_rows_apart(section, ad)
    return True


def _has_longer_periods(sample: Sample, time: str) -> bool:
    if periods.names_a_longer_period(time):
        return True
    if not (end := periods.end_column(time, sample.columns)):
        return False
    starts, ends = (by_values.read_times(sample.columns[name]).values for name in (time, end))
    return bool(periods.covers_several_days(starts, ends, end, "UTC").any())


def _tell_rows_apart(section: Guess, ad: str) -> None:
    sample, columns = section.sample, section.columns
    places = [columns["time"], columns["user_id"], columns["page_id"], sample.role("request_id")]
    key = [*filter(None, places), *usual_breakdowns(sample.columns)]
    ids, rows = [ad], sample.frame(sample.columns)
    is_name = share_matching(sample.columns[ad], r"^\d+$") < MOST
    for group in _groups(sample) if is_name else []:
        if rows.groupby(ids)[group].nunique().max() > 1:
            ids.insert(0, group)
    if len(ids) > 1:
        columns["ad_id"] = ids
        section.notes.append(f"several ads have one {ad!r}, so an ad's id is made of {ids}")
    key += ids
    wordy = [
        name
        for name in section.unused()
        if not (name.startswith("_") or _is_figure(sample, name))
        and len(sample.columns[name].unique()) < len(sample) / 2
        and not by_values.holds_times(sample.columns[name])
    ]
    parts: list[str] = []

    def repeats(further: list[str]) -> int:
        return sample.repeats([*key, *further])

    while wordy and len(parts) < MOST_BREAKDOWNS:
        best = min(wordy, key=lambda name: repeats([*parts, name]))
        if repeats([*parts, best]) >= MOST * repeats(parts):
            break
        parts.append(best)
    stamp = sample.role("sync")
    if parts:
        section.settings["breakdown"] = parts
        section.gaps.append(f"an ad's rows of one day differ in {parts}: check that they add up")
    if stamp and (repeats(parts) or stamp.startswith("_airbyte")):
        section.settings["latest_by"] = stamp
    elif repeats(parts):
        section.gaps.append(
            "an ad has several rows for one day: name `breakdown`, `latest_by` or an id of "
            "several columns"
        )


def _groups(sample: Sample) -> list[str]:
    return [
        n for pattern in GROUP_NAMES for n in sample.columns if re.fullmatch(pattern, header_key(n))
    ]


def _is_figure(sample: Sample, name: str) -> bool:
    is_id = re.search(r"(?i)(id|criterion)$", name)
    return share_matching(sample.columns[name], FIGURE) > MOST and not is_id


def ads_of_report(log: Guess) -> Guess:
    """Return the section of the columns that say what an ad is, unlike its results."""
    sample, ids = log.sample, as_list(log.columns["ad_id"])
    section = Guess("ads", sample, {})
    if not set(ids) <= sample.columns.keys():
        return section
    free = log.unused()
    varies = (sample.frame([*ids, *free]).groupby(ids)[free].nunique() > 1).mean()
    names = [
        name
        for name in free
        if varies[name] < 1 - MOST
        and not _is_figure(sample, name)
        and not re.search(VERDICT_NAMES, header_key(name))
        and name not in usual_breakdowns(free)
    ]
    worded = [
        name
        for name in ids
        if len(ids) > 1
        or name == sample.role("ad_name")
        or share_matching(sample.columns[name], " ") > 0.5
    ]
    in_order = [name for name in sample.columns if name in (*names, *worded)]
    add_features(section, sample, in_order, ads=len(sample) - sample.repeats(ids))
    section.settings.pop("decimal", None)
    # The first text column is taken for the headline.
    section.settings.get("text", []).sort(
        key=lambda name: not re.search("(?i)headline|title", name)
    )
    return section
