"""Runs the commands of docs/daily-reports.md on a simulated report."""

import re
import shlex
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from gace_core import InputError, cli, load_config
from gace_core.commands.demo.simulation import simulate_ads
from gace_core.commands.nightly import nightly
from gace_core.evaluate.experiments.stage import ab_test
from gace_core.spark import session
from tests.support.helpers import ROOT, TEXT_MODEL, table

QUICK = [
    f"text.model={TEXT_MODEL}",
    "vgae.epochs=2",
    "evaluation.seeds=1",
    "evaluation.intervals=false",
]
QUICK += ["evaluation.embeddings=[gace, mf]", "evaluation.models=[deepfm, din]"]


def test_from_a_daily_report_to_advice(spark, tmp_path, monkeypatch):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/daily-reports.md").read_text(), re.S)
    random, ads = np.random.default_rng(0), simulate_ads(150, seed=0)
    rows = ads.assign(first=random.integers(-3, 20, len(ads))).merge(
        pd.DataFrame({"day": range(21)}), "cross"
    )
    rows = rows.query("first <= day < first + 6")
    shown = random.integers(1000, 3000, len(rows))
    columns = [
        (pd.Timestamp("2025-03-01") + pd.to_timedelta(rows["day"], "D")).dt.date.values,
        *(rows.values[:, list(rows).index(name)] for name in ("ad_id", "title")),
        np.where(rows["first"] % 2, "Spring", "Outlet"),
        [f"{count:,}" for count in shown],
        random.binomial(shown, expit(rows["appeal"] - 3.5)),
        shown / 75,
    ]
    report = pd.DataFrame(dict(zip(blocks[0][1].splitlines()[0].split(","), columns, strict=True)))
    (tmp_path / "reports").mkdir()
    report[rows["day"].values < 20].to_csv(tmp_path / "reports/first.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "start_spark", lambda *_, **__: spark)
    monkeypatch.setattr(type(spark), "stop", lambda _: None)
    said = ""
    for kind, code in blocks[1:]:
        for line in code.splitlines() if kind == "sh" else []:
            if "refresh" in line:
                report[rows["day"].values >= 18].to_csv("reports/next.csv", index=False)
            options = cli.parser().parse_args(
                shlex.split(line)[1:] + ["--set", *QUICK] * ("init" not in line)
            )
            with open("spark.log", "wb") as messages:
                said += cli._execute(options, messages)
        if kind == "csv":
            (tmp_path / "drafts.csv").write_text(code)
    poor, good = pd.read_csv("warehouse/advice/drafts.csv").itertuples()
    assert (good.advice, good.score > 1.5 * poor.score) == ("try first", True)
    assert (
        "gace picked it before they ran" in (tmp_path / "warehouse/advice/advice.html").read_text()
    )
    assert "no users, so the backtest leaves out din, mf" in said

    config = load_config("gace.yaml", QUICK)
    assert (config.ads.text, config.ads.categorical, config.ads.numeric) == (
        ["Headline"],
        ["Campaign"],
        [],
    )
    assert table(spark, config, "impressions")["count"].sum() == shown.sum()
    assert "No recommendations: they need a log with users" in str(
        nightly(spark, config, date(2025, 3, 21))
    )
    with pytest.raises(InputError, match="ab-test needs users"):
        ab_test(spark, config)
