"""The lift so far, day by day."""

import io
from datetime import date
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter


def cumulative_chart(points: list[dict[str, Any]]) -> bytes:
    """A PNG, from points in the order of ads, arm and day."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, ads in zip(figure.subplots(1, 2, sharex=True), ("new", "old"), strict=True):
        lines, arms = [], []
        for arm, group in groupby(
            (point for point in points if point["ads"] == ads), lambda point: point["arm"]
        ):
            series = list(group)
            days = np.array([date.fromisoformat(point["day"]) for point in series])
            lift, low, high = (
                np.array([point[name] for point in series], float)
                for name in ("lift", "low", "high")
            )
            lines += axes.plot(days, lift, marker=".")
            arms.append(arm)
            axes.fill_between(days, low, high, alpha=0.2)
        for label in axes.legend(lines, arms, frameon=False).get_texts():
            label.set_parse_math(False)
        axes.axhline(0, color="#555555", linewidth=1)
        axes.set(title=f"{ads.capitalize()} ads", ylabel="CTR lift so far, with 95% interval")
        locator = AutoDateLocator(minticks=2, maxticks=8)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
