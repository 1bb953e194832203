import gc
import json
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from gace_core import InputError, Ranker
from gace_core.model.predictor import Predictor
from gace_core.readers import values
from gace_core.serve.spellings import Spellings
from tests.support.agreement import differences
from tests.support.helpers import full_config, with_other_priors
from tests.support.nights import SETTINGS

VISIT = {"user_id": "user-00007", "page_id": "home"}
ADS = ["ad-00020", "ad-00050", {"ad_id": "x1", "title": "Trail shoes"}, "fresh"]


@pytest.fixture(scope="module")
def ranker(nights):
    return Ranker.load(nights.folder / "warehouse/exports", check_every=None)


def test_without_spark_it_equals_the_batch_jobs(spark, later):
    assert max(differences(spark, full_config(later, SETTINGS), later)) < 1e-4


def test_rank_orders_the_scores(ranker):
    scores, ranked = ranker.score(**VISIT, ads=ADS), ranker.rank(**VISIT, ads=ADS, top=3)
    assert [ad.score for ad in ranked] == sorted(scores, reverse=True)[:3]
    assert [ad.ad_id for ad in ranked] == [
        ["ad-00020", "ad-00050", "x1", "fresh"][ad.position] for ad in ranked
    ]
    assert ranker.rank(**VISIT, ads=[]) == []


def test_explaining_runs_the_model_once_for_each_kind_of_input(ranker, monkeypatch):
    runs, chances = [], Predictor.chances
    monkeypatch.setattr(Predictor, "chances", lambda *given: runs.append(1) or chances(*given))
    explained = ranker.score_parts(**VISIT, ads=ADS)
    assert len(runs) == sum(not name.startswith("correction") for name in explained[0].parts)
    np.testing.assert_array_equal([ad.score for ad in explained], ranker.score(**VISIT, ads=ADS))
    assert ranker.explain(ADS[2], **VISIT).parts == pytest.approx(explained[2].parts, abs=1e-5)


def test_an_ad_that_has_left_the_catalogue_is_not_among_all(ranker):
    pages = ("home", "search", "checkout")
    every = {ad.ad_id for page in pages for ad in ranker.rank(page_id=page, top=999)}
    assert {"ad-00003", "ad-00005", "ad-00006"} & every == {"ad-00005"}


def test_a_described_ad_is_embedded_once_until_its_values_change(ranker, monkeypatch):
    ad, embedder = {"ad_id": "x9", "title": "Cheap dog food"}, ranker._served.models.embedder
    placed, place = [], embedder.place
    monkeypatch.setattr(embedder, "place", lambda ads: placed.append(len(ads)) or place(ads))
    first = ranker.score(**VISIT, ads=[ad])
    again = ranker.score(**VISIT, ads=[ad | {"title": "Boots"}, "ad-00020", dict(ad)])
    assert placed == [1, 1]
    assert again[2] == pytest.approx(first[0], abs=1e-6) != again[0]


