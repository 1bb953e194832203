"""The `gace` command, which the files in jobs/ also call. Heavy imports wait until it runs."""

import argparse
import atexit
import gc
import io
import os
import pkgutil
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import date, datetime
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING, Any

from gace_core.errors import InputError, full_disk_message
from gace_core.logs import log, log_to_stderr

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from gace_core.config import Config

COMMANDS = {
    "demo": ("commands.demo.stage:demo", "run everything on a simulated log"),
    "init": ("commands.init.stage:init", "write a configuration from a look at your files"),
    "check": ("commands.check.stage:check", "show what the inputs hold, before any long job"),
    "run": ("commands.training:run", "ingest, build-graph, train-vgae, train-ctr and evaluate"),
    "ingest": ("ingest.stage:ingest", "read the input files into validated Delta tables"),
    "build-graph": (
        "training.graph.stage:build_graph",
        "build text vectors, page aggregates and the graph",
    ),
    "train-vgae": ("commands.training:train_vgae", "train the encoder and embed every ad"),
    "train-ctr": ("commands.training:train_ctr", "train the CTR model for scoring"),
    "evaluate": ("evaluate.stage:evaluate", "backtest CTR models × embeddings"),
    "embed-new-ads": ("commands.refresh:embed_new_ads", "embed new and edited ads"),
    "refresh": ("commands.refresh:refresh", "bring new rows and ads into what is served"),
    "nightly": (
        "commands.nightly:nightly",
        "ingest, refresh, embed, score and export through a day",
    ),
    "backfill": (
        "commands.nightly:backfill",
        "write embedding history for days before the nights",
    ),
    "promote": ("commands.releases:promote", "make the candidate live if it passes validation"),
    "rollback": ("commands.releases:rollback", "return to the version that was live before"),
    "accept": ("commands.accept:accept", "accept one outage or held-back file, or take that back"),
    "forget": ("commands.forget:forget", "remove some users, or the rows of one file"),
    "status": ("commands.status:status", "show versions, freshness, quality, coverage and sizes"),
    "score": ("commands.score:score", "score given rows, or each user's top new ads"),
    "export": ("commands.export:export", "write embeddings as Parquet and the CTR model as ONNX"),
    "serve": ("serve.server:serve", "embed, score and rank over HTTP"),
    "advise": ("commands.advise:advise", "say where to put the budget, and judge drafts"),
    "similar": ("commands.similar:similar", "show the neighbours of an ad or a text"),
    "ab-test": (
        "evaluate.experiments.stage:ab_test",
        "measure the CTR lift of an online experiment",
    ),
}
# Their answer is text that a program may be reading.
WITHOUT_SPARK = ("status", "similar", "serve", "advise")
# They fit models. On Spark, only a backtest does so outside the driver.
WITH_BACKTEST = ("demo", "run", "evaluate")
WITH_FITS = (*WITH_BACKTEST, "train-vgae", "train-ctr")
OBJECTS_PER_COLLECTION = 50_000
DEMO_SETTINGS = "gace_core.commands.demo.stage:demo_config"


def day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2025-03-31") from None


def moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time such as 2025-03-31T14:00"
        ) from None


def encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


