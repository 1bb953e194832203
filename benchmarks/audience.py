"""Times the top 5 of 20 new ads on one page, for 1 and 10 million simulated users.

python -m benchmarks audience EMPTY_FOLDER
"""

import contextlib
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil

import gace_core
from gace_core.commands.demo.simulation import (
    simulate_ads,
    simulate_impressions,
    simulate_placements,
)
from gace_core.commands.training import train_ctr
from gace_core.warehouse.tables import Warehouse

CONFIGURATION = """\
warehouse: warehouse
impressions: {path: log.csv}
ads: {path: ads.csv, categorical: [category], numeric: [price]}
users: {path: users.csv, categorical: [city]}
scoring: {top: 5, pages: [home], audience: everyone}
"""
# Executors are processes of their own here, so that the driver's memory is the driver's alone.
MASTER = "local-cluster[2,1,2048]"


def prepare(folder: Path) -> None:
    ads = simulate_ads(120, seed=0).assign(launch_day=0)
    log = simulate_impressions(ads[:100], simulate_placements(ads, 0), 20_000, 1000, seed=0)
    folder.mkdir(parents=True, exist_ok=True)
    ads.to_csv(folder / "ads.csv")
    log.to_csv(folder / "log.csv")
    cities = log[["user_id"]].drop_duplicates().assign(city=lambda rows: rows["user_id"].str[-1])
    cities.to_csv(folder / "users.csv")
    (folder / "gace.yaml").write_text(CONFIGURATION)


def timed_score(folder: Path) -> str:
    """The peak memory of the driver's Python, and of its JVM with the heap held to 1 GB."""
    job = Path(__file__).parent.parent / "jobs" / "score.py"
    command = [Path(sys.executable).with_name("spark-submit"), "--master", MASTER]
    command += ["--driver-memory", "1g", "--executor-memory", "2g", job, folder / "gace.yaml"]
    started, peaks = time.monotonic(), [0, 0]
    with (folder / "score.log").open("w") as output:
        jvm = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT)
    while jvm.poll() is None:
        with contextlib.suppress(psutil.Error):
            python = [child for child in jvm.children() if re.match("python", child.name())]
            now = [sum(child.memory_info().rss for child in python), jvm.memory_info().rss]
            peaks = list(map(max, peaks, now))
        time.sleep(0.5)
    assert jvm.returncode == 0, (folder / "score.log").read_text()
    memory = "driver Python {:.0f} MB, JVM {:.0f} MB".format(*(peak / 1e6 for peak in peaks))
    return f"{time.monotonic() - started:.0f} s; {memory}"


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    prepare(folder)
    spark, config = gace_core.start_spark(), gace_core.load_config(folder / "gace.yaml")
    train_ctr(spark, config)
    warehouse = Warehouse(config.warehouse)
    for users in (10**6, 10**7):
        profiles = spark.range(users).selectExpr(
            "concat('user-', lpad(id, greatest(5, length(id)), '0')) AS user_id",
            "string(id % 10) AS city",
        )
        warehouse.table("users").replace(profiles, ["city"])
        figures = timed_score(folder)
        rows = warehouse.table("recommendations").read(spark).count()
        print(f"{users:,} users, {rows:,} rows: {figures}", flush=True)


if __name__ == "__main__":
    main()
