"""Says how and when real and expected results are compared, in production and in the backtest."""

from collections.abc import Collection, Sequence

from gace_core.model.live.band_shifts import band_shifts
from gace_core.model.live.cells import Cells
from gace_core.model.live.changes import changes_in
from gace_core.model.live.clock import SECOND
from gace_core.model.live.corrections import Change, Corrections
from gace_core.model.live.slices import AGE, columns_with

# Changes are sought in so many of the newest days.
DAYS = 8
# Comparing reads whole days. Refreshes do so at most this often, or so often in a short log's span,
LONGEST_PAUSE, TIMES_PER_SPAN = 15 * 60 * SECOND, 50
# and on more than so many rows only once those have grown by this share.
MANY_ROWS, LEAST_GROWTH = 250_000, 0.1


def pause_for(span: int) -> int:
    """Return the least time between two comparisons, given that of the training rows."""
    return max(1, min(LONGEST_PAUSE, span // TIMES_PER_SPAN))


def is_due(cutoff: int, last_cutoff: int, pause: int, rows: int, added: int) -> bool:
    """Tell whether a frequent refresh compares so many rows, of which some were added since."""
    is_worth_it = rows <= MANY_ROWS or added >= LEAST_GROWTH * rows
    return cutoff // pause > last_cutoff // pause and is_worth_it


def compared(
    cells: Cells,
    by_bands: Sequence[Cells],
    attributes: Sequence[str],
    stale_days: Collection[int] = (),
    remembered: Sequence[Change] = (),
) -> Corrections:
    """The cells are those of the last DAYS and BAND_DAYS. A change's `value` is left blank.

    The `stale_days` were served with statistics that lacked the day before. `remembered` is that
    of the last comparison.
    """
    bands = band_shifts(Cells.joined(by_bands)) if by_bands else {}
    shifts = Corrections(bands=bands).of_bands(cells.places)
    findings = changes_in(cells, columns_with(attributes), shifts, stale_days, remembered)
    if bands:
        bands[AGE] = [round(shift + findings.level, 5) for shift in bands[AGE]]
    return Corrections(
        attributes=list(attributes),
        bands=bands,
        changes=findings.changes,
        remembered=findings.remembered,
    )
