"""Jobs on little data, beside a bare Spark job that writes and reads one tiny Delta table.

    python -m benchmarks small EMPTY_FOLDER

The daily report has 5,000 rows of titled ads, and the settings that `gace init` writes for it.
Each command starts cold, in a process of its own that can find no Java. Both text models are
prepared beforehand, as a machine's first run does.
"""

import socket
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import requests
from requests.adapters import HTTPAdapter, Retry

from gace_core.config import TextConfig
from gace_core.model.features.text_model import TextModel
from tests.support.helpers import TEXT_MODEL
from tests.support.reports import simulate_report

BARE = """
import sys, gace_core
spark = gace_core.start_spark()
spark.range(3).write.format("delta").save(sys.argv[1])
spark.read.format("delta").load(sys.argv[1]).collect()
"""
LOADING = "import gace_core; gace_core.Ranker.load('gace-demo/warehouse/exports')"
WITHOUT_JAVA = ("env", "JAVA_HOME=/nowhere")
ROWS, ADS, DAYS = 5000, 900, 60


def seconds(folder: Path, *command: object) -> float:
    started = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=folder)
    return time.monotonic() - started


def server_megabytes(folder: Path, gace: Path) -> float:
    """Return the resident memory of a server that has ranked known ads and embedded new ones."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(gace), "serve", "gace-demo/gace.yaml", "--port", str(port)]
    server, address = psutil.Popen(command, cwd=folder), f"http://127.0.0.1:{port}/rank"
    try:
        with requests.Session() as client:
            client.mount("http://", HTTPAdapter(max_retries=Retry(connect=8, backoff_factor=0.1)))
            for number in range(200):
                ads = [*(f"ad-{ad:05}" for ad in range(200)), {"title": f"Trail shoes {number}"}]
                visit: dict[str, Any] = {"user_id": "user-00007", "page_id": "home", "ads": ads}
                client.post(address, json=visit).raise_for_status()
        return server.memory_info().rss / 1e6
    finally:
        server.terminate()


def main() -> None:
    folder, gace = Path(sys.argv[1]).resolve(), Path(sys.executable).with_name("gace")
    (folder / "reports").mkdir(parents=True)
    for name in (TextConfig().model, TEXT_MODEL):
        TextModel.resolve(TextConfig(model=name)).folder()
    bare = median(seconds(folder, sys.executable, "-c", BARE, f"bare-{run}") for run in range(3))
    print(f"A bare job: {bare:.1f} s")

    def measure(*arguments: str) -> None:
        taken = seconds(folder, *WITHOUT_JAVA, gace, *arguments)
        print(f"{arguments[0]}: {taken:.1f} s, {taken / bare:.2f} times as long", flush=True)

    report = simulate_report(ADS, DAYS + 1)
    is_last = report["Day"] == report["Day"].max()
    report[~is_last].sort_values("Day").tail(ROWS).to_csv(folder / "reports/first.csv", index=False)
    measure("init", "reports")
    measure("check", "gace.yaml")
    measure("run", "gace.yaml")
    report[is_last].to_csv(folder / "reports/next.csv", index=False)
    measure("refresh", "gace.yaml")
    measure("status", "gace.yaml")
    measure("advise", "gace.yaml")
    measure("demo")
    print(f"Loading the demo's export: {seconds(folder, sys.executable, '-c', LOADING):.1f} s")
    print(f"Its server: {server_megabytes(folder, gace):.0f} MB")


if __name__ == "__main__":
    main()
