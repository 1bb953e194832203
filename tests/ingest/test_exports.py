"""Files in the forms of public bug reports, each with its right values in EXPECTED.md."""

import re
from contextlib import ExitStack

import pytest
from pyspark.sql import functions as F

from gace_core import InputError, load_config
from gace_core.commands.init.stage import init
from gace_core.ingest.stage import read_every_row
from tests.support.helpers import ROOT

EXPORTS = ROOT.parent / "shared/exports"
CASES = sorted(path.name for path in EXPORTS.glob("*/"))
# The message, and the settings that it leads to.
REFUSED = {
    "avazu-hours": ("%y%m%d%H", ["impressions.time_format=%y%m%d%H"]),
    "no-header": ("no header row", ["ads.header=[ad_id, title, brand, price]"]),
    "hudi-folder": ("part of the Hudi table", None),
}
pytestmark = pytest.mark.skipif(not CASES, reason="../shared/exports is absent")


def facts(spark, config):
    with ExitStack() as cleanup:
        log, ads = (read_every_row(spark, config, part, cleanup)[0] for part in config.inputs())
        log, ads = log.withColumn("time", F.col("time").cast("string")).toPandas(), ads.toPandas()
    (price,) = config.ads.features("numeric")
    return [
        f"{len(log)} rows, {log['click'].sum()} clicks, {log['ad_id'].nunique()} ads, "
        f"{log['user_id'].nunique()} users, {log['page_id'].nunique()} page(s)",
        f"first time {log['time'].min()} UTC, last {log['time'].max()} UTC",
        f"{len(ads)} ads, no rejects, {ads[price].isna().sum()} without a price, "
        f"prices add up to {ads[price].sum()}",
    ]


@pytest.mark.parametrize("case", CASES)
def test_an_export_gives_its_values_with_its_own_configuration_and_with_inits(
    spark, tmp_path, case
):
    folder, expected = EXPORTS / case, (EXPORTS / case / "EXPECTED.md").read_text()
    files = [
        str(folder / name) for name in re.findall(r"gace init (.*) --out", expected)[0].split()
    ]
    own = [f"warehouse={tmp_path}"]
    message, mended = REFUSED.get(case, (None, []))
    if message:
        with pytest.raises(InputError, match=message):
            facts(spark, load_config(folder / "gace.yaml", own))
    if mended is None:
        with pytest.raises(InputError, match=message):
            init(files, str(tmp_path / "gace.yaml"))
        return
    found = facts(spark, load_config(folder / "gace.yaml", own + mended))
    assert [fact for fact in found if fact not in expected] == []

    said = init(files, str(tmp_path / "gace.yaml"))
    assert message in said if message else "TO DO" not in said
    settled = [*mended, "impressions.columns.ad_id=C14"] if case == "avazu-hours" else []
    assert facts(spark, load_config(tmp_path / "gace.yaml", settled)) == found
