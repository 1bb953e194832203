"""MovieLens-1M under the cold-start protocol of CVAR (Zhao et al. 2022), through `evaluate`.

    python -m benchmarks movielens DATA FOLDER [KEY.PATH=VALUE ...]

DATA holds GroupLens's ratings.dat, movies.dat and users.dat, or the same as Parquet. If it
has `poster-vectors.parquet`, the catalogue gets the column `poster` for `ads.vectors`.

The protocol has no cut in time, so the log gets a calendar of its own. Base films arrive on random
days. A new film gets one warm phase a day, and on each of four days its test rows are scored. These
have weight 0, so that no refresh counts them.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import gace_core
from benchmarks.grid import show
from gace_core.evaluate.stage import evaluate
from gace_core.warehouse.tables import Warehouse

PHASES = ["cold", "warm_a", "warm_b", "warm_c"]
PHASE_ROWS, MOST_OF_NEW = 20, 200
ARRIVAL_DAYS, LIFE_DAYS, TUNING_FILMS = 60, 6, 100
START = pd.Timestamp("2001-01-01", tz="UTC")
VALIDATION_DAY = ARRIVAL_DAYS + LIFE_DAYS
TEST_DAY = VALIDATION_DAY + len(PHASES)
CONFIGURATION = f"""\
warehouse: warehouse
impressions:
  path: log.parquet
  columns: {{ad_id: item_id, page_id: null, click: label, weight: weight}}
ads:
  path: movies.parquet
  columns: {{ad_id: item_id}}
  text: [title]
  categorical: [released]
  tags: [genres]
  numeric: [age]
users: {{path: users.parquet, categorical: [age, gender, occupation]}}
evaluation:
  validation_from: {START + pd.Timedelta(days=VALIDATION_DAY)}
  test_from: {START + pd.Timedelta(days=TEST_DAY)}
  embeddings: [gace-paper, gace]
  intervals: false
  cross_page: false
  warm_up: false
"""


def read(folder: Path) -> list[pd.DataFrame]:
    """Ratings, movies and users."""
    columns = {
        "ratings": ["user_id", "item_id", "rating", "timestamp"],
        "movies": ["item_id", "title", "genres"],
        "users": ["user_id", "gender", "age", "occupation", "zip_code"],
    }
    if not (folder / "ratings.dat").exists():
        return [pd.read_parquet(folder / f"{name}.parquet") for name in columns]
    ratings, movies, users = (
        pd.read_csv(
            folder / f"{name}.dat", sep="::", engine="python", names=own, encoding="latin-1"
        )
        for name, own in columns.items()
    )
    named = movies["title"].str.extract(r"(?P<title>.*?) ?\((?P<year>\d{4})\)$")
    return [ratings, movies.assign(title=named["title"], year=named["year"].astype(int)), users]


def on_calendar(ratings: pd.DataFrame) -> pd.DataFrame:
    """With `time`, `weight`, and `phase` for the test rows."""
    rows = ratings.sort_values("timestamp", kind="stable")[["user_id", "item_id", "rating"]]
    rows["label"] = (rows.pop("rating") >= 4).astype(int)
    films, random, warm = rows.groupby("item_id"), np.random.default_rng(0), 3 * PHASE_ROWS
    place, count = films.cumcount(), films["label"].transform("size")
    is_base, is_new = count > MOST_OF_NEW, count.between(warm, MOST_OF_NEW)
    # The smallest base films are most like the new ones. They stop the training early.
    sizes = films.size()
    is_tuning = rows["item_id"].isin(sizes[sizes > MOST_OF_NEW].nsmallest(TUNING_FILMS).index)
    arrival = pd.Series(random.integers(ARRIVAL_DAYS, size=len(sizes)), sizes.index)
    age = np.where(place < warm, place // PHASE_ROWS, random.integers(3, LIFE_DAYS, len(rows)))
    parts = [rows.assign(day=rows["item_id"].map(arrival) + age, weight=1)[is_base & ~is_tuning]]
    parts.append(rows.assign(day=VALIDATION_DAY + age.clip(max=3), weight=1)[is_tuning])
    parts.append(rows.assign(day=TEST_DAY + age, weight=1)[is_new & (place < warm)])
    test = rows[is_new & (place >= warm)]
    parts += [test.assign(day=TEST_DAY + at, weight=0, phase=own) for at, own in enumerate(PHASES)]
    log = pd.concat(parts, ignore_index=True)
    return log.assign(time=START + pd.to_timedelta(log.pop("day"), "D") + pd.Timedelta(hours=12))


def write_inputs(data: Path, folder: Path) -> None:
    ratings, movies, users = read(data)
    genres = movies["genres"].str.replace(" ", "|")
    movies = movies.assign(genres=genres, released=movies["year"], age=2001 - movies["year"])
    if (posters := data / "poster-vectors.parquet").exists():
        vectors = pd.read_parquet(posters).set_index("item_id").iloc[:, 0]
        movies["poster"] = movies["item_id"].map(vectors)
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in {"log": on_calendar(ratings), "movies": movies, "users": users}.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    (folder / "gace.yaml").write_text(CONFIGURATION)


def main() -> None:
    folder = Path(sys.argv[2])
    write_inputs(Path(sys.argv[1]), folder)
    spark, config = (
        gace_core.start_spark(small=True),
        gace_core.load_config(folder / "gace.yaml", sys.argv[3:]),
    )
    evaluate(spark, config)
    test = Warehouse(config.warehouse).predictions.read(spark).where("weight = 0")
    rows = test.select("model", "embedding", "seed", "time", "click", "score").toArrow().to_pandas()
    aucs = rows.groupby(["model", "embedding", "time", "seed"])[["click", "score"]].apply(
        lambda own: roc_auc_score(own["click"], own["score"])
    )
    means = aucs.groupby(level=[0, 1, 2]).mean().unstack()
    print(f"{len(rows) // len(aucs):,} test rows")
    show(["Model", "Embedding", *PHASES], means.reset_index().to_numpy().tolist())


if __name__ == "__main__":
    main()
