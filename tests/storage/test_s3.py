"""What is particular to S3, tried on a local server with a role that is limited to a prefix."""

import os
import sys
import time

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from gace_core import InputError, storage
from gace_core.storage import locks
from gace_core.storage.delta_files import open_table, read_batches, storage_options
from tests.support.helpers import command, configure
from tests.support.stores import ROOTS, emulated

ROOT = ROOTS["s3"]


@pytest.fixture(scope="module", autouse=True)
def server():
    with emulated("s3") as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(locks, "LEASE_SECONDS", 6)
        yield server


@pytest.fixture
def use_profile(tmp_path, monkeypatch):
    """Give a function that puts all settings in a profile, with these lines for its keys."""

    def use(lines):
        address = os.environ["AWS_ENDPOINT_URL"]
        (tmp_path / "aws").write_text(
            f"[profile ads]\nregion=eu-north-1\nendpoint_url={address}\n{lines}"
        )
        for name in (
            "ACCESS_KEY_ID",
            "SECRET_ACCESS_KEY",
            "DEFAULT_REGION",
            "REGION",
            "ENDPOINT_URL",
        ):
            monkeypatch.delenv(f"AWS_{name}", raising=False)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
        monkeypatch.setenv("AWS_PROFILE", "ads")
        # Without this, a client would go on to Amazon's own address.
        assert storage_options(ROOT)["aws_endpoint_url"] == address

    return use


def write_table(table):
    write_deltalake(table, pa.table({"ad_id": ["a"]}), storage_options=storage_options(table))


# After a 500 the client writes again by itself, and then meets its own first write.
@pytest.mark.parametrize(
    "fault", [(500, "InternalError", True), (409, "ConditionalRequestConflict", False)]
)
def test_a_lock_outlives_a_write_that_only_seems_refused(server, monkeypatch, fault):
    ended, path = [], f"{ROOT}/retried/.lock"
    monkeypatch.setattr(locks._Lease, "_abandon", lambda self: ended.append(self))
    server.faults.append(fault)
    with locks.sole_writer(f"{ROOT}/retried"):
        assert not server.faults
        server.faults.append(fault)
        tags = set()
        while (server.faults or len(tags) < 3) and not ended:
            tags.add(storage.change_marker(path))
            time.sleep(0.1)
    assert not ended
    assert not storage.exists(path)


def test_a_warehouse_outside_the_roles_prefix_is_refused():
    with pytest.raises(InputError, match="cannot write to"), locks.sole_writer("s3a://ads/others"):
        pass


def test_a_command_that_may_not_read_its_warehouse_says_so_in_one_line(tmp_path):
    configure(tmp_path, warehouse="s3://ads/others")
    result = command("gace", "ingest", tmp_path / "gace.yaml")
    assert result.returncode == 2
    assert result.stderr.startswith("gace: s3a://ads/others/")
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("path", ["", "/*.tsv", "/**/top.tsv"])
def test_an_input_may_be_the_roles_very_prefix(path):
    storage.write_bytes(f"{ROOT}/top.tsv", b"")
    files = [file for match in storage.matches(ROOT + path) for file in storage.files_under(match)]
    assert f"{ROOT}/top.tsv" in files


def test_spark_and_python_take_address_region_and_keys_from_a_profile(
    server, use_profile, tmp_path
):
    storage.write_bytes(
        f"{ROOT}/log.csv", b"user_id,ad_id,page_id,time,click\nu,a,p,1700000000,0\n"
    )
    use_profile("aws_access_key_id=ofprofile\naws_secret_access_key=s")
    (tmp_path / "gace.yaml").write_text(
        "{warehouse: s3://ads/team/profiled, impressions: {path: s3://ads/team/log.csv}}"
    )
    server.signers.clear()
    result = command("gace", "ingest", tmp_path / "gace.yaml", "--master", "local[1]")
    assert result.returncode == 0, result.stderr[-3000:]
    assert server.signers >= {(is_java, "ofprofile", "eu-north-1") for is_java in (False, True)}
    assert {key for _, key, _ in server.signers} == {"ofprofile"}
    (batch,) = read_batches(f"{ROOT}/profiled/tables/impressions", ["ad_id"])
    assert batch["ad_id"].to_pylist() == ["a"]


def test_opening_tables_fetches_credentials_once(use_profile, tmp_path):
    write_table(f"{ROOT}/opened")
    (tmp_path / "keys.py").write_text(
        f"open({str(tmp_path / 'fetches')!r}, 'a').write('x')\n"
        """print('{"Version": 1, "AccessKeyId": "fetched", "SecretAccessKey": "s"}')"""
    )
    use_profile(f"credential_process={sys.executable} {tmp_path / 'keys.py'}")
    assert [open_table(f"{ROOT}/opened").version() for _ in range(3)] == [0, 0, 0]
    assert (tmp_path / "fetches").read_text() == "x"


def test_a_delta_table_is_read_in_its_buckets_region_also_by_a_limited_role(server):
    where = {"LocationConstraint": "ap-south-1"}
    storage.filesystem(ROOT).call_s3("create_bucket", Bucket="far", CreateBucketConfiguration=where)
    for table, region in {"s3a://far/table": "ap-south-1", f"{ROOT}/far": "eu-west-3"}.items():
        write_table(table)
        server.signers.clear()
        open_table(table)
        assert server.signers == {(False, "test", region)}
