"""Feeds a real log to `nightly` day by day, and counts the nights that are refused.

    python -m benchmarks ordinary_life CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]

The first, partial day is left out, and the second trains the encoder. Each day overwrites one file.
"""

import sys
from pathlib import Path

import gace_core
from gace_core.commands.nightly import nightly
from gace_core.commands.training import train_vgae
from gace_core.ingest.stage import ingest
from gace_core.warehouse.tables import Warehouse


def main() -> None:
    path, folder, spark = sys.argv[1], Path(sys.argv[2]).resolve(), gace_core.start_spark()
    whole = gace_core.load_config(path, [f"warehouse={folder / 'whole'}"])
    ingest(spark, whole, [whole.impressions])
    names = whole.impressions.columns.model_dump(exclude_none=True)
    log = (
        Warehouse(whole.warehouse).table("impressions").read(spark).orderBy("source", "source_row")
    )
    days = list(log.select(*names, "day").toArrow().to_pandas().groupby("day"))[1:]
    own = [f"warehouse={folder / 'nights'}", f"impressions.path={folder / 'today.csv'}"]
    config, refused = gace_core.load_config(path, [*own, *sys.argv[3:]]), 0
    for day, rows in days:
        rows.rename(columns=names).to_csv(folder / "today.csv", index=False)
        if day == days[0][0]:
            train_vgae(spark, config)
            continue
        try:
            nightly(spark, config, day)
        except gace_core.InputError as refusal:
            print(refusal, flush=True)
            refused += 1
            nightly(spark, config, day, accept=True)
    stored = Warehouse(config.warehouse).table("impressions").read(spark).count()
    delivered = sum(len(rows) for _, rows in days)
    print(f"{refused} of {len(days) - 1} nights refused; {stored:,} of {delivered:,} rows stored")


if __name__ == "__main__":
    main()
