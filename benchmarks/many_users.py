"""The CPU time of `Ranker.rank` for 200 ads with ten million users, beside that with the demo's.

    python -m benchmarks many_users DEMO_FOLDER EMPTY_FOLDER [EARLIER_CHECKOUT]

A copy of the demo's export gains a layer of made-up sums: each user has seen one ad, and has a
vector and a taste. A tenth have clicked it. Each call is for a user who was not asked for before,
and the two exports take turns. It needs 14 GB of disk.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import gace_core
from gace_core import storage
from gace_core.model.labels import CLICK, Label
from gace_core.model.live.layers import Counted, StoredLayer
from gace_core.model.live.signals import TASTE, VIEWERS, of_fit
from gace_core.model.live.statistics import PAGE, SIDES, USER, hashed, keys_for
from gace_core.model.live.sums import Sums, places_by_part
from gace_core.model.live.viewers import NUMBERS
from gace_core.serve.pointer import FILE_LIST, OF_CONVERSIONS, SUMS
from gace_core.serve.served_set import ServedSet
from gace_core.spark.sums import layer_for
from gace_core.storage.listings import listing_of

USERS = 10**7
# It uses only what earlier checkouts have too.
TIMING = """
import sys, time, numpy as np, gace_core
rankers = [gace_core.Ranker.load(path, check_every=None) for path in sys.argv[1:]]
random, times = np.random.default_rng(0), []
for number in range(1500):
    ads = [f"ad-{ad:05d}" for ad in random.choice(600, 200, replace=False)]
    for ranker, user in zip(rankers, [f"user-{number:05d}", str(number * 6661)]):
        began = time.process_time()
        ranker.rank(user_id=user, page_id="home", ads=ads, top=10)
        times.append(1000 * (time.process_time() - began))
few, many = np.reshape(times, (-1, 2)).mean(axis=0)
print(f"{few:.2f} ms with few users, {many:.2f} ms with many: {many / few:.2f} times")
"""


def keys_by_side(served: ServedSet, label: Label, users: np.ndarray) -> dict[str, tuple]:
    """Return each side's keys, and the width of its sums."""
    space, ads = served.models.predictors[label].space, served.ads.blocks[-1].inputs
    assert space.live
    seen = np.arange(len(users)) % len(ads["prior"])
    hashes = {name: ads[name][seen] for name in space.live.columns - {USER, PAGE}}
    hashes |= {USER: users[:, None], PAGE: hashed(np.array(["home"]))[:, None]}
    keys = np.concatenate([keys_for(hashes, key) for key in space.live.keys[SIDES[1]]], axis=None)
    sides = {SIDES[1]: (keys, space.live.width)}
    if signals := space.signals:
        sides[VIEWERS] = of_fit(users, signals.fits[-1]), NUMBERS
        sides[TASTE] = users, 2 * (len(signals.content_mean) + 1)
    return sides


def write_layer(folder: str, sides: dict[str, tuple], cutoff: int) -> StoredLayer:
    parts = {}
    for side, (keys, width) in sides.items():
        layer = layer_for(f"{folder}/{side}", len(keys), side)
        parts[side] = layer.parts
        for part, places in places_by_part(keys, layer.parts).items():
            times = np.full(len(places), 0 if side == VIEWERS else cutoff)
            values = np.full((len(places), width), 0.1, np.float32)
            sums = Sums(np.sort(keys[places]), times, times, values)
            storage.write_batch(layer.path(part), sums.to_batch())
    entries = {side: len(keys) for side, (keys, _) in sides.items()}
    return StoredLayer(name=Path(folder).name, parts=parts, entries=entries)


def add_users(exports: Path) -> None:
    served = gace_core.Ranker.load(exports, check_every=None)._served
    pointer, home = dict(served.pointer), served.pointer["model_version"]
    listings = json.loads((exports / pointer[FILE_LIST]).read_text())
    users = hashed(np.arange(USERS).astype(str))
    for label in served.statistics:
        prefix = "" if label == CLICK else OF_CONVERSIONS
        key = f"{prefix}statistics"
        counted = Counted.model_validate_json((exports / pointer[key]).read_text())
        sums = f"{prefix}{SUMS}{len(counted.layers)}"
        pointer[sums] = f"{home}/{prefix}many"
        sides = keys_by_side(served, label, users if label == CLICK else users[::10])
        layer = write_layer(str(exports / pointer[sums]), sides, counted.cutoff)
        counted = Counted(cutoff=counted.cutoff, layers=[*counted.layers, layer])
        (exports / pointer[key]).write_text(counted.model_dump_json())
        listings |= {name: listing_of(str(exports), pointer[name]) for name in (key, sums)}
    (exports / pointer[FILE_LIST]).write_text(json.dumps(listings))
    (exports / "live.json").write_text(json.dumps(pointer))


def main(demo: Path, folder: Path, earlier: list[str]) -> None:
    few, many = demo.resolve() / "warehouse/exports", folder.resolve() / "exports"
    if not many.exists():
        add_users(shutil.copytree(few, many))
    # While this one lives, the others share its private copy.
    holder = gace_core.Ranker.load(many, check_every=None)
    for source in (*map(Path, earlier), Path(__file__).parents[1]):
        print(f"{source}, export {holder.export}:", flush=True)
        variables = os.environ | {"PYTHONPATH": str(source.resolve())}
        command = [sys.executable, "-c", TIMING, str(few), str(many)]
        subprocess.run(command, cwd=source, env=variables, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
