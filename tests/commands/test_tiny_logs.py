import numpy as np
import pandas as pd
import pytest

from gace_core import InputError
from gace_core.commands.training import train_ctr, train_vgae
from tests.support.helpers import QUICK, TEXT_MODEL, configure, embeddings, matrix


@pytest.mark.parametrize(
    ("ads", "clicks", "search"),
    [(1, 1, "approximate"), (3, 0, "exact")],
    ids=["one ad", "no click"],
)
def test_a_tiny_log_with_one_page_and_equal_texts(spark, tmp_path, ads, clicks, search):
    row = np.arange(30)
    log = {"user_id": row % 7, "ad_id": row % ads, "time": 1_700_000_000 + row}
    pd.DataFrame(log).assign(click=clicks * (row % 4 == 0)).to_csv(tmp_path / "impressions.csv")
    pd.DataFrame({"ad_id": range(ads), "title": "Same"}).to_csv(tmp_path / "ads.csv")
    settings = ["impressions.columns.page_id=null", "ads.text=[title]", f"text.model={TEXT_MODEL}"]
    config = configure(tmp_path, [*settings, f"graph.search={search}"], **QUICK)
    train_vgae(spark, config)
    vectors = matrix(embeddings(spark, config)["embedding"])
    assert len(vectors) == ads
    assert np.isfinite(vectors).all()
    if not clicks:
        with pytest.raises(InputError, match="no click in the training part"):
            train_ctr(spark, config)
