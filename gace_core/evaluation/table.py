"""The backtest's result as a table for the terminal."""

from statistics import fmean
from typing import Any

from tabulate import tabulate

from gace_core.config import EvaluationConfig

Records = list[dict[str, Any]]


def result_table(settings: EvaluationConfig, metrics: Records, gains: Records) -> str:
    def mean(arm: dict[str, Any], name: str) -> float | None:
        wanted = (arm | {"page": None}).items()
        values = [row[name] for row in metrics if wanted <= row.items() and row[name] is not None]
        return fmean(values) if values else None

    def gain(arm: dict[str, Any]) -> str:
        for row in gains:
            if (arm | {"versus": "id"}).items() <= row.items():
                interval = "" if row["low"] is None else f" [{row['low']:+.4f}, {row['high']:+.4f}]"
                return f"{row['gain']:+.4f}{interval}"
        return ""

    lines = []
    for ads in ("new", "old"):
        for model in settings.models:
            for embedding in settings.embeddings:
                arm = {"ads": ads, "model": model, "embedding": embedding}
                figures = [mean(arm, name) for name in ("auc", "gauc", "log_loss", "calibration")]
                rows = round(mean(arm, "rows") or 0)
                lines.append([ads, model, embedding, f"{rows:,}", *figures, gain(arm)])
    headers = ["ads", "model", "embedding", "rows", "AUC", "gAUC", "log loss", "pred/real"]
    table = tabulate(
        lines,
        [*headers, "AUC gain over id [95%]"],
        floatfmt=".4f",
        missingval="undefined",
        disable_numparse=[3, 8],
    )
    text = f"Test period, mean of {settings.seeds} seed(s):\n\n{table}"
    if not any(row["rows"] for row in metrics if row["ads"] == "new"):
        text += "\n\nThe test period has no new ads: set evaluation.hold_out_ads, e.g. to 0.2."
    return text
