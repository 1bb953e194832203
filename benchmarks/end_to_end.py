"""Runs `gace run`, a refresh and `Ranker` on a real log, through the public interface alone.

    python -m benchmarks end_to_end CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]

The log must be one Parquet file. Its first 80% go to `run`, the next 10% to the refresh, and
`Ranker` scores the rest. Any release can run it, so it shows whether a change costs accuracy.
"""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import gace_core

CLI = "import sys; from gace_core.cli import main; sys.exit(main())"
QUICK_BACKTEST = (
    "evaluation.embeddings=[gace] evaluation.intervals=false evaluation.cross_page=false"
)


def main() -> None:
    path, folder = sys.argv[1], Path(sys.argv[2]).resolve()
    source = gace_core.load_config(path).impressions
    names, log = source.columns, pd.read_parquet(source.path)
    unit = "ms" if pd.api.types.is_integer_dtype(log[names.time]) else None
    times = pd.to_datetime(log[names.time], unit=unit, utc=True)
    trained, refreshed = times.quantile(0.8).floor("min"), times.quantile(0.9).floor("min")
    settings = [f"warehouse={folder / 'warehouse'}", f"impressions.path={folder / 'log'}"]
    settings += [*QUICK_BACKTEST.split(), *sys.argv[3:]]

    def gace(command: str, *options: str) -> None:
        arguments = [command, path, *options, "--accept", "--set", *settings]
        subprocess.run([sys.executable, "-c", CLI, *arguments], check=True)

    (folder / "log").mkdir(parents=True)
    log[times < trained].to_parquet(folder / "log/first.parquet", index=False)
    gace("run")
    log[times.between(trained, refreshed, "left")].to_parquet(
        folder / "log/second.parquet", index=False
    )
    gace("refresh", "--until", refreshed.isoformat())

    metrics = pd.DataFrame(json.loads((folder / "warehouse/evaluation/metrics.json").read_text()))
    overall = metrics[metrics["page"].isna()].groupby(["ads", "embedding"])
    print(overall[["auc", "log_loss", "calibration"]].mean().round(4))

    exports = folder / "warehouse/exports"
    pointer = json.loads((exports / "live.json").read_text())
    known = pd.read_parquet(exports / pointer["embeddings"], columns=["ad_id"])["ad_id"]
    later = log[(times >= refreshed) & log[names.ad_id].astype(str).isin(known)]
    ranker = gace_core.Ranker.load(exports)
    scores = pd.Series(0.0, later.index)
    for (user, page, time), rows in later.groupby([names.user_id, names.page_id, times]):
        ads = list(rows[names.ad_id])
        scores[rows.index] = ranker.score(user_id=user, page_id=page, ads=ads, time=time)
    print(f"Ranker: AUC {roc_auc_score(later[names.click], scores):.4f} on {len(later):,} rows")


if __name__ == "__main__":
    main()
