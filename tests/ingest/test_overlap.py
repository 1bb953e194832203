"""The rules for equal rows, on real files but without Spark."""

import gzip
from collections import Counter

import numpy as np
import pytest

from gace_core import InputError
from gace_core.ingest.evidence import Containment, repeated_stretch
from tests.support.deliveries import HEADER, LOGS, InMemory, OnSpark, play
from tests.support.helpers import configure

DAY = 200


def true_log(rounding=1, twice=0.0, users=300):
    """Three days of about DAY rows each."""
    random = np.random.default_rng(0)
    return [
        f"{1_700_006_400 + row * 432 // rounding * rounding},u{user},home,{row % 9 // 8},1\n"
        for row, user in enumerate(random.integers(users, size=3 * DAY))
        for _ in range(1 + (random.random() < twice))
    ]


LOG = true_log()


@pytest.fixture
def deliver(tmp_path):
    """Writes files, or deletes those given as None, and returns the lines then stored."""
    (tmp_path / "log").mkdir()
    engine = InMemory(configure(tmp_path, impressions={"path": "log"}))

    def deliver(files, overlap="auto"):
        for name, lines in files.items():
            content = (HEADER + "".join(lines or [])).encode()
            (tmp_path / "log" / name).write_bytes(
                gzip.compress(content) if "gz" in name else content
            )
            if lines is None:
                (tmp_path / "log" / name).unlink()
        engine.ingest(overlap)
        return engine.lines()

    return deliver


def once(lines):
    return Counter(line.strip() for line in lines)


def flipped(line):
    return line[:-4] + "10"[int(line[-4])] + line[-3:]


def test_a_file_overwritten_with_the_next_day_keeps_both_and_a_straggler(deliver):
    deliver({"today.csv": LOG[:70] + LOG[71:DAY]})
    assert deliver({"today.csv": [LOG[70], *LOG[DAY : 2 * DAY]]}) == once(LOG[: 2 * DAY])


def test_a_rewrite_corrects_its_period_even_beside_a_copy(deliver):
    deliver({"a.csv": LOG, "a.csv.bak": LOG})
    corrected = [flipped(line) if n % 7 == 0 else line for n, line in enumerate(LOG) if n % 10]
    assert deliver({"a.csv": corrected}) == once(corrected)
    assert deliver({"a.csv": LOG}) == once(LOG)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), "by user"])
@pytest.mark.parametrize("kept", [slice(30), slice(250, None), slice(550)])
def test_a_file_that_loses_an_end_removes_nothing(deliver, order, kept):
    lines = sorted(LOG, key=lambda line: line[11:]) if order == "by user" else LOG[order]
    deliver({"a.csv": lines})
    assert deliver({"a.csv": lines[kept]}) == once(LOG)


def test_a_rewrite_corrects_its_first_and_last_rows_too(deliver):
    deliver({"a.csv": LOG})
    corrected = [
        line if 0 < n < 580 else line.replace("home", "feed") for n, line in enumerate(LOG)
    ]
    assert deliver({"a.csv": corrected}) == once(corrected)


def test_a_window_that_slides_in_another_order_removes_nothing(deliver):
    deliver({"a.csv": sorted(LOG[:400], key=lambda line: line[11:])})
    assert deliver({"a.csv": [LOG[5], *sorted(LOG[100:], key=lambda line: line[11:])]}) == once(LOG)


def test_a_rewrite_with_other_rows_for_the_same_time_needs_a_decision(deliver):
    deliver({"a.csv": LOG[:DAY]})
    rehashed = [line.replace("u", "x") for line in LOG[:DAY]]
    with pytest.raises(InputError, match=r"a\.csv has been rewritten.*2023-11-15.*overlap"):
        deliver({"a.csv": rehashed})
    assert deliver({}, "always") == once(rehashed)


@pytest.mark.parametrize("rounding", [1, 3600])
def test_each_row_is_stored_once_and_equal_impressions_stay(deliver, rounding):
    log = true_log(rounding, twice=0.05)
    deliver({"a.csv": log[:300], "b.csv.part": [*log[300:450], log[450][:12]]})
    files = {"a.csv": None, "a.csv.gz": log[:300], "b.csv.part": None, "b.csv": log[300:]}
    assert deliver(files | {"export.csv": log[100:500]}) == once(log)


def test_a_line_cut_within_its_last_id_gives_way_to_the_whole_one(deliver):
    log = [line.replace(",1\n", ",157\n") for line in LOG]
    deliver({"a.part": [*log[:99], log[99][:-2]]})
    assert deliver({"a.part": None, "a.csv": log}) == once(log)
    assert deliver({"a.csv": [*log[:50], log[50][:-3]]}) == once(log)


@pytest.mark.parametrize(
    "log", [true_log(twice=0.05), true_log(3600, users=8)], ids=["twins", "few"]
)
def test_the_files_of_parallel_servers_all_count(deliver, log):
    server = np.random.default_rng(1).integers(3, size=len(log))
    files = {f"{own}.csv": np.array(log)[server == own].tolist() for own in range(3)}
    assert deliver(files) == once(log)


def test_an_export_that_is_cut_into_other_parts(deliver):
    deliver({f"part-0000{part}-a.csv": LOG[:400][part::8] for part in range(8)})
    assert deliver({f"part-0000{part}-b.csv": LOG[part::7] for part in range(7)}) == once(LOG)


def test_equal_rows_on_both_sides_of_a_cut_between_parts_stay(deliver):
    log = true_log(twice=0.05)
    assert deliver({"part-00000": log[:99], "part-00001": log[98:]}) == once([*log, log[98]])


def test_an_overlapping_export_brings_a_late_click_and_takes_none_away(deliver):
    deliver({"a.csv": LOG})
    assert deliver({"b.csv": map(flipped, LOG[:9])}) == once([*map(flipped, LOG[:8]), *LOG[8:]])


@pytest.mark.parametrize(("overlap", "rows"), [("always", 600), ("never", 800)])
def test_half_an_overlap_is_refused_until_the_setting_decides(deliver, overlap, rows):
    deliver({"a.csv": [line for n, line in enumerate(LOG) if n % 3]})
    with pytest.raises(InputError, match=r"b\.csv and .*a\.csv have 200 of .*impressions\.overlap"):
        deliver({"b.csv": [line for n, line in enumerate(LOG) if n % 3 != 1]})
    assert deliver({}, overlap).total() == rows


def test_rows_that_chance_would_match_are_no_evidence():
    common, rare = np.arange(1000) % 20, np.arange(1000)
    assert Containment.of(common[:30], common, 0.001).overlaps is None
    assert Containment.of(rare[:30], rare, 0.001).overlaps is True
    assert Containment.of(rare[:30] + 998, rare, 0.001).overlaps is False


def test_the_repeated_stretch_leaves_out_a_straggler_and_a_lost_end():
    repeated = np.array([1, *[0] * 9, *[1] * 20, 0, *[1] * 20, *[0] * 9], bool)
    assert np.flatnonzero(repeated_stretch(repeated)).tolist() == list(range(10, 51))


@pytest.mark.parametrize("seed", range(2 * len(LOGS)))
def test_mistreated_files_give_each_delivered_row_once(tmp_path, seed):
    verdicts = Counter(verdict for _, verdict in play(seed, tmp_path, InMemory))
    assert not verdicts["wrong"]
    assert verdicts["passed"] >= 10


def test_and_so_they_do_on_spark(spark, tmp_path):
    steps = list(play(2, tmp_path / "spark", lambda config: OnSpark(config, spark)))
    assert steps == list(play(2, tmp_path / "arrays", InMemory))
    assert ("cut", "passed") in steps
