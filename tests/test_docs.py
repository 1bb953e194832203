import re

import pytest

from benchmarks.__main__ import descriptions
from infra.write_reference import PAGES
from tests.support.helpers import ROOT


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_reference_is_current(page):
    assert page.read_text("utf-8") == PAGES[page](), "run infra/write_reference.py"
    assert "| None |" not in PAGES[page]()


def test_links_lead_to_a_file_and_its_heading():
    links = [
        (page.parent / path if path else page, anchor)
        for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text("utf-8"))
    ]
    assert links
    assert [path for path, _ in links if not path.exists()] == []
    assert [
        (path, anchor) for path, anchor in links if anchor and anchor not in anchors(path)
    ] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_each_benchmark_that_the_docs_name_exists():
    text = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    named = set(re.findall(r"python -m benchmarks ([a-z_]+)", text))
    assert named
    assert named <= set(descriptions())
