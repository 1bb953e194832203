"""Merges arriving totals with the stored ones: for each ad, page and time, one report counts."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from gace_core.errors import InputError
from gace_core.ingest import merging
from gace_core.ingest.matching import Source
from gace_core.ingest.merging import IDENTITY, IS_NEW, MergeRules, Outcome

# The columns of a total that add up. Every report has the first two.
FIGURES = ["count", "click", "conversions", "value", "cost"]
# Sums of the same fractions in another order differ by less.
ROUNDING = 1e-6


def restate(rows: pa.Table, rules: MergeRules) -> tuple[pa.Table, Outcome]:
    """Merge totals as `merge` does rows. Replaced totals stay in REPEATS, the newest first."""
    table, impression = merging.delivered(rows)
    is_new = rows[IS_NEW].to_numpy()
    sources, source = merging.sources_of(table, is_new[impression], rules)
    report_rows = table.select([*_figures_in(table.column_names), "source_row"]).to_pandas()
    report_rows = report_rows.assign(
        source=source,
        report=pd.factorize(
            np.array([delivery.export or delivery.checksum for delivery in sources])
        )[0][source],
        cell=merging.codes(table, IDENTITY),
        ad=merging.codes(table, ["ad_id"]),
        time=table["time"].cast(pa.int64()).to_numpy(),
        impression=impression,
        # A stored row counts, and is followed by those that it replaced.
        rank=-pd.Series(impression).groupby(impression).cumcount().astype(float),
    )
    first = len(sources) - len(rules.arrivals)
    stored, superseded = report_rows[report_rows["source"] < first], Counter[str]()
    if rules.overlap == "never":
        paths = pd.factorize(np.array([delivery.export or delivery.path for delivery in sources]))[
            0
        ]
        report_rows["cell"] = report_rows["cell"] * len(sources) + paths[source]
        stored = report_rows.loc[stored.index]
    arriving = report_rows[report_rows["source"] >= first]
    reports = [report_part for _, report_part in arriving.groupby("report")]
    reports.sort(
        key=lambda one_report: (
            _reach(one_report, sources),
            sources[one_report["source"].min()].path,
        )
    )
    settled = stored
    for rank, report in enumerate(reports, start=1):
        if rules.overlap == "auto":
            _require_order(report, settled[settled["source"] >= first], sources)
        report_sources = [sources[number] for number in report["source"].unique()]
        former = {checksum for one in report_sources for checksum in (*one.former, one.checksum)}
        is_own = np.array([one.checksum in former for one in sources])[settled["source"]]
        gone = settled[is_own][_is_replaced(settled[is_own], report)]
        superseded.update({sources[number].checksum for number in gone["source"].unique()})
        report = report.assign(rank=_ranks(report, settled, rank))
        settled = pd.concat([settled.drop(gone.index), report])
    settled = _in_slots(settled)
    kept = table.take(settled.index.to_numpy())
    for name in _figures_in(kept.column_names):
        at = kept.schema.get_field_index(name)
        kept = kept.set_column(at, name, pa.array(settled[name], kept[name].type))
    slot = settled.groupby(["cell", "slot"]).ngroup().to_numpy()
    is_added = np.bincount(slot, settled["cell"].isin(stored["cell"])) == 0
    merged = merging.impressions(kept, slot, np.arange(len(slot)), is_added, rows.schema)
    is_gone = ~is_new & ~np.isin(report_rows["cell"][: len(rows)], settled["cell"])
    return merged, Outcome(
        repeats=len(arriving) - int(is_added.sum()),
        changed=int(stored["cell"].isin(arriving["cell"]).sum() + is_gone.sum()),
        stored=merging.per_day(rows.filter(~is_new)),
        removed=merging.per_day(rows.filter(is_gone)),
        superseded=superseded,
    )


def _figures_in(columns: Collection[str]) -> list[str]:
    return [name for name in FIGURES if name in columns]


def _reach(report: pd.DataFrame, sources: Sequence[Source]) -> int:
    return max(sources[number].last for number in report["source"].unique())


def _agreement(report: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Return the rank of each other report's shared cells, and whether their figures agree."""
    figures = _figures_in(report.columns)
    report_sums = report.groupby("cell")[figures].sum()
    sums = dict.fromkeys(figures, "sum") | {"rank": "max", "source": "min"}
    theirs = others.groupby(["report", "cell"], as_index=False).agg(sums)
    both = theirs.merge(report_sums.reset_index(), on="cell", suffixes=("", "_own"))
    differences = [abs(both[name] - both[f"{name}_own"]) for name in figures]
    return both.assign(agrees=np.max(differences, axis=0) < ROUNDING)


def _ranks(report: pd.DataFrame, settled: pd.DataFrame, newest: int) -> pd.Series:
    """A report that only repeats an earlier one is no newer than that."""
    both = _agreement(report, settled)
    repeated = both[both.groupby("report")["agrees"].transform("all").astype(bool)]
    return report["cell"].map(repeated.groupby("cell")["rank"].max()).fillna(newest)


def _require_order(report: pd.DataFrame, beside: pd.DataFrame, sources: Sequence[Source]) -> None:
    """Refuse reports that arrive together and disagree, unless one reaches further in time."""
    both = _agreement(report, beside)
    for number in both.loc[~both["agrees"], "source"].unique():
        if sources[number].last == _reach(report, sources):
            raise InputError(
                f"{sources[number].path} and {sources[report['source'].min()].path} have different "
                "totals for the same ads and times, and end at the same time. If the second "
                "restates the first, set `impressions.overlap: always`; if their totals add up, "
                "`never`. Nothing was changed."
            )


def _is_replaced(former: pd.DataFrame, report: pd.DataFrame) -> pd.Series:
    """A path's rewrite also takes back what it lacks of a period that it mostly repeats.

    A file that is only cut short takes back nothing, unless whole ads are gone from it.
    """
    comes_again = former["cell"].isin(report["cell"])
    changed = report["cell"].isin(_agreement(report, former).query("not agrees")["cell"])
    is_repeated = comes_again.groupby(former["time"]).transform("mean") >= 0.5
    last_repeated = (
        former["source_row"].where(comes_again).groupby(former["source"]).transform("max")
    )
    is_corrected = former["time"].isin(report.loc[changed, "time"])
    is_corrected |= former["source_row"] <= last_repeated
    is_covered = former["time"].between(report["time"].min(), report["time"].max())
    has_left = is_covered & ~former["ad"].isin(report["ad"])
    has_left &= comes_again[is_covered].mean() >= 0.5
    return comes_again | (is_repeated & is_corrected) | has_left


def _in_slots(rows: pd.DataFrame) -> pd.DataFrame:
    """The n-th row of each report for a cell shares a `slot`, in which the newest comes first.

    A report with fewer rows for a cell than one that it replaces gets rows of zeros.
    """
    rows = rows.sort_values(["source", "source_row"], kind="stable")
    in_report = rows.groupby(["cell", "report"])
    rows = rows.assign(slot=in_report.cumcount(), rank=in_report["rank"].transform("max"))
    last = rows.drop_duplicates(["cell", "report"], keep="last")
    lacking = last.groupby("cell")["slot"].transform("max") - last["slot"]
    zeros = last.loc[last.index.repeat(lacking)]
    zeros = zeros.assign(**dict.fromkeys(_figures_in(rows.columns), 0))
    zeros["slot"] += 1 + zeros.groupby(level=0).cumcount()
    order = ["cell", "slot", "rank", "report"]
    return pd.concat([rows, zeros]).sort_values(order, ascending=[True, True, False, True])
