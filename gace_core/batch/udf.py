"""The public UDF, which embeds any ad with a stored version."""

import functools
import json
from collections.abc import Callable
from os import PathLike

import numpy as np
import pandas as pd
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.errors import InputError
from gace_core.spark.embedders import embedder_of
from gace_core.spark.text_models import ship
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

# A float holds every whole number below this.
EXACT_BELOW = 2**53


def embedding_udf(
    spark: SparkSession, warehouse: str | PathLike[str], version: str | None = None
) -> Callable[[Column], Column]:
    """A pandas UDF from a struct of an ad's columns to its embedding.

    The struct holds the text and attribute columns that the encoder was trained with. It may also
    hold `ad_id`, so that a known ad keeps its history, and `booked_on`, an array of page ids. The
    UDF stays with `version`, by default the one that is live now.
    """
    store = Warehouse(storage.canonical(warehouse))
    manifest = State.load(store).chosen_version(version)
    folder = store.model(manifest.version)
    if manifest.knowledge.text_model:
        manifest.knowledge.text_model.check_unchanged()
        ship(manifest.knowledge.text_model, spark)

    def embed(ads: pd.DataFrame, *spelt: pd.Series) -> pd.Series:
        return pd.Series(list(embedder_of(folder).embed(_exact(ads, *spelt))))

    udf = F.pandas_udf(embed, "array<float>")  # type: ignore[call-overload]

    # Wrapped, so that `spark.udf.register` still takes it.
    @functools.wraps(udf)
    def with_json(ads: Column | str) -> Column:
        return udf(ads, F.to_json(ads))

    return with_json


def _exact(ads: pd.DataFrame, spelt: pd.Series | None = None) -> pd.DataFrame:
    """pandas makes floats of whole numbers beside a null. Their JSON still has every digit."""
    large = [name for name in ads if any(map(_may_be_rounded, ads[name]))]
    if large and spelt is None:
        raise InputError(
            f"column {large[0]!r} has numbers too large for SQL's UDF: cast it to string"
        )
    if not large or spelt is None:
        return ads
    records = [json.loads(text or "{}") for text in spelt]
    exact = {name: [record.get(name) for record in records] for name in large}
    return ads.assign(**{n: pd.Series(cells, ads.index, object) for n, cells in exact.items()})


def _may_be_rounded(cell: object) -> bool:
    cells = np.asarray(cell if isinstance(cell, float | np.ndarray) else 0)
    return cells.dtype == float and bool((np.abs(cells) >= EXACT_BELOW).any())
