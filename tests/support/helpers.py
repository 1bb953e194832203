"""Small logs and configurations that several test files use."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from gace_core import Ranker
from gace_core.commands.demo.simulation import (
    EXPOSURES,
    PAGES,
    in_slots,
    simulate_ads,
    simulate_impressions,
    simulate_placements,
)
from gace_core.config.loading import load_config
from gace_core.evaluate.grid import Grid
from gace_core.ingest.log_change import LogChange
from gace_core.ingest.rows import Validator
from gace_core.ingest.stage import ingest
from gace_core.model.arrays import to_arrow, to_numpy
from gace_core.model.live.corrections import Corrections
from gace_core.model.training.process_group import ProcessGroup
from gace_core.readers.files import pieces_of
from gace_core.serve.encoded_blocks import INPUT
from gace_core.storage.blocks import Block, blocks_in
from gace_core.storage.listings import listing_of
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

ROOT = Path(__file__).parents[2]
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUICK = {"vgae": {"epochs": 4}, "ctr": {"epochs": 2}}


def with_positions(log, seed):
    """Put a simulated log's rows into slots, and take away the clicks that those cost."""
    log = in_slots(log, dict.fromkeys(PAGES, EXPOSURES), seed)
    return log.assign(click=log["click"] * log.pop("is_seen"))


def configure(folder, overrides=(), **sections):
    settings = {
        "warehouse": "warehouse",
        "impressions": {"path": "impressions.csv"},
        "ads": {"path": "ads.csv"},
    }
    (folder / "gace.yaml").write_text(yaml.safe_dump(settings | sections))
    return load_config(folder / "gace.yaml", overrides)


def write_log(folder, ads=120, impressions=8000):
    """A simulated log with the awkward cases planted in it."""
    catalogue = simulate_ads(ads, seed=1)
    placements = simulate_placements(catalogue, seed=1)
    log = simulate_impressions(catalogue, placements, impressions, users=200, seed=1)
    catalogue = catalogue[["ad_id", "title", "category", "price"]].copy()
    catalogue.loc[0, "title"] = None
    catalogue.loc[1, ["title", "category", "price"]] = None
    catalogue.loc[2, "title"] = "12345"
    # More copies than an ad has neighbours, so that ties decide.
    catalogue.loc[10:34, ["title", "category", "price"]] = ["Cheap dog food", "pets", 9.99]
    unshown = pd.DataFrame(
        {
            "ad_id": ["unshown-copy", "unshown-no-text", "unshown-text"],
            "title": ["Cheap dog food", None, "Handmade espresso cups"],
            "category": ["pets", "garden", "kitchen"],
            "price": [9.99, 120, None],
        }
    )
    bookings = pd.DataFrame({"ad_id": "unshown-text", "page_id": ["search", "never-shown"]})
    # Ad 3 has impressions and no catalogue row.
    pd.concat([catalogue.drop(index=3), unshown]).to_csv(folder / "ads.csv", index=False)
    pd.concat([placements, bookings]).to_csv(folder / "placements.csv", index=False)
    log.to_csv(folder / "impressions.csv", index=False)
    users = sorted(set(log["user_id"]))[5:]
    profiles = {"user_id": users, "city": np.resize(["Oslo", "Lima"], len(users)), "age": 30}
    pd.DataFrame(profiles).to_csv(folder / "users.csv", index=False)


def full_config(folder, overrides=()):
    features = {"text": ["title"], "categorical": ["category"], "numeric": ["price"]}
    return configure(
        folder,
        overrides,
        ads={"path": "ads.csv", **features},
        placements={"path": "placements.csv"},
        users={"path": "users.csv", "categorical": ["city"], "numeric": ["age"]},
        text={"model": TEXT_MODEL},
        evaluation={"seeds": 1, "hold_out_ads": 0.1, "cross_page": False, "intervals": False},
        **QUICK,
    )


