"""What must hold on each object store, tried on its local stand-in."""

import signal
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from deltalake import write_deltalake

from gace_core import InputError, Ranker, storage
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import list_files
from gace_core.model.arrays import record_batch
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Shards
from gace_core.readers.files import pieces_of
from gace_core.storage import locks
from gace_core.storage.delta_files import read_batches, snapshot_of, storage_options
from gace_core.storage.stores.base import StoreError
from tests.support.helpers import command, configure
from tests.support.stores import ROOTS, emulated


@pytest.fixture(scope="module", params=list(ROOTS))
def root(request):
    with emulated(request.param), pytest.MonkeyPatch.context() as patch:
        patch.setattr(locks, "LEASE_SECONDS", 6)
        yield ROOTS[request.param]


def test_inputs_are_listed_and_read(root, tmp_path):
    for name in ("a.csv", "_SUCCESS", "more/b.csv"):
        storage.write_bytes(f"{root}/in/{name}", f"ad_id\n{name}\n".encode())
    for path, expected in {"in/": ["a.csv", "more/b.csv"], "in/*.csv": ["a.csv"]}.items():
        validator = Validator(configure(tmp_path, [f"ads.path={root}/{path}"]).ads, "UTC")
        pieces = [
            pieces_of(file.path, ["ad_id"], validator.source)[0]
            for file in list_files(validator, {})
        ]
        assert [next(piece.batches()).columns["ad_id"][0].as_py() for piece in pieces] == expected


@pytest.mark.parametrize("reader", ["arrow", "petastorm"])
def test_shards_are_written_copied_and_read(root, reader):
    storage.write_parquet(f"{root}/a/rows/0.parquet", iter([record_batch({"y": np.arange(5)})]))
    storage.copy_files(f"{root}/a", f"{root}/b", ["rows"])
    storage.remove_folder(f"{root}/a")
    assert not storage.exists(f"{root}/a")
    (batch,) = Shards(f"{root}/b/rows", ["y"], reader).batches(ProcessGroup(), 10)
    assert list(batch["y"]) == [0, 1, 2, 3, 4]


def test_a_second_writer_is_refused_for_as_long_as_the_first_lives(root):
    held, done = threading.Event(), threading.Event()

    def hold():
        with locks.sole_writer(f"{root}/w"):
            held.set()
            done.wait()

    holder = threading.Thread(target=hold, daemon=True)
    holder.start()
    assert held.wait(60)
    with pytest.raises(InputError, match="another gace job"), locks.sole_writer(f"{root}/w"):
        pass
    done.set()
    holder.join()
    assert not storage.exists(f"{root}/w/.lock")


def test_a_dead_writers_lock_is_taken_over(root):
    storage.write_bytes(f"{root}/dead/.lock", b"never renewed")
    with locks.sole_writer(f"{root}/dead"):
        assert storage.read_bytes(f"{root}/dead/.lock") != b"never renewed"


def test_of_two_writers_that_start_together_one_is_refused(root, monkeypatch):
    storage.write_bytes(f"{root}/race/.lock", b"written just after the look")
    looks, read = iter([(None, None)]), locks._Lease._read
    monkeypatch.setattr(locks._Lease, "_read", lambda self: next(looks, None) or read(self))
    with pytest.raises(InputError, match="another gace job"), locks.sole_writer(f"{root}/race"):
        pass


def test_a_holder_whose_lock_was_taken_ends_and_leaves_it(root, monkeypatch):
    ended, path = threading.Event(), f"{root}/taken/.lock"
    monkeypatch.setattr(locks._Lease, "_abandon", lambda self: ended.set())
    with locks.sole_writer(f"{root}/taken"):
        storage.write_bytes(path, b"a rival's")
        assert ended.wait(60)
    assert storage.read_bytes(path) == b"a rival's"


def test_a_local_copy_has_a_folders_files_or_a_models_weights(root):
    for name in ("m/ctr.onnx", "m/ctr.onnx.data", "m/live.onnx", "m/text/a/b"):
        storage.write_bytes(f"{root}/{name}", name.encode())
    with storage.local_copy(f"{root}/m/ctr.onnx") as file:
        assert sorted(path.name for path in file.parent.iterdir()) == ["ctr.onnx", "ctr.onnx.data"]
    with storage.local_copy(f"{root}/m/text") as folder:
        assert (folder / "a/b").read_bytes() == b"m/text/a/b"


