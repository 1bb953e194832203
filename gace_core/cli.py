"""The `gace` command, which the files in jobs/ also call. Heavy imports wait until it runs."""

import argparse
import logging
import os
import pkgutil
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from gace_core.errors import InputError

COMMANDS = {
    "demo": ("demo.stage:demo", "run everything on a simulated log"),
    "run": ("pipeline:run", "ingest, build-graph, train-vgae, train-ctr and evaluate"),
    "ingest": ("ingest.stage:ingest", "read the input files into validated Delta tables"),
    "build-graph": ("graph.stage:build_graph", "build text vectors, page aggregates and the graph"),
    "train-vgae": ("embedding.stage:train_vgae", "train the encoder and embed every ad"),
    "train-ctr": ("ctr.stage:train_ctr", "train the CTR model for scoring"),
    "evaluate": ("evaluation.stage:evaluate", "backtest CTR models × embeddings"),
    "embed-new-ads": ("embedding.new_ads:embed_new_ads", "embed new and edited ads"),
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="gace", description="Graph embeddings for new and old ads.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, about) in COMMANDS.items():
        command = commands.add_parser(name, help=about, description=about)
        if name == "demo":
            command.add_argument("--out", default="gace-demo", help="the folder (%(default)s)")
        else:
            command.add_argument("config", metavar="CONFIG", help="the YAML configuration")
        command.add_argument(
            "--set",
            action="extend",
            nargs="+",
            default=[],
            metavar="KEY.PATH=VALUE",
            help="override a setting",
        )
        command.add_argument("--master", help="the Spark master (all local cores)")
        command.add_argument("--verbose", action="store_true", help="show Spark's own messages")
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    # Summaries hold users' text and Greek letters, and a scheduler's locale may be ASCII.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("gace")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    with tempfile.TemporaryFile() as spark_messages:
        try:
            print(_execute(options, spark_messages))
        except InputError as error:
            print(f"gace: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("gace: interrupted", file=sys.stderr)
            return 1
        except Exception:
            spark_messages.seek(0)
            sys.stderr.write(spark_messages.read()[-5000:].decode(errors="replace"))
            traceback.print_exc()
            return 1
    return 0


def _execute(options: argparse.Namespace, spark_messages: IO[bytes]) -> str:
    from gace_core.config_file import load_config

    started = time.monotonic()
    if options.command == "demo":
        arguments: tuple[object, ...] = (options.out, options.set)
    else:
        arguments = (load_config(options.config, options.set),)
    stage = pkgutil.resolve_name(f"gace_core.{COMMANDS[options.command][0]}")
    from gace_core.session import start_spark

    with _stderr_to(sys.stderr if options.verbose else spark_messages):
        spark = start_spark(options.master)
    logging.getLogger("gace").info("Spark %s runs on %s", spark.version, spark.sparkContext.master)
    with spark:
        spark.sparkContext.setLogLevel("INFO" if options.verbose else "ERROR")
        summary = stage(spark, *arguments)
    return f"\n{summary}\nDone in {time.monotonic() - started:.0f} s."


@contextmanager
def _stderr_to(file: IO) -> Iterator[None]:
    """A process started meanwhile, as the JVM is, keeps writing there."""
    original = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