def test_an_ads_values_are_read_as_its_row_would_be_whatever_is_beside_it(ranker, nights):
    alone = ranker.embed([{"title": "Cheap dog food", "category": "pets", "price": 9.99}])
    typed = {"Title": " Cheap dog food ", "CATEGORY": "pets", "price": "9.99", "url": "x"}
    beside = ranker.embed([{"category": 7, "price": None}, typed, {"ad_id": " ad-00020"}])
    np.testing.assert_allclose(beside[1], alone[0], atol=1e-6)
    expected = nights.fourteenth.loc[["unshown-copy", "ad-00020"], "embedding"]
    np.testing.assert_allclose(beside[1:], np.stack(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ads": ["unheard of"]}, "'unheard of' is not in the export, so give its values"),
        ({"page_id": "Home"}, "'Home' is unknown, and the nearest is 'home'"),
        ({"page_id": "hoem"}, "the nearest is 'home'"),
        ({"unknown": "skip"}, "choose from refuse, new"),
        ({"ads": [{"Title 1": "Boots", "category": "pets"}]}, r"\['Title 1'\] and lacks \['title'"),
        ({"ads": "ad-00020"}, "give a list"),
        ({"ads": [None]}, "is no id"),
        (
            {"ads": [{"title": "x", "category": "y", "cost": 9}]},
            r"\['cost'\] and lacks \['price'\]",
        ),
        ({"ads": [{"ad_id": "ad-00020", "summary": "Boots"}]}, r"unknown key\(s\) \['summary'\]"),
        ({"ads": [{"price": "cheap"}]}, "price: 'cheap': not a finite number"),
        ({"ads": [{"price": "9 EUR"}]}, "amounts in EUR"),
        ({"ads": [{"title": {"en": "Boots"}}]}, "neither text nor a number"),
        ({"ads": [{"title": "x" * 100_001}]}, "longer than"),
        ({"ads": [{"title": "Boots", "booked_on": "home"}]}, "a list of page ids"),
        ({"user_id": ["ann"]}, "user_id: .* is no id"),
        ({"time": datetime(2025, 3, 14, 23, 50, tzinfo=UTC)}, "lies before .* `join_as_of"),
        ({"page_id": None}, "page_id: 'None' is no id"),
        ({"context": {"position": 1}}, "none of the log's features"),
        ({"baseline_scores": [0.1] * 4}, "without a baseline_score"),
        ({"time": "noon"}, "no datetime with a zone"),
        ({"top": -1}, "no number of ads"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named(ranker, changes, message):
    with pytest.raises(InputError, match=message):
        ranker.rank(**VISIT | {"ads": ADS} | changes)


def test_a_request_may_be_a_little_behind_the_cutoff(ranker):
    on_time, behind = (
        ranker.score(**VISIT, ads=ADS, time=datetime.fromtimestamp(ranker.cutoff / 1e6 - lag, UTC))
        for lag in (0, 120)
    )
    np.testing.assert_array_equal(behind, on_time)


def test_letter_case_finds_a_value_and_the_reply_lists_what_was_unknown(ranker):
    ad = {"title": "Cheap dog food", "category": "pets", "price": 9.99}
    ads = [ad, ad | {"category": "PETS"}, ad | {"category": "pests"}, {"title": "x"}, "ad-00000"]
    ranked = sorted(ranker.rank(**VISIT, ads=ads), key=lambda one: one.position)
    assert ranked[1].score == pytest.approx(ranked[0].score, abs=1e-6) != ranked[2].score
    missing = [(), (), ("category",), ("category", "price"), ("title",)]
    assert [one.missing for one in ranked] == ranker.missing(**VISIT, ads=ads) == missing
    assert ranker.missing(page_id="hoem", ads=[ad], unknown="new") == [("user_id", "page_id")]


@pytest.mark.parametrize(
    ("cell", "separators", "expected"),
    [
        ("cpm", None, ("CPM", True)),
        ("us", None, ("us", True)),
        ("Us", None, ("Us", False)),
        ("cpc|video", "|", ("CPC, video", True)),
    ],
)
def test_only_the_one_value_that_can_be_meant_is_taken(cell, separators, expected):
    known = pa.chunked_array([["CPM", "CPC", "US", "us", None]])
    assert Spellings.of(known, separators).respelt(cell) == expected


def test_unknown_pages_and_ids_can_be_scored_as_new_ones_and_are_marked(ranker):
    ranked = ranker.rank(
        **VISIT, ads=["ad-00020", "late", {"ad_id": "x1", "title": None}], unknown="new"
    )
    known, late, blank = sorted(ranked, key=lambda ad: ad.position)
    assert [ad.is_unknown for ad in (known, late, blank)] == [False, True, False]
    assert (known.score, late.score) == pytest.approx(
        (ranker.score(**VISIT, ads=ADS)[0], blank.score)
    )
    assert ranker.rank(**VISIT | {"page_id": "hoem"}, ads=ADS[:1], unknown="new")[0].is_unknown
    # Only the placements know this page.
    assert not ranker.rank(**VISIT | {"page_id": "never-shown"}, ads=ADS[:1])[0].is_unknown


def test_ids_in_another_spelling_are_read_together(ranker, monkeypatch):
    calls, parse_ids = [], values.parse_ids
    monkeypatch.setattr(values, "parse_ids", lambda ids: calls.append(ids) or parse_ids(ids))
    np.testing.assert_array_equal(
        ranker.embed([" ad-00020"] * 2000), ranker.embed(["ad-00020"] * 2000)
    )
    assert len(calls) == 1
    assert ranker.knows(["ad-00020"])
    assert not ranker.knows([" ad-00020"])


def test_threads_get_whole_answers_while_exports_replace_each_other(nights, tmp_path):
    exports = shutil.copytree(nights.folder / "warehouse/exports", tmp_path / "exports")
    first = json.loads((exports / "live.json").read_text())
    other = with_other_priors(exports, first)

    def point_to(pointer):
        (exports / "next").write_text(json.dumps(pointer))
        (exports / "next").replace(exports / "live.json")

    ranker, done = Ranker.load(exports, check_every=0), threading.Event()
    old = tuple(ranker.score(**VISIT, ads=ADS))

    def ask():
        answers = set()
        while not done.is_set():
            answers.add(tuple(ranker.score(**VISIT, ads=ADS)))
        return answers

    def until(is_reached):
        for _ in range(600):
            if is_reached(answer := tuple(ranker.score(**VISIT, ads=ADS))):
                return answer
            time.sleep(0.1)
        pytest.fail("the export was not picked up")

    with ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(ask) for _ in range(3)]
        try:
            for _ in range(3):
                point_to(other)
                new = until(lambda answer: answer != old)
                point_to(first)
                until(lambda answer: answer == old)
        finally:
            done.set()
    assert set.union(*(answers.result() for answers in asking)) <= {old, new}

    shutil.rmtree(exports)
    assert tuple(ranker.score(**VISIT, ads=ADS)) == old


def test_a_ranker_that_nobody_calls_takes_up_a_newer_export(nights, tmp_path):
    exports = shutil.copytree(nights.folder / "warehouse/exports", tmp_path / "exports")
    ranker = Ranker.load(exports, check_every=0.05)
    first, other = ranker.export, with_other_priors(exports, ranker._served.pointer)
    (exports / "live.json").write_text(json.dumps(other))
    for _ in range(600):
        if ranker.export == first:
            time.sleep(0.1)
    assert ranker.export != first

    watcher = ranker._watcher
    del ranker
    gc.collect()
    watcher.join(60)
    assert not watcher.is_alive()


@pytest.mark.parametrize("key", ["sums_0", "ads_0", "files", "live_model"])
@pytest.mark.parametrize("is_cut", [False, True], ids=["missing", "cut short"])
def test_an_export_that_is_not_whole_leaves_the_old_one_in_use(nights, tmp_path, key, is_cut):
    source = shutil.copytree(nights.folder / "warehouse/exports", tmp_path / "source")
    exports = shutil.copytree(source, tmp_path / "exports")
    ranker, first = (
        Ranker.load(exports, check_every=None),
        json.loads((source / "live.json").read_text()),
    )
    old, pointer = ranker.score(**VISIT, ads=ADS), with_other_priors(exports, first)
    path = exports / pointer[key]
    file = path if path.is_file() else max(path.rglob("[!._]*.*"))
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2]) if is_cut else file.unlink()
    (exports / "live.json").write_text(json.dumps(pointer))

    assert not ranker.reload_or_stay()
    with pytest.raises(InputError, match=f"{file.name} .*not whole"):
        Ranker.load(exports)
    np.testing.assert_array_equal(ranker.score(**VISIT, ads=ADS), old)
    file.write_bytes(content)
    assert ranker.reload()
    assert (ranker.score(**VISIT, ads=ADS) != old).any()


def test_rankers_share_their_private_copies_and_the_last_one_deletes_them(
    nights, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first = Ranker.load(nights.folder / "warehouse/exports")
    copies = set(tmp_path.glob("gace-exports-*/*"))
    second = Ranker.load(nights.folder / "warehouse/exports")
    del first
    gc.collect()
    assert set(tmp_path.glob("gace-exports-*/*")) == copies != set()
    del second
    gc.collect()
    assert not list(tmp_path.glob("gace-exports-*/*"))


def test_a_folder_that_is_no_export(tmp_path):
    with pytest.raises(InputError, match=r"has no live\.json"):
        Ranker.load(tmp_path)
    (tmp_path / "live.json").write_text('{"model_version": "old", "embeddings": "old/e"}')
    with pytest.raises(InputError, match="earlier release: run `gace export`"):
        Ranker.load(tmp_path)
