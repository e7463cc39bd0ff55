"""The manual's Python examples run, and its links lead somewhere."""

import re

import pytest
from matplotlib import pyplot

from tests.customers import customers
from tests.helpers import ROOT, blobs, write_store

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text()
    links = re.findall(r"\]\(([^)#:]+)[)#]", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    monkeypatch.chdir(tmp_path)
    write_store("events.zarr", blobs(30_000, 4, 6, spread=6), (10_000, 4))
    customers()[0].to_csv("customers.csv", index=False)
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {})
    pyplot.close("all")
