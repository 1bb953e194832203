"""Runs one of the manual's two grids on a log, and prints its tables as Markdown.

python benchmarks/grid.py embeddings|models CONFIG [KEY.PATH=VALUE ...]
"""

import logging
import sys
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from gace_core.config_file import load_config
from gace_core.ctr.models import MODELS
from gace_core.evaluation.cross_page import PER_PAGE
from gace_core.evaluation.results import Results, gain_text
from gace_core.evaluation.stage import evaluate
from gace_core.evaluation.verdict import verdict
from gace_core.evaluation.warm_up import STEPS
from gace_core.methods import METHODS
from gace_core.session import start_spark
from gace_core.warehouse import Warehouse

# DeepFM comes first in both, so that they share its fits and the cross-page study.
GRIDS = {
    "embeddings": ["evaluation.seeds=3", f"evaluation.embeddings={list(METHODS)}"],
    "models": [
        "evaluation.seeds=1",
        f"evaluation.models={['deepfm', *MODELS]}",
        "evaluation.embeddings=[id, node2vec, gace]",
    ],
}


def show(headers: Sequence[str], lines: Sequence[Sequence[Any]]) -> None:
    cells = [
        [f"{cell:.4f}" if isinstance(cell, float) else cell for cell in line] for line in lines
    ]
    print(tabulate(cells, headers, "github", disable_numparse=True), end="\n\n")


def show_embeddings(results: Results) -> None:
    test, lines = results.test, []
    for name in results.embeddings:
        new, old = ({"embedding": name, "ads": ads} for ads in ("new", "old"))
        warm = [results.warm_up.mean("auc", embedding=name, ads=str(step)) for step in STEPS]
        lines.append(
            [
                name,
                test.mean("auc", **new),
                gain_text(test.gain(name, embedding="gace", ads="new")),
                test.mean("log_loss", **new),
                test.mean("auc", **old),
                " / ".join("–" if auc is None else f"{auc:.3f}" for auc in warm),
            ]
        )
    steps = " / ".join(map(str, STEPS))
    show(
        ["Embedding", "New AUC", "gace minus it", "New log loss", "Old AUC", f"After {steps}"],
        lines,
    )
    thinned, names = results.thinned, ["id", PER_PAGE, "gace"]
    show(
        ["Test rows", "Rows", *names, "One graph minus per page"],
        [
            [
                ads,
                round(thinned.mean("rows", ads=ads) or 0),
                *(thinned.mean("auc", embedding=name, ads=ads) for name in names),
                gain_text(thinned.gain(PER_PAGE, embedding="gace", ads=ads)),
            ]
            for ads in sorted({row["ads"] for row in thinned.metrics})
        ],
    )


def show_models(results: Results) -> None:
    columns = [(ads, name) for ads in ("new", "old") for name in results.embeddings]
    show(
        ["Model", *(f"{ads}: {name}" for ads, name in columns)],
        [
            [
                model,
                *(
                    results.test.mean("auc", model=model, embedding=name, ads=ads)
                    for ads, name in columns
                ),
            ]
            for model in results.models
        ],
    )


def main() -> None:
    grid, path, *overrides = sys.argv[1:]
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("gace").setLevel(logging.INFO)
    config = load_config(path, [*GRIDS[grid], *overrides])
    with start_spark() as spark:
        evaluate(spark, config)
    results = Results.load(Warehouse(config.warehouse))
    (show_embeddings if grid == "embeddings" else show_models)(results)
    print(verdict(results))


if __name__ == "__main__":
    main()
