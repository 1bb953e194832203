import os
import subprocess
import sys
import time

from gace_core.storage.private_copies import PrivateCopy

HOLDER = """
import sys
from gace_core.storage.listings import listing_of
from gace_core.storage.private_copies import PrivateCopy

copy = PrivateCopy(sys.argv[1], listing_of(sys.argv[1], sys.argv[2]))
print(copy.folder, flush=True)
input()
"""


def test_a_layer_without_files_has_an_empty_copy(tmp_path):
    copy = PrivateCopy(str(tmp_path), {})
    assert list(copy.folder.iterdir()) == []


def test_the_copy_of_a_killed_process_goes_and_one_that_another_holds_stays(tmp_path):
    def hold(name):
        (tmp_path / "set" / name).mkdir(parents=True)
        (tmp_path / "set" / name / "keys").write_text(name)
        process = subprocess.Popen(
            [sys.executable, "-c", HOLDER, tmp_path, f"set/{name}"],
            env=os.environ | {"TMPDIR": str(tmp_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return process, process.stdout.readline().strip()

    def kill_and_wait(process, copy):
        assert os.path.exists(copy)
        process.kill()
        process.communicate()
        for _ in range(600):
            if not os.path.exists(copy):
                return
            time.sleep(0.1)
        raise AssertionError(f"{copy} is still there")

    first = hold("first")
    second = hold("second")
    kill_and_wait(*first)
    kill_and_wait(*second)
