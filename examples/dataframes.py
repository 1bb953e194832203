"""Trains gace on DataFrames, and embeds an ad that arrives later.

python examples/dataframes.py WAREHOUSE
"""

import sys

from pyspark.sql import DataFrame, SparkSession

import gace_core

TITLES = ["Trail running shoes", "Espresso machine", "Dry dog food", "Weekend in Lisbon"]


def main(spark: SparkSession, warehouse: str) -> tuple[DataFrame, DataFrame]:
    # In your job, these are tables of your own.
    ads = spark.createDataFrame(list(enumerate(TITLES)), "item int, title string")
    impressions = spark.range(2000).selectExpr(
        "id % 97 AS user_id",
        "id % 4 AS item",
        "if(id % 3 = 0, 'home', 'search') AS page_id",
        "timestamp_seconds(1740787200 + 60 * id) AS time",
        "id % 4 = 0 AND id % 5 < 2 OR id % 31 = 0 AS click",
    )
    settings = {
        "warehouse": warehouse,
        "impressions": {"columns": {"ad_id": "item"}},
        "ads": {"columns": {"ad_id": "item"}, "text": ["title"]},
        "text": {"model": "sentence-transformers/all-MiniLM-L6-v2"},
    }
    embeddings = gace_core.train(settings, impressions, ads)

    new_ads = spark.createDataFrame([(4, "Road running shoes")], ads.schema)
    return embeddings, gace_core.embed(new_ads, warehouse)


if __name__ == "__main__":
    for rows in main(gace_core.start_spark(), sys.argv[1]):
        rows.show()
