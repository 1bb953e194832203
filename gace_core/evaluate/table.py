"""The backtest's result as a table for the terminal."""

from itertools import product

from tabulate import tabulate

from gace_core.evaluate.results import COUNTERS, Results, gain_text
from gace_core.evaluate.verdict import marked, protocol

FIGURES = {
    "auc": "AUC",
    "request_auc": "in request",
    "log_loss": "log loss",
    "calibration": "pred/real",
}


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
    return f"Test period, mean of {results.seeds} seed(s). {protocol(results)}\n\n{table}"
