"""What is particular to Azure, tried on Azurite."""

import os

import pytest

from gace_core import InputError, storage
from gace_core.storage.delta_commits import last_version
from tests.support.stores import AZURE_KEY, ROOTS, emulated

ROOT = ROOTS["azure"]


@pytest.fixture(scope="module", autouse=True)
def _server():
    with emulated("azure"):
        yield


def test_a_connection_string_for_another_account_is_refused():
    with pytest.raises(InputError, match="CONNECTION_STRING is for gacetest"):
        storage.exists(ROOT.replace("gacetest", "another"))


def test_a_wrong_key_is_an_error_and_no_empty_warehouse(monkeypatch):
    storage.filesystem(ROOT).clear_instance_cache()
    wrong = os.environ["AZURE_STORAGE_CONNECTION_STRING"].replace(AZURE_KEY, "d3Jvbmcga2V5")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", wrong)
    for look in (storage.exists, last_version):
        with pytest.raises(InputError, match="team/table") as refusal:
            look(f"{ROOT}/table")
        assert "d3Jvbmcga2V5" not in str(refusal.value)
