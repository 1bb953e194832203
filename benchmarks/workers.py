"""Training on two Horovod workers with one core each, beside one worker on one core.

    python benchmarks/workers.py SCALE_FOLDER

It needs the folder that benchmarks/scale.py left, at a share of 0.1. Each run takes the same rows.
"apart" is the time of two workers that exchange nothing, which shows what the machine allows.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

import torch
from pyspark.sql import functions as F
from tabulate import tabulate

import gace_core
from gace_core.config import FitConfig, TrainingConfig
from gace_core.model.embedders.encoders import GaceEncoder
from gace_core.model.embedders.objective import VgaeObjective
from gace_core.model.live.clock import Replay, Schedule
from gace_core.model.stored_ranker import network_on, space_of
from gace_core.model.training.loop import Objective, fit
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Shards
from gace_core.pipeline.ctr.examples import examples
from gace_core.pipeline.ctr.shards import ClickShards, LogReplay
from gace_core.pipeline.encoder.shards import GraphShards
from gace_core.pipeline.graph.stage import Graph
from gace_core.registry.live import require_live
from gace_core.spark.launch import launch
from gace_core.spark.scope import Scope

CLICK_ROWS, ANCHORS = 2**20, 2**15


def main() -> None:
    spark, config = gace_core.start_spark(), gace_core.load_config(Path(sys.argv[1], "gace.yaml"))
    scope = Scope.production(config)
    live, scratch = require_live(scope.output), scope.output.scratch("workers")
    folder, space = scope.output.model(live.version), space_of(live)
    clicks = ClickShards(scratch, space, "arrow")
    rows = examples(spark, config, scope).limit(CLICK_ROWS).persist()
    replay = Replay(
        Schedule.of(config), live.trained_until or 0, space.live.span if space.live else 0
    )
    clicks.write(rows, {"clicks": F.lit(True)}, LogReplay(clicks.space, replay, 0), 2, {})
    graph = GraphShards(Graph.load(scope), f"{scratch}/nodes", f"{scratch}/anchors", "arrow")
    graph.write(spark, scope, config.seed, workers=2)

    def model(name: str) -> tuple[Objective, Shards]:
        if name == "deepfm":
            return network_on(folder, space, config.ctr, 0), clicks.part("clicks")
        encoder = GaceEncoder(live.knowledge, live.width)
        return VgaeObjective(encoder, graph.mapped(), 0), graph.anchors(held_out=False)

    def seconds(
        process_group: ProcessGroup, runs: list[tuple[str, FitConfig]], exchanging: bool
    ) -> list[float]:
        core = sorted(os.sched_getaffinity(0))[process_group.rank]
        torch.set_num_threads(1)
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), [core])
        own = process_group if exchanging else ProcessGroup()
        return [fit(*model(name), None, settings, own, 0).seconds for name, settings in runs]

    def run(name: str, settings: FitConfig, rows: int, size: int) -> tuple[str, FitConfig]:
        return name, settings.model_copy(update={"batch_size": size, "max_steps": rows // size})

    runs = [run("deepfm", config.ctr, CLICK_ROWS, size) for size in (1024, 8192)]
    runs += [run("vgae", config.vgae, ANCHORS, size) for size in (256, 1024)]
    halves = [
        (name, one.model_copy(update={"batch_size": one.batch_size // 2})) for name, one in runs
    ]
    pair, started = TrainingConfig(workers=2), time.monotonic()
    two = launch(spark, pair, partial(seconds, runs=runs, exchanging=True))[0]
    print(f"Starting Horovod and loading took {time.monotonic() - started - sum(two):.0f} s")
    apart = launch(spark, pair, partial(seconds, runs=halves, exchanging=False))[0]
    one = seconds(ProcessGroup(), runs, exchanging=False)
    lines = [
        [name, settings.batch_size, alone, together, alone / together, free]
        for (name, settings), alone, together, free in zip(runs, one, two, apart, strict=True)
    ]
    header = ["model", "batch", "one", "two", "ratio", "apart"]
    print(tabulate(lines, header, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
