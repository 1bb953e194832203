"""Runs one of the manual's frozen grids on a log, and prints its tables as Markdown.

python -m benchmarks grid embeddings|models CONFIG [KEY.PATH=VALUE ...]
"""

import logging
import sys
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from gace_core.config.loading import load_config
from gace_core.evaluate.cross_page import PER_PAGE
from gace_core.evaluate.methods import METHODS
from gace_core.evaluate.metrics import NEW_TO_PAGE
from gace_core.evaluate.results import Results, gain_text
from gace_core.evaluate.stage import evaluate
from gace_core.evaluate.verdict import verdict
from gace_core.model.rankers.models import MODELS
from gace_core.spark.session import start_spark
from gace_core.warehouse.tables import Warehouse

# The encoder was developed on the validation rows of lower seeds.
SEEDS = ["seed=10", "evaluation.seeds=3", "refresh.every=never", "evaluation.intervals=false"]
GRIDS = {
    "embeddings": [f"evaluation.embeddings={list(METHODS)}"],
    "models": [
        "evaluation.seeds=1",
        "evaluation.cross_page=false",
        f"evaluation.models={list(MODELS)}",
        "evaluation.embeddings=[id, gace]",
    ],
}


def show(headers: Sequence[str], lines: Sequence[Sequence[Any]]) -> None:
    cells = [
        [f"{cell:.4f}" if isinstance(cell, float) else cell for cell in line] for line in lines
    ]
    print(tabulate(cells, headers, "github", disable_numparse=True), end="\n\n")


def show_embeddings(results: Results) -> None:
    test, model, lines = results.test, results.models[-1], []
    for name in results.embeddings:
        line: list[Any] = [name]
        for ads in ("new", "old"):
            arm = {"model": model, "ads": ads}
            line += [
                test.mean("auc", embedding=name, **arm),
                gain_text(test.gain(name, embedding="gace", **arm)),
            ]
            line += [test.mean("log_loss", embedding=name, **arm)] if ads == "new" else []
        lines.append(line)
    show([model, "New AUC", "gace minus it", "Log loss", "Old AUC", "gace minus it"], lines)


def show_pages(results: Results) -> None:
    thinned, lines = results.thinned, []
    for ads in sorted({row["ads"] for row in thinned.metrics}):
        gains = (
            gain_text(thinned.gain(name, embedding="gace", ads=ads)) for name in ("id", PER_PAGE)
        )
        rows = round(thinned.mean("rows", ads=ads) or 0)
        lines.append([ads, rows, thinned.mean("auc", embedding="gace", ads=ads), *gains])
    show(["Test rows", "Rows", "gace", "minus id", "minus a graph per page"], lines)
    print(
        "New to a page, unthinned:", gain_text(results.test.gain(embedding="gace", ads=NEW_TO_PAGE))
    )


def show_models(results: Results) -> None:
    test, lines = results.test, []
    for model in results.models:
        new, old = (
            [test.mean("auc", model=model, embedding=name, ads=ads) for name in results.embeddings]
            for ads in ("new", "old")
        )
        lines.append(
            [model, *new, gain_text(test.gain(model=model, embedding="gace", ads="new")), *old]
        )
    new_names, old_names = (
        [f"{ads}: {name}" for name in results.embeddings] for ads in ("New", "Old")
    )
    show(["Model", *new_names, "gace minus id", *old_names], lines)


def main() -> None:
    grid, path, *overrides = sys.argv[1:]
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("gace").setLevel(logging.INFO)
    config = load_config(path, [*SEEDS, *GRIDS[grid], *overrides])
    with start_spark(small=True) as spark:
        evaluate(spark, config)
    results = Results.load(Warehouse(config.warehouse))
    (show_models if grid == "models" else show_embeddings)(results)
    if results.thinned_page:
        show_pages(results)
    print(verdict(results))


if __name__ == "__main__":
    main()
