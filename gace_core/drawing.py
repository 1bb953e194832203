"""Charts and templates for HTML pages that need no other file."""

import base64
import io

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

GREY = "#555555"


def templates_in(package: str) -> Environment:
    """Return the package's templates, which escape everything that is put into them."""
    return Environment(
        loader=PackageLoader(package, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )


def new_figure(panels: int, height: float = 3.3, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9.5, height), layout="constrained")
    row = list(figure.subplots(1, panels, sharey=sharey, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, row


def as_address(figure: Figure, legend: Axes | None = None) -> str:
    if legend:
        figure.legend(
            *legend.get_legend_handles_labels(), loc="outside right center", frameon=False
        )
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