def prepared_for(spark, config):
    ingest(spark, config)
    return Grid.plan(spark, config, Scope.production(config)).seeds[0].prepared(spark)


def all_rows(data, part, behaviour=False):
    shards = data.clicks.part(part, behaviour)
    return next(shards.batches(ProcessGroup(), shards.rows()))


def validated(path, source, zone="UTC"):
    validator = Validator(source, zone)
    batches = (
        batch
        for piece in pieces_of(str(path), validator.columns, source)
        for batch in piece.batches()
    )
    return pa.Table.from_batches(validator.check(batch, "", "")[0] for batch in batches).to_pandas()


def table(spark, config, name):
    return Warehouse(config.warehouse).table(name).read(spark).toPandas()


def uncorrected_ranker(config):
    ranker = Ranker.load(f"{config.warehouse}/exports", check_every=None)
    corrections = ranker._served.corrections
    corrections.update(dict.fromkeys(corrections, Corrections()))
    return ranker


def state_of(config):
    return State.load(Warehouse(config.warehouse))


def age(table_folder, days):
    """As if all of a table's commits and files were so much older."""
    for path in table_folder.rglob("*.crc"):
        path.unlink()
    for path in table_folder.glob("_delta_log/*.json"):
        actions = list(map(json.loads, path.read_text().splitlines()))
        for action in (action for action in actions if "remove" in action):
            action["remove"]["deletionTimestamp"] -= days * 86_400_000
        path.write_text("\n".join(map(json.dumps, actions)))
    for path in table_folder.rglob("*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)


def embeddings(spark, config):
    return table(spark, config, "embeddings").set_index("ad_id").sort_index()


def matrix(column):
    return np.stack(column.to_numpy())


def brute_force_edges(semantic, page, is_candidate, k):
    """Each row's (neighbours, weights), from the whole n × n matrix."""
    semantic, page = semantic.astype(float), page.astype(float)
    weights = ((semantic @ semantic.T) * (page @ page.T)).astype(np.float32)
    np.fill_diagonal(weights, 0)
    weights[:, ~is_candidate] = 0
    best = np.argsort(-weights, axis=1, kind="stable")[:, :k]
    return [
        (top[row[top] > 0], row[top][row[top] > 0]) for row, top in zip(weights, best, strict=True)
    ]


def command(*arguments, **options):
    """Run a program of the installed environment, as after `source .venv/bin/activate`."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYSPARK", "SPARK"))}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{variables['PATH']}"
    return subprocess.run(
        list(map(str, arguments)), env=variables, capture_output=True, text=True, **options
    )


def files_that_hold(text, folder):
    def holds(path):
        if path.suffix == ".parquet":
            return text in str(pq.read_table(path, partitioning=None).to_pydict())
        return text.encode() in path.read_bytes()

    found = (path for path in folder.rglob("*") if path.is_file() and holds(path))
    return {path.relative_to(folder).parts[1] for path in found}


def with_other_priors(exports, pointer):
    """Write another set into a copy of the exports, and return its pointer."""
    folder = f"{pointer['model_version']}/other"
    for block in blocks_in(str(exports / pointer["ads_0"])):
        rows, name = pa.Table.from_batches([block.rows]), f"{INPUT}prior"
        other = to_arrow(to_numpy(rows[name]) * -3)
        rows = rows.set_column(rows.column_names.index(name), name, other)
        Block.of(rows).write_into(str(exports / folder))
    listings = json.loads((exports / pointer["files"]).read_text())
    listings["ads_0"] = listing_of(str(exports), folder)
    (exports / f"{folder}-files.json").write_text(json.dumps(listings))
    return pointer | {"ads_0": folder, "files": f"{folder}-files.json"}


def fail_after_commit(patch):
    """Have an ingest stop after it has stored a log's rows, and before its ledger says so."""
    commit = LogChange.commit
    patch.setattr(LogChange, "commit", lambda *given: commit(*given) or 1 / 0)
