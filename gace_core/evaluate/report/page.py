"""Fills the report's template. Everything put into it is escaped."""

from collections import defaultdict

from gace_core.drawing import templates_in
from gace_core.evaluate.backtest import BASELINE
from gace_core.evaluate.cross_page import PER_PAGE, THIN_PAGE
from gace_core.evaluate.metrics import NEW_TO_PAGE, SO_FAR
from gace_core.evaluate.report import charts
from gace_core.evaluate.results import (
    COUNTERS,
    MODEL,
    Comparison,
    Record,
    Results,
    gain_sign,
    gain_text,
    picked_text,
)
from gace_core.evaluate.table import (
    CONVERSION_HEADERS,
    EARNINGS_HEADERS,
    NO_CONVERSIONS,
    ONLY_SHOWN_ADS,
    conversion_rows,
    earnings_rows,
)
from gace_core.evaluate.verdict import marked, protocol, verdict
from gace_core.warehouse.scope import THINNED_SHARE

MOST_PAGES_SHOWN = 500


def render_report(results: Results) -> str:
    choice = verdict(results)
    versus = BASELINE if BASELINE in results.embeddings else "id"
    compared = [
        name for name in dict.fromkeys([versus, choice.embedding]) if name in results.embeddings
    ]
    pages = _by_page(results.test, choice.model)
    environment = templates_in(__package__)
    environment.filters |= {
        "gain_text": gain_text,
        "gain_sign": gain_sign,
        "picked_text": picked_text,
    }
    return environment.get_template("report.html.j2").render(
        results=results,
        overall=Comparison(
            metrics=[row for row in results.test.metrics if row["page"] is None],
            gains=results.test.gains,
        ),
        verdict=choice,
        marked=marked,
        versus=versus,
        pages=pages[:MOST_PAGES_SHOWN],
        page_count=len(pages),
        slices=list(SO_FAR),
        protocol=protocol(results),
        counters={"model": MODEL, "embedding": COUNTERS},
        per_page=PER_PAGE,
        thin_page=THIN_PAGE,
        new_to_page=NEW_TO_PAGE,
        thinned_share=THINNED_SHARE,
        gains_chart=charts.gains_chart(results, choice.model, versus),
        warm_up_chart=charts.warm_up_chart(results, choice.model),
        intervals_chart=charts.intervals_chart(results),
        calibration_chart=charts.calibration_chart(results, choice.model, compared),
        position_chart=results.positions and charts.position_chart(results.positions),
        delay_chart=results.delay and charts.delay_chart(results.delay),
        conversion_headers=CONVERSION_HEADERS,
        conversion_rows=results.conversions and conversion_rows(results.conversions),
        no_conversions=NO_CONVERSIONS,
        earnings_headers=EARNINGS_HEADERS,
        earnings_rows=results.earnings and earnings_rows(results.earnings),
        only_shown_ads=ONLY_SHOWN_ADS,
        loss_chart=charts.loss_chart(results, choice.model),
    )


def _by_page(test: Comparison, model: str) -> list[tuple[str, Comparison]]:
    """The largest first."""
    rows_by_page: defaultdict[str, list[Record]] = defaultdict(list)
    for row in test.metrics:
        if row["page"] is not None and row["model"] == model:
            rows_by_page[row["page"]].append(row)
    pages = [(page, Comparison(metrics=rows)) for page, rows in rows_by_page.items()]
    return sorted(pages, key=lambda item: -(item[1].mean("rows", item[0], ads="all") or 0))
