"""Runs LightGBM in a process of its own, which never imports torch.

On macOS each of the two loads another OpenMP library, and together they can crash a process.
"""

import pickle
import subprocess
import sys
import weakref
from typing import Any, NamedTuple

import numpy as np

MOST_TREES, PATIENCE = 500, 30
SETTINGS = {
    "objective": "cross_entropy",
    "learning_rate": 0.06,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.7,
    "lambda_l2": 10,
    "max_bin": 127,
    "cat_smooth": 50,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}
# The process gets this one's module path, to which Spark may have added.
PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import answer; answer()"


class Examples(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray


class Trees:
    """The process starts on its imports at once, and ends with this object or its process."""

    def __init__(self) -> None:
        command = [sys.executable, "-c", PROGRAM, *sys.path]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        weakref.finalize(self, _end, self.process)

    def fit(self, training: Examples, validation: Examples, categories: int, seed: int) -> None:
        """The first `categories` features are categorical."""
        self._ask((training, validation, categories, seed))

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Return what is to be added to the rows' offsets."""
        return self._ask(features)

    def _ask(self, question: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        try:
            pickle.dump(question, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (BrokenPipeError, EOFError):
            raise RuntimeError(f"LightGBM ended with status {self.process.wait()}") from None


def _end(process: subprocess.Popen) -> None:
    process.kill()
    process.communicate()


def answer() -> None:
    """Fit on the first message of the standard input, and give the logits for each further one."""
    questions = sys.stdin.buffer
    answers = sys.stdout.buffer
    sys.stdout = sys.stderr
    # LightGBM would spend a second on importing this, for an interface that is not used here.
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    import lightgbm

    def reply(content: object) -> None:
        pickle.dump(content, answers)
        answers.flush()

    def dataset(examples: Examples) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            examples.features,
            examples.labels,
            weight=examples.weights,
            init_score=examples.offsets,
            categorical_feature=list(range(categories)),
        )

    training, validation, categories, seed = pickle.load(questions)
    learnt = dataset(training)
    trees = lightgbm.train(
        SETTINGS | {"seed": seed},
        learnt,
        MOST_TREES,
        [dataset(validation).set_reference(learnt)],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    reply(None)
    while questions.peek():  # type: ignore[union-attr]
        reply(trees.predict(pickle.load(questions), raw_score=True, num_threads=1))