VERSION = {"help": "a version's name, or `candidate`"}
ACCEPT = {"--accept": {"action": "store_true", "help": "take the inputs although they look broken"}}
UNTIL = {"--until": {"type": moment, "metavar": "TIME", "help": "refresh as if it were then (now)"}}
FORCE = {"--force": {"action": "store_true", "help": "skip the checks of the model"}}
# Each goes to the command's function, as the argument of its name or `dest`.
OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "run": FORCE | ACCEPT,
    **dict.fromkeys(["ingest", "train-vgae", "embed-new-ads"], ACCEPT),
    "train-ctr": {
        "--warm-start": {
            "action": "store_true",
            "help": "go on from the live model, with new rows",
        },
        **ACCEPT,
    },
    "serve": {
        "--host": {"default": "127.0.0.1", "help": "the address to listen on (%(default)s)"},
        "--port": {"default": 8000, "type": int, "help": "its port (%(default)s)"},
        "--workers": {"default": 1, "type": int, "help": "processes on that port (%(default)s)"},
        "--allow-host": {
            "dest": "allowed_hosts",
            "action": "append",
            "default": [],
            "metavar": "NAME",
            "help": "a further name in the Host header to answer to, as a proxy may keep it",
        },
    },
    "refresh": {
        "--follow": {"action": "store_true", "help": "keep running, as `refresh.every` says"},
        **UNTIL,
        **ACCEPT,
    },
    "accept": {
        "name": {"metavar": "NAME", "help": "an outage's name, or a held-back file's path"},
        "--undo": {"action": "store_true", "help": "take the outage's acceptance back"},
        **UNTIL,
    },
    "nightly": {
        "--date": {"dest": "day", "type": day, "help": "the last day to use (yesterday)"},
        **ACCEPT,
    },
    "backfill": {
        "--from": {"dest": "since", "type": day, "required": True, "help": "the first day"},
        "--version": VERSION,
    },
    "promote": {
        "--version": VERSION,
        "--dry-run": {"action": "store_true", "help": "compare, and change nothing"},
        **FORCE,
        **ACCEPT,
    },
    "rollback": {"--version": VERSION, **FORCE, **ACCEPT},
    "forget": {
        "--users": {"metavar": "FILE", "help": "a table with their ids in a column user_id"},
        "--source": {"metavar": "FILE", "help": "a file of the log, or one content's checksum"},
    },
    "status": {"--json": {"dest": "as_json", "action": "store_true", "help": "print JSON"}},
    "score": {"--pairs": {"metavar": "PATH", "help": "a table of user, ad and page"}},
    "export": {"--version": VERSION},
    "advise": {"--drafts": {"metavar": "FILE", "help": "a table of ads that have not run yet"}},
    "similar": {"--ad": {"help": "an ad's id"}, "--text": {"help": "a text, instead of an ad"}},
    "ab-test": {"--log": {"metavar": "PATH", "help": "its log, if not the configured one"}},
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="gace", description="Graph embeddings for new and old ads.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, about) in COMMANDS.items():
        command = commands.add_parser(name, help=about, description=about)
        if name == "init":
            command.add_argument("files", nargs="+", metavar="FILE", help="a file, folder or glob")
            command.add_argument("--out", default="gace.yaml", help="the result (%(default)s)")
            command.add_argument("--encoding", default="utf-8", type=encoding, help="of text files")
            continue
        if name == "demo":
            command.add_argument("--out", default="gace-demo", help="the folder (%(default)s)")
        else:
            command.add_argument(
                "config",
                metavar="CONFIG",
                help="the YAML configuration"
                + (", or a folder of exports" if name == "serve" else ""),
            )
        actions = [command.add_argument(flag, **how) for flag, how in OPTIONS.get(name, {}).items()]
        command.set_defaults(option_names=[option.dest for option in actions])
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
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser().parse_args(arguments, argparse.Namespace(arguments=arguments, verbose=False))
    # Summaries hold users' text and Greek letters, and a scheduler's locale may be ASCII.
    # A notebook has a stream of its own, which takes any text.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # PySpark says so at each use of pandas 3, on which all that gace uses of it works.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    log_to_stderr()
    # Collections that visit all the imported objects would slow a short command, and its exit.
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    with tempfile.TemporaryFile() as spark_messages:
        try:
            _show(_execute(options, spark_messages))
        except InputError as error:
            print(f"gace: {error}", file=sys.stderr)
            return error.exit_status
        except KeyboardInterrupt:
            print("gace: interrupted", file=sys.stderr)
            return 1
        except Exception as error:
            if not options.verbose and (message := full_disk_message(error)):
                print(f"gace: {message}", file=sys.stderr)
                return 1
            spark_messages.seek(0)
            sys.stderr.write(spark_messages.read()[-5000:].decode(errors="replace"))
            traceback.print_exc()
            return 1
    return 0


def run_job(arguments: Sequence[str]) -> None:
    """Exit only on a failure: a platform that runs jobs in IPython takes any exit for one."""
    if status := main(arguments):
        sys.exit(status)


