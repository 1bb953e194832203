"""The whole pipeline on `infra/cluster`, with inputs and warehouse on a local S3 server.

    infra/install --horovod --s3 && infra/pack
    python -m benchmarks cluster EMPTY_FOLDER

It needs Linux's `unshare` as root: the workers run where this checkout and the text model's cache
are hidden. One executor is killed during `build-graph`. The S3 server is moto's.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HOME

from gace_core import storage
from gace_core.commands.demo.simulation import (
    simulate_ads,
    simulate_impressions,
    simulate_placements,
)
from gace_core.model.training.shards import Shards
from gace_core.spark.setup import OWN_SPARK

ROOT, S3_PORT, BUCKET = Path(__file__).parent.parent.resolve(), 18333, "s3a://ads"
MASTER = "spark://127.0.0.1:7077"
CONFIGURATION = """\
warehouse: s3://ads/warehouse
impressions: {path: s3://ads/log/*.csv}
ads: {path: s3://ads/ads.csv, text: [title], categorical: [category]}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
graph: {block_size: 100}
training: {workers: 2, reader: petastorm}
vgae: {epochs: 10}
evaluation: {seeds: 1, embeddings: [id, gace], cross_page: false}
"""


def start_s3(folder: Path, cleanup: ExitStack) -> None:
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{S3_PORT}",
        AWS_ACCESS_KEY_ID="local",
        AWS_SECRET_ACCESS_KEY="local",
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        NO_PROXY="127.0.0.1",
    )
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={S3_PORT}"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    cleanup.callback(server.kill)
    while socket.socket().connect_ex(("127.0.0.1", S3_PORT)):
        assert server.poll() is None, (folder / "log").read_text()
        time.sleep(1)
    storage.filesystem(BUCKET).call_s3("create_bucket", Bucket="ads")


def start_cluster(folder: Path, cleanup: ExitStack) -> None:
    shutil.copytree(OWN_SPARK, folder / "spark", ignore=shutil.ignore_patterns("conf"))
    script = shutil.copy(ROOT / "infra/cluster", folder / "spark/cluster")
    own = {
        "SPARK_HOME": f"{folder}/spark",
        "GACE_CLUSTER_DIR": f"{folder}/state",
        "HF_HUB_OFFLINE": "1",
    }
    hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && exec "$3" start'
    cleanup.callback(subprocess.run, [script, "stop"], env=os.environ | own)
    command = ["unshare", "--mount", "sh", "-c", hide, "sh", str(ROOT), HF_HOME, str(script)]
    subprocess.run(command, env=os.environ | own, cwd=folder, check=True)


def kill_an_executor(folder: Path) -> None:
    for process in psutil.Process(int((folder / "state/worker-1.pid").read_text())).children():
        process.kill()
        print(f"Killed executor process {process.pid}", flush=True)


def submit(folder: Path, command: str, *options: str) -> None:
    started = time.monotonic()
    line = [str(ROOT / "infra/submit"), MASTER, command, str(folder / "gace.yaml"), *options]
    job = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    has_killed = False
    for said in job.stdout or []:
        print(said, end="", flush=True)
        if "pairs of ads" in said and not has_killed:
            time.sleep(4)
            kill_an_executor(folder)
            has_killed = True
    assert job.wait() == 0
    print(f"{command}: {time.monotonic() - started:.0f} s", flush=True)


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    ads = simulate_ads(320, seed=0)
    log = simulate_impressions(ads[:300], simulate_placements(ads, 0), 20_000, 500, seed=0)
    is_early = log["time"] < "2025-03-10"
    with ExitStack() as cleanup:
        start_s3(folder / "s3", cleanup)
        start_cluster(folder, cleanup)
        (folder / "gace.yaml").write_text(CONFIGURATION)
        storage.write_bytes(f"{BUCKET}/ads.csv", ads[:300].to_csv().encode())
        storage.write_bytes(f"{BUCKET}/log/early.csv", log[is_early].to_csv().encode())
        submit(folder, "run")
        storage.write_bytes(f"{BUCKET}/ads.csv", ads.to_csv().encode())
        storage.write_bytes(f"{BUCKET}/log/late.csv", log[~is_early].to_csv().encode())
        submit(folder, "nightly", "--date", "2025-03-10")
        exports = f"{BUCKET}/warehouse/exports"
        pointer = storage.read_json(f"{exports}/live.json")
        assert Shards(f"{exports}/{pointer['embeddings']}", []).rows() == len(ads)
        print(f"The export holds all {len(ads)} ads")


if __name__ == "__main__":
    main()
