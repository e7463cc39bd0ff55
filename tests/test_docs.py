"""The manual's Python examples run, its links lead somewhere, and its reference is current."""

import re

import pytest
from matplotlib import pyplot

from scripts import reference
from tests.customers import customers
from tests.helpers import ROOT, blobs, write_store

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links_of(page):
    """As pairs of a path and an anchor, without those to the web."""
    links = [link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", prose_of(page))]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in links]


def anchors_of(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    write_store("events.zarr", blobs(30_000, 4, 6, spread=6), (10_000, 4))
    customers()[0].to_csv("customers.csv", index=False)
    for example in examples:
        exec(example, {})
    pyplot.close("all")


@each_page
def test_links_lead_somewhere(page):
    broken = [
        (path.name, anchor)
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links_of(ROOT / "README.md")}
    assert [page.name for page in ROOT.glob("docs/**/*.md") if page.resolve() not in linked] == []


def test_the_reference_is_current():
    committed = {path: path.read_text("utf-8") for path in reference.FOLDER.iterdir()}
    assert committed == reference.pages(), "The code has changed: run `make reference`."
