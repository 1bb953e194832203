"""The backtest's result as a table for the terminal."""

from itertools import product

from tabulate import tabulate

from gace_core.evaluate.results import (
    COUNTERS,
    TREES,
    WAITING,
    Comparison,
    Earnings,
    Results,
    gain_text,
)
from gace_core.evaluate.verdict import marked, protocol

FIGURES = {
    "auc": "AUC",
    "request_auc": "in request",
    "log_loss": "log loss",
    "calibration": "pred/real",
}


CONVERSION_HEADERS = [
    "ads",
    "model",
    "conversions",
    "AUC",
    "log loss",
    "pred/real",
    "AUC over counters",
]
CONVERSION_ARMS = {COUNTERS: "counters, young clicks fail", WAITING: "counters, waiting for clicks"}
NO_CONVERSIONS = "Not measured: the training part has no conversion, or the test no click."
EARNINGS_HEADERS = ["", "as shown", "gace's order", "the counters' order", "gace over the counters"]
ONLY_SHOWN_ADS = (
    "This reorders the ads that each list had. It cannot judge ads that were not shown."
)


def result_table(results: Results) -> str:
    test, lines = results.test, []
    for ads, (model, embedding) in product(("new", "old"), results.arms):
        arm = {"ads": ads, "model": model, "embedding": embedding}
        figures = [test.mean(name, **arm) for name in FIGURES]
        rows = round(test.mean("rows", **arm) or 0)
        gains = [gain_text(test.gain(versus, **arm)) for versus in ("id", COUNTERS)]
        lines.append([ads, model, marked(embedding), f"{rows:,}", *figures, *gains])
    headers = ["ads", "model", "embedding", "rows", *FIGURES.values()]
    headers += ["AUC over id [95%]", "over counters"]
    table = tabulate(lines, headers, floatfmt=".4f", missingval="–", disable_numparse=[2, 3, 8, 9])
    parts = [f"Test period, mean of {results.seeds} seed(s). {protocol(results)}", table]
    if results.conversions:
        parts += ["Conversions for each click:", conversion_table(results.conversions)]
    if results.earnings:
        parts += earnings_paragraphs(results.earnings)
    return "\n\n".join(parts)


def earnings_rows(earnings: Earnings) -> list[list[str]]:
    """Return the lines under EARNINGS_HEADERS."""
    return [
        [
            earned.measure,
            f"{earned.shown:,.0f}",
            *(
                str(gain or "too few to tell")
                for gain in (earned.gace, earned.counters, earned.gace_over_counters)
            ),
        ]
        for earned in earnings.earned
    ]


def earnings_paragraphs(earnings: Earnings) -> list[str]:
    subject = f"What the test's {earnings.lists:,} lists would have brought in another order"
    if earnings.why_none:
        return [f"{subject} is not known. {earnings.why_none}"]
    table = tabulate(earnings_rows(earnings), EARNINGS_HEADERS, disable_numparse=True)
    return [f"{subject}, with 95% intervals:", table, ONLY_SHOWN_ADS]


def conversion_rows(figures: Comparison) -> list[list[str]]:
    """Return the lines under CONVERSION_HEADERS, with the network before the trees."""
    names, lines = {row["embedding"] for row in figures.metrics}, []
    for ads, name in product(("new", "old"), sorted(names, key=lambda name: (name in TREES, name))):
        arm = {"ads": ads, "embedding": name}
        if (count := figures.mean("clicks", **arm)) is not None:
            means = (figures.mean(figure, **arm) for figure in ("auc", "log_loss", "calibration"))
            texts = ["–" if mean is None else f"{mean:.4f}" for mean in means]
            gain = "" if name in TREES else gain_text(figures.gain(COUNTERS, **arm))
            lines.append([ads, CONVERSION_ARMS.get(name, name), f"{count:,.0f}", *texts, gain])
    return lines


def conversion_table(figures: Comparison) -> str:
    lines = conversion_rows(figures)
    return tabulate(lines, CONVERSION_HEADERS, disable_numparse=True) if lines else NO_CONVERSIONS
