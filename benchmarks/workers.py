"""Training on two Horovod workers with one core each, beside one worker on one core.

    python -m benchmarks workers CONFIG [KEY=VALUE ...]

It needs a live version, such as benchmarks/scale.py leaves. DeepFM has the configuration's
settings, and its AUC is that of the newest tenth of the rows, which with several epochs also
stop it. "apart" is the time of two workers that exchange nothing: what the machine allows.
"""

import os
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

import gace_core
from gace_core import storage
from gace_core.config import TrainingConfig
from gace_core.model.embedders.encoders import GaceEncoder
from gace_core.model.embedders.objective import VgaeObjective
from gace_core.model.live.clock import Replay, Schedule
from gace_core.model.rankers.fit import fit_network
from gace_core.model.stored_ranker import network_on
from gace_core.model.training.loop import fit
from gace_core.model.training.process_group import ProcessGroup
from gace_core.spark.launch import launch
from gace_core.spark.timeline import cut_points
from gace_core.training.ctr.examples import examples, profiles
from gace_core.training.ctr.replay import LogReplay
from gace_core.training.ctr.shards import ClickShards
from gace_core.training.encoder.shards import GraphShards
from gace_core.training.graph.stage import Graph
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.state import State

ENCODER_STEPS = 100


class Apart(ProcessGroup):
    """A worker's place in a pair, without the exchange."""

    def __init__(self, rank: int) -> None:
        self.rank, self.size = rank, 2


def main() -> None:
    spark, config = gace_core.start_spark(), gace_core.load_config(sys.argv[1], sys.argv[2:])
    scope = Scope.production(config)
    live, scratch = State.load(scope.output).require_live(), scope.output.scratch("workers")
    folder, space = scope.output.model(live.version), live.require_ctr().features
    clicks = ClickShards(f"{scratch}/clicks", space, "arrow")
    (cut,) = cut_points(scope.impressions(spark), [0.9], config.timezone)
    replay = LogReplay(
        space, Replay(Schedule.of(config), cut, space.live.span if space.live else 0), 0, config
    )
    parts = {"training": F.unix_micros("time") < cut, "validation": F.lit(True)}
    replay = replace(replay, profiles=profiles(spark, config, scope))
    clicks.write(examples(scope.impressions(spark), config, scope, live.ads), parts, replay, 2, {})
    graph = GraphShards(Graph.load(scope), f"{scratch}/nodes", f"{scratch}/anchors", "arrow")
    graph.write(spark, scope, config.seed, workers=2)

    def measured(process_group: ProcessGroup) -> list[float]:
        """DeepFM's seconds, epochs and AUC, and the encoder's seconds."""
        network, late = network_on(folder, space, config.ctr, 0), clicks.part("validation")
        stopping = late if config.ctr.epochs > 1 else None
        history = fit_network(process_group, network, clicks.part("training"), stopping)
        scored = (
            (rows["label"], network.score(rows)) for rows in late.batches(ProcessGroup(), 8192)
        )
        auc = roc_auc_score(*map(np.concatenate, zip(*scored, strict=True)))
        encoder = VgaeObjective(GaceEncoder(live.knowledge, live.width), graph.mapped(), 0)
        briefly = config.vgae.model_copy(update={"max_steps": ENCODER_STEPS})
        steps = fit(encoder, graph.anchors(held_out=False), None, briefly, process_group, 0)
        return [history.seconds, len(history.training_loss), auc, steps.seconds]

    def pinned(process_group: ProcessGroup, exchanging: bool) -> tuple[float, list[float]]:
        core, started = sorted(os.sched_getaffinity(0))[process_group.rank], time.monotonic()
        torch.set_num_threads(1)
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), [core])
        found = measured(process_group if exchanging else Apart(process_group.rank))
        return time.monotonic() - started, found

    started = time.monotonic()
    working, two = launch(spark, TrainingConfig(workers=2), partial(pinned, exchanging=True))[0]
    print(f"Starting and ending Horovod took {time.monotonic() - started - working:.0f} s")
    tasks = spark.sparkContext.parallelize([0, 1], 2)
    apart = max(tasks.map(lambda rank: pinned(Apart(rank), exchanging=False)[1]).collect())
    one = pinned(ProcessGroup(), exchanging=True)[1]
    storage.remove_folder(scratch)
    lines = [[name, *own] for name, own in {"one": one, "two": two, "apart": apart}.items()]
    print(
        tabulate(lines, ["", "DeepFM, s", "epochs", "AUC", "encoder, s"], "github", floatfmt=".4f")
    )
    print(f"Two are {one[0] / two[0]:.2f} and {one[-1] / two[-1]:.2f} times as fast")


if __name__ == "__main__":
    main()