def test_a_write_is_refused_once_the_file_is_not_as_expected(root):
    bucket, path = storage.bucket_of(root), f"{root}/conditional"
    first = bucket.write_if(path, b"first", None)
    second = bucket.write_if(path, b"second", first)
    for outdated in (None, first):
        with pytest.raises(StoreError):
            bucket.write_if(path, b"third", outdated)
    assert storage.read_bytes(path) == b"second"
    assert storage.change_marker(path) == second


def test_a_delta_table_is_read_without_spark_and_its_files_are_no_input(root, tmp_path):
    table = f"{root}/table"
    for ids in (["replaced"], ["a", "b"]):
        rows = pa.table({"ad_id": ids})
        write_deltalake(table, rows, mode="overwrite", storage_options=storage_options(table))
    (batch,) = read_batches(table, ["ad_id"])
    assert batch["ad_id"].to_pylist() == ["a", "b"]
    validator = Validator(configure(tmp_path, [f"ads.path={table}/*.parquet"]).ads, "UTC")
    with pytest.raises(InputError, match="is part of the Delta table"):
        list_files(validator, {})


# The command with a short lease. Given `die` first, it is killed once it has stored a log's rows.
GACE = """
import os, signal, sys
from gace_core import cli
from gace_core.ingest.log_change import LogChange
from gace_core.storage import locks

def commit_and_die(*given, commit=LogChange.commit):
    commit(*given)
    os.kill(os.getpid(), signal.SIGKILL)

locks.LEASE_SECONDS = 8
if sys.argv[1] == "die":
    LogChange.commit = commit_and_die
sys.exit(cli.main(sys.argv[2:]))
"""


def test_a_warehouse_is_trained_refreshed_after_a_kill_and_served(root, tmp_path, request):
    engine = request.config.getoption("engine")
    if engine == "spark" and root == ROOTS["azure"]:
        pytest.skip("Spark's driver for Azure speaks an API that Azurite lacks")
    random, size = np.random.default_rng(0), 3000
    log = pd.DataFrame(
        {
            "user_id": random.integers(30, size=size),
            "ad_id": random.choice(list("abcdefgh"), size),
            "page_id": "home",
            "time": pd.date_range("2025-03-01", periods=size, freq="2min", tz="UTC"),
            "click": random.random(size) < 0.3,
        }
    )
    settings = {
        "engine": "spark" if engine == "spark" else "auto",
        "warehouse": f"{root}/warehouse",
        "impressions": {"path": f"{root}/log"},
        "vgae": {"epochs": 1},
        "ctr": {"epochs": 1},
        "evaluation": {"seeds": 1, "embeddings": ["id"], "cross_page": False, "intervals": False},
        "refresh": {"every": "1h"},
    }
    (tmp_path / "gace.yaml").write_text(yaml.safe_dump(settings))

    def gace(name, *options, fate="live"):
        result = command(sys.executable, "-c", GACE, fate, name, tmp_path / "gace.yaml", *options)
        assert result.returncode == (-signal.SIGKILL if fate == "die" else 0), result.stderr[-5000:]
        assert ("The embedded engine runs" in result.stderr) == (engine == "embedded")

    def scores(warehouse):
        ranker = Ranker.load(f"{warehouse}/exports", check_every=None)
        return ranker.score(user_id="7", page_id="home", ads=list("abcdefgh"), time=until)

    until = pd.Timestamp("2025-03-05 04:00", tz="UTC")
    storage.write_bytes(f"{root}/log/first.csv", log[:-60].to_csv(index=False).encode())
    gace("run")
    assert storage.exists(f"{root}/warehouse/evaluation/report.html")
    before = scores(settings["warehouse"])
    storage.filesystem(root).get(settings["warehouse"], str(tmp_path / "copy"), recursive=True)

    storage.write_bytes(f"{root}/log/second.csv", log[-60:].to_csv(index=False).encode())
    gace("refresh", "--until", until, fate="die")
    assert storage.exists(f"{root}/warehouse/.commit-lock")
    gace("refresh", "--until", until)
    assert snapshot_of(f"{root}/warehouse/tables/impressions").rows == size

    # A copy on the local disk, whose refresh was not killed, tells what must be served.
    gace("refresh", "--until", until, "--set", f"warehouse={tmp_path}/copy")
    after = scores(settings["warehouse"])
    np.testing.assert_allclose(after, scores(tmp_path / "copy"), atol=1e-5)
    assert np.abs(after - before).max() > 1e-4
