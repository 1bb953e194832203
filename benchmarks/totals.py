"""A log of totals from `init` to `Ranker`, and the cost of a hundred times its impressions.

    python -m benchmarks totals TOTALS.parquet EMPTY_FOLDER

The file is the Upworthy Research Archive with the columns ad_id, test_id, time, headline, image_id,
impressions and clicks. Its last day is kept back for the night.
"""

import contextlib
import sys
import time
from pathlib import Path

import pandas as pd

import gace_core
from gace_core.commands.init.stage import init
from gace_core.commands.nightly import nightly
from gace_core.commands.training import run, train_ctr

# Early stopping must not decide the time, and nor must the text model.
SAME_WORK = ["ads.text=[]", "ctr.epochs=1", "vgae.epochs=2"]


def main(totals: pd.DataFrame) -> None:
    days = totals["time"].dt.date
    totals[days < days.max()].to_parquet("reports/first.parquet", index=False)
    print(init(["reports"]))
    spark, config = gace_core.start_spark(), gace_core.load_config("gace.yaml")
    print(run(spark, config))
    totals[days == days.max()].to_parquet("reports/last.parquet", index=False)
    try:
        print(nightly(spark, config, days.max()))
    except gace_core.InputError as refusal:
        print(refusal, nightly(spark, config, days.max(), accept=True), sep="\n")
    drafts = [{"headline": text} for text in totals["headline"].unique()[:3]]
    print(gace_core.Ranker.load("warehouse/exports").rank(ads=[*drafts, totals["ad_id"].iloc[-1]]))

    for number, factor in enumerate([1, 100, 1, 100]):
        figures = totals[["impressions", "clicks"]] * factor
        totals.assign(**figures).to_parquet(f"{number}.parquet", index=False)
        own = [f"warehouse=warehouse-{number}", f"impressions.path={number}.parquet", *SAME_WORK]
        began = time.monotonic()
        train_ctr(spark, gace_core.load_config("gace.yaml", own))
        print(f"{figures['impressions'].sum():,} impressions: {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    rows = pd.read_parquet(sys.argv[1])
    Path(sys.argv[2], "reports").mkdir(parents=True)
    with contextlib.chdir(sys.argv[2]):
        main(rows)
