"""Whether `Ranker`, given a price for each hotel of a trivago list, scores as the backtest does.

    python -m benchmarks candidate_inputs DATA_FOLDER EMPTY_FOLDER

A backtest's own fits are not exported. So a version is trained on the first 60% of the log, and
refreshed an hour later. The next hour's lists are then scored by `Ranker`, and by the backtest's
replay of the stored log with the same model. Both leave the corrections out.
"""

import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from benchmarks.real_logs import config_of
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.spark.embedded import start_embedded
from gace_core.update.scorers import replaying_scorer
from gace_core.update.target import Target
from tests.support.helpers import state_of, uncorrected_ranker

HOUR = pd.Timedelta(hours=1)


def main(data: str, folder: Path) -> None:
    overrides = ["impressions.path=log-*.parquet", "scoring.top=0", "vgae.max_steps=20"]
    config, spark = config_of("trivago", data, folder, overrides), start_embedded()
    log = pd.read_parquet(f"{data}/trivago/impressions.parquet")
    times = log["time"]
    start = times.quantile(0.6).floor("h")
    log[times < start].to_parquet(folder / "log-1.parquet")
    train_ctr(spark, config)
    log[(times >= start) & (times < start + 2 * HOUR)].to_parquet(folder / "log-2.parquet")
    refresh(spark, config, until=(start + HOUR).to_pydatetime())
    ranker = uncorrected_ranker(config)
    state, is_later = state_of(config), F.unix_micros("time") >= ranker.cutoff
    target = Target.of(spark, config, state, state.require_live())
    with ExitStack() as cleanup:
        scorer = replaying_scorer(target, state, target.log(), cleanup)
        replayed = scorer.replayed(is_later)
        rows = target.log().join(replayed, "identity").withColumn("time", F.unix_micros("time"))
        scored = rows.toArrow().to_pandas()
    with_each, with_one = [], []
    for (user, page, time), shown in scored.groupby(["user_id", "page_id", "time"]):
        visit = {"user_id": user, "page_id": page, "ads": shown["ad_id"]}
        visit["time"] = pd.Timestamp(time, unit="us", tz="UTC")
        prices = shown["impressions__price"]
        with_each.append(ranker.score(**visit, context={"price": prices}) - shown["score"])
        with_one.append(ranker.score(**visit, context={"price": prices.mean()}) - shown["score"])
    print(f"The largest difference in {len(with_each):,} lists with {len(scored):,} rows:")
    print(f"  with each hotel's price: {abs(np.concatenate(with_each)).max():.1e}")
    print(f"  with the list's mean price: {abs(np.concatenate(with_one)).max():.1e}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