def _show(answer: str) -> None:
    try:
        print(answer, flush=True)
    except BrokenPipeError:  # Its reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _execute(options: argparse.Namespace, spark_messages: IO[bytes]) -> str:
    from gace_core.config.loading import load_config

    started, place = time.monotonic(), f"gace_core.{COMMANDS[options.command][0]}"
    if options.command != "serve":
        _require_spark()
    if options.command == "init":
        return pkgutil.resolve_name(place)(options.files, options.out, options.encoding)
    command_options = {name: getattr(options, name) for name in options.option_names}
    if options.command == "serve":
        if not all(map(find_spec, ("fastapi", "prometheus_client", "uvicorn"))):
            raise InputError("`serve` needs gace's extra of that name, which `infra/install` adds")
        if not options.config.endswith((".yaml", ".yml")) and not os.path.isfile(options.config):
            return pkgutil.resolve_name(place)(options.config, **command_options)
    if options.command == "demo":
        arguments: tuple[object, ...] = (options.out, options.set)
        config = pkgutil.resolve_name(DEMO_SETTINGS)(*arguments)
    else:
        arguments = (config := load_config(options.config, options.set),)
    if options.command in WITHOUT_SPARK:
        return pkgutil.resolve_name(place)(*arguments, **command_options)
    from gace_core.spark.engines import is_embedded, naming_engine_faults
    from gace_core.spark.memory_limit import move_to_spark_if_too_large, start_anew
    from gace_core.spark.session import preload_fits
    from gace_core.spark.settings import own_settings

    with ExitStack() as cleanup:
        with nullcontext() if options.verbose else _stderr_to(spark_messages):
            spark, announcement = _start_engine(options, config, place, cleanup)
        log.info(announcement)
        # These start only now, so that their messages reach the user.
        if config.engine == "auto" and is_embedded(spark):
            move_to_spark_if_too_large(options.arguments)
        if options.command in WITH_FITS and is_embedded(spark):
            preload_fits(spark)
        with own_settings(spark), naming_engine_faults(spark):
            summary = pkgutil.resolve_name(place)(spark, *arguments, **command_options)
    if getattr(options, "follow", False):
        start_anew()
    return f"\n{summary}\nDone in {time.monotonic() - started:.0f} s."


def _require_spark() -> None:
    """Do so before any import that an earlier Spark would fail on."""
    if not find_spec("pyspark"):
        raise InputError("this environment can only serve: run `infra/install` without --serve")
    from gace_core.spark.requirements import require_version

    require_version()


def _start_engine(
    options: argparse.Namespace, config: "Config", place: str, cleanup: ExitStack
) -> tuple["SparkSession", str]:
    """Return the session, and a line that says which it is. `place` is the command's function."""
    from gace_core import storage
    from gace_core.commands.engine_choice import GIVEN_A_SPARK, choose_engine, require_spark_allowed
    from gace_core.commands.work_size import rows_of_work, unread_rows
    from gace_core.spark import small_jobs
    from gace_core.spark.connectors import connect_to_stores
    from gace_core.spark.engines import is_connect
    from gace_core.spark.requirements import require_delta
    from gace_core.spark.session import preload_fits, running_spark, start_spark

    named = (getattr(options, name, None) for name in ("pairs", "log", "users", "source"))
    given, follows = list(filter(None, named)), getattr(options, "follow", False)
    if running := running_spark():
        require_spark_allowed(config, GIVEN_A_SPARK)
        # It belongs to the caller, so it keeps its settings and is not stopped.
        require_delta(running)
        connect_to_stores(running, [*config.paths, *map(storage.canonical, given)])
        return running, f"Spark {running.version} runs this in the session that is there"
    trains = options.command in (*WITH_FITS, "build-graph")
    is_refresh = options.command == "refresh" and config.refresh.is_frequent
    rows = unread_rows(config) if is_refresh else rows_of_work(config, given)
    choice = choose_engine(config, given, rows, options.master, is_refresh, trains)
    if choice.is_embedded:
        from gace_core.spark.embedded import start_embedded

        return start_embedded(), f"The embedded engine runs this, because {choice.reason}"
    # Spark's settings go by all the rows, also those that a frequent refresh has read before.
    all_rows = rows_of_work(config, given) if is_refresh and not follows else rows
    # Each takes seconds, and the JVM is another process.
    with ThreadPoolExecutor(1) as beside:
        beside.submit(pkgutil.resolve_name, place)
        spark = start_spark(
            options.master,
            paths=[*config.paths, *given],
            small=not follows and all_rows <= small_jobs.MOST_ROWS,
        )
        if options.command in WITH_BACKTEST:
            preload_fits(spark)
    if is_connect(spark):
        return spark, f"Spark {spark.version} runs this through Spark Connect"
    cleanup.callback(spark.stop)
    spark.sparkContext.setLogLevel("INFO" if options.verbose else "ERROR")
    return (
        spark,
        f"Spark {spark.version} runs on {spark.sparkContext.master}, because {choice.reason}",
    )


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
