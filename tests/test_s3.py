"""Storage and the lock on a local S3 server."""

import threading

import arro3.core
import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from gace_core import InputError, storage
from gace_core.ingest.readers.files import pieces_of
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import list_files
from gace_core.model.arrays import record_batch
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Shards
from gace_core.storage import locks
from gace_core.storage.delta_files import read_batches
from tests.helpers import configure

ROOT = "s3a://ads"


@pytest.fixture(scope="module", autouse=True)
def server():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(locks, "LEASE_SECONDS", 6)
        storage.filesystem(ROOT).mkdir("ads")
        yield
    S3FileSystem.clear_instance_cache()
    server.stop()


def test_inputs_are_listed_and_read(tmp_path):
    for name in ("a.csv", "_SUCCESS", "more/b.csv"):
        storage.write_bytes(f"{ROOT}/in/{name}", f"ad_id\n{name}\n".encode())
    for path, expected in {"in/": ["a.csv", "more/b.csv"], "in/*.csv": ["a.csv"]}.items():
        validator = Validator(configure(tmp_path, [f"ads.path=s3://ads/{path}"]).ads, "UTC")
        pieces = [
            pieces_of(file.path, ["ad_id"], validator.source)[0]
            for file in list_files(validator, {})
        ]
        assert [next(piece.batches()).columns["ad_id"][0].as_py() for piece in pieces] == expected


@pytest.mark.parametrize("reader", ["arrow", "petastorm"])
def test_shards_are_written_copied_and_read(reader):
    storage.write_parquet(f"{ROOT}/a/rows/0.parquet", iter([record_batch({"y": np.arange(5)})]))
    storage.copy_files(f"{ROOT}/a", f"{ROOT}/b", ["rows"])
    storage.remove_folder(f"{ROOT}/a")
    assert not storage.exists(f"{ROOT}/a")
    (batch,) = Shards(f"{ROOT}/b/rows", ["y"], reader).batches(ProcessGroup(), 10)
    assert list(batch["y"]) == [0, 1, 2, 3, 4]


def test_a_second_writer_is_refused_for_as_long_as_the_first_lives():
    held, done = threading.Event(), threading.Event()

    def hold():
        with locks.sole_writer(f"{ROOT}/w"):
            held.set()
            done.wait()

    holder = threading.Thread(target=hold, daemon=True)
    holder.start()
    assert held.wait(60)
    with pytest.raises(InputError, match="another gace job"), locks.sole_writer(f"{ROOT}/w"):
        pass
    done.set()
    holder.join()
    assert not storage.exists(f"{ROOT}/w/.lock")


def test_a_dead_writers_lock_is_taken_over():
    storage.write_bytes(f"{ROOT}/dead/.lock", b"never renewed")
    with locks.sole_writer(f"{ROOT}/dead"):
        assert storage.read_bytes(f"{ROOT}/dead/.lock") != b"never renewed"


def test_of_two_writers_that_start_together_one_is_refused(monkeypatch):
    storage.write_bytes(f"{ROOT}/race/.lock", b"written just after the look")
    monkeypatch.setattr(locks._Lease, "_tag", lambda self: None)
    with pytest.raises(InputError, match="another gace job"), locks.sole_writer(f"{ROOT}/race"):
        pass


def test_a_delta_table_is_read_without_spark(tmp_path):
    for ids in (["replaced"], ["a", "b"]):
        rows = arro3.core.Table.from_arrow(pa.table({"ad_id": ids}))
        write_deltalake(tmp_path, rows, mode="overwrite")
    for path in tmp_path.rglob("*.*"):
        storage.write_bytes(f"{ROOT}/table/{path.relative_to(tmp_path)}", path.read_bytes())
    (batch,) = read_batches(f"{ROOT}/table", ["ad_id"])
    assert batch["ad_id"].to_pylist() == ["a", "b"]
