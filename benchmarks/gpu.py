"""The text model and every CTR model on a GPU, beside one core of its machine. It needs no Spark.

    python -m benchmarks gpu TEXTS.parquet COLUMN [TEXT_MODEL]

The CTR models are frozen ones with the default settings, on simulated rows of AliEC's shape.
Each figure is the median of three runs, which follow one that is not timed.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import torch
from tabulate import tabulate

from gace_core import storage
from gace_core.config import CtrConfig, TextConfig
from gace_core.model.arrays import record_batch
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.space import FeatureSpace
from gace_core.model.features.text_model import TextModel, text_encoder
from gace_core.model.features.text_runtime import OnnxSentences
from gace_core.model.rankers.ad_embedding import ProportionalEmbedding
from gace_core.model.rankers.fit import LARGEST_BATCH
from gace_core.model.rankers.models import MODELS
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.loop import fit
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch, Shards

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS_ON_A_CORE = 1000
ADS, VECTOR_LENGTH, FIELDS, VALUES, STEPS = 847_000, 32, 12, 10_000, 16
SETTINGS = CtrConfig(epochs=1, batch_size=LARGEST_BATCH)
SPACE = FeatureSpace(
    user_buckets=2**18,
    vocabularies={
        name: list(map(str, range(VALUES)))
        for name in ("page_id", *(f"ads__{number}" for number in range(FIELDS)))
    },
    scalers={"ads__price": (0, 1)},
    ads_with_history=ADS,
    click_rate=0.05,
    base_logit=-3,
)


class OnCpu(ProcessGroup):
    device = torch.device("cpu")


def per_second(count: int, work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return count / statistics.median(seconds[1:])


def simulated_rows(random: np.random.Generator, size: int) -> Batch:
    slots = (size, SETTINGS.history)
    is_click = np.arange(SETTINGS.history) < random.integers(SETTINGS.history, size=(size, 1))
    return {
        "ad_index": random.integers(ADS, size=size),
        "view": np.full(size, FULL_VIEW),
        "key": np.arange(size),
        "categories": random.integers(SPACE.table_rows, size=(size, SPACE.categorical_fields)),
        "numbers": random.standard_normal((size, 1), np.float32),
        "offset": np.full(size, SPACE.base_logit, np.float32),
        "label": (random.random(size) < SPACE.click_rate).astype(np.float32),
        "sample_weight": np.ones(size, np.float32),
        "history": np.where(is_click, random.integers(ADS, size=slots), -1),
        "gaps": (random.exponential(2000, slots).cumsum(axis=1) * is_click).astype(np.float32),
        "activity": random.standard_normal((size, 2), np.float32),
    }


def text_rates(texts: list[str], name: str) -> list[float]:
    folder, few = TextModel.resolve(TextConfig(model=name)).folder(), texts[:TEXTS_ON_A_CORE]
    on_core, on_gpu = OnnxSentences(folder, threads=1).encode, text_encoder(folder, threads=1)
    print(f"The text vectors differ by at most {np.abs(on_core(few) - on_gpu(few)).max():.0e}")
    return [
        per_second(len(few), partial(on_core, few)),
        per_second(len(texts), partial(on_gpu, texts)),
    ]


def training_rates(model: str, shards: Shards, vectors: np.ndarray) -> list[float]:
    settings = SETTINGS.model_copy(update={"model": model})
    network = ClickNetwork(SPACE, partial(ProportionalEmbedding, ADS, vectors=vectors), settings, 0)

    def rate(process_group: ProcessGroup) -> float:
        # A fit's own clock leaves out the copying of the model, which a real epoch pays only once.
        runs = [fit(network, shards, None, settings, process_group, 0) for _ in range(4)]
        return shards.rows() / statistics.median(run.seconds for run in runs[1:])

    return [rate(OnCpu()), rate(ProcessGroup())]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    torch.set_num_threads(1)
    path, column, text_model = [*sys.argv[1:], TEXT_MODEL][:3]
    texts = pq.read_table(path)[column].drop_null().unique().to_pylist()
    rates = {"texts": text_rates(texts, text_model)}
    random = np.random.default_rng(0)
    vectors = random.standard_normal((ADS, 1, VECTOR_LENGTH), np.float32)
    rows = simulated_rows(random, STEPS * LARGEST_BATCH)
    with tempfile.TemporaryDirectory() as folder:
        storage.write_parquet(f"{folder}/rows.parquet", iter([record_batch(rows)]))
        for model in MODELS:
            rates[f"rows of {model}"] = training_rates(model, Shards(folder, list(rows)), vectors)
    lines = [[work, round(core), round(gpu), gpu / core] for work, (core, gpu) in rates.items()]
    headers = ["A second", "One core", torch.cuda.get_device_name(), "Times"]
    print(tabulate(lines, headers, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
