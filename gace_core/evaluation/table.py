"""The backtest's result as a table for the terminal."""

from itertools import product

from tabulate import tabulate

from gace_core.evaluation.results import Results, gain_text
from gace_core.evaluation.verdict import marked

FIGURES = {"auc": "AUC", "gauc": "gAUC", "log_loss": "log loss", "calibration": "pred/real"}


def result_table(results: Results) -> str:
    test, lines = results.test, []
    for ads, model, embedding in product(("new", "old"), results.models, results.embeddings):
        arm = {"ads": ads, "model": model, "embedding": embedding}
        figures = [test.mean(name, **arm) for name in FIGURES]
        rows = round(test.mean("rows", **arm) or 0)
        lines.append(
            [ads, model, marked(embedding), f"{rows:,}", *figures, gain_text(test.gain(**arm))]
        )
    headers = ["ads", "model", "embedding", "rows", *FIGURES.values(), "AUC gain over id [95%]"]
    table = tabulate(
        lines, headers, floatfmt=".4f", missingval="undefined", disable_numparse=[2, 3, 8]
    )
    return f"Test period, mean of {results.seeds} seed(s):\n\n{table}"
