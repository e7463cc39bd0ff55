import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markupsafe import escape
from playwright.sync_api import sync_playwright

from streamcluster import run_job
from streamcluster.report.figures import curve
from tests.customers import groups

SCRIPT = "<script>document.title='ran'</script>"


@pytest.fixture
def run(tmp_path):
    for seed in (0, 1):
        frame = groups(seed=seed).rename(columns={"x": "=CMD()"})
        frame[SCRIPT] = (frame.y > 5).map({True: "<img src=x>", False: "@SUM(1)"})
        run_job(
            {"input": frame, "output": tmp_path, "id": "id", "n_clusters": 4, "names": {0: "+1<b>"}}
        )
    return tmp_path / "latest"


def test_users_text_stays_text_in_a_spreadsheet(run):
    with open(run / "profile.csv", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert {"'=CMD()_mean", "'+1<b>"} <= set(cells)
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_in_a_browser(run):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((run / "report.html").as_uri())
        text = page.inner_text("body")
        assert page.locator("script, img").count() == 0
        assert page.get_by_label("Rows coloured by segment").bounding_box()["height"] > 200
    assert len(requests) == 1
    for part in (SCRIPT, "<img src=x>", "+1<b>", "2,000 rows in 4 segments", "100.0% of rows kept"):
        assert part in text


def page_of(frame, output, **settings):
    summary = run_job({"input": frame, "output": output, "id": "id", "n_clusters": 4} | settings)
    return summary, Path(summary["path"], "report.html").read_text()


def test_cards_profiles_and_past_runs(tmp_path):
    frame = groups()
    far = frame.x > 5
    frame = frame.assign(
        born=np.where(far, 1970, 1990),
        open_rate=np.where(far, 0.27, 0.5),
        odd=frame.id % 2,
        revenue=np.where(far, 30, 10),
    )
    page_of(frame, tmp_path, describe=["revenue"], run_date="2027-01-01")
    summary, page = page_of(frame, tmp_path, describe=["revenue"], run_date="2027-01-02")
    cards = re.findall(r"<section.*?</section>", page, re.DOTALL)
    for card, item in zip(cards, summary["segments"], strict=True):
        assert f"{item['described']['revenue']['share_of_total']:.1%} of the total" in card
        assert str(escape(item["rule"]["text"])) in card
        born, rate = ("1970", "27%") if "37.5% of the total" in card else ("1990", "50%")
        assert f"<th>born</th>{f'<td>{born}</td>' * 3}" in card
        assert f"<th>open_rate</th>{f'<td>{rate}</td>' * 3}" in card
    shown, _, folded = page.partition("1 column is much the same")
    assert (">odd<" in shown, ">odd<" in folded) == (False, True)
    assert "score.sql</strong>" in page
    assert "1970<small>median 1970" in page
    assert "<th>1 Jan</th><th>2 Jan</th>" in page


def test_a_cost_that_did_not_fall_has_no_curve():
    assert curve([5.0, 4.9999]) is curve([5.0]) is None
    assert curve([5.0, 4.0])["fall"] == pytest.approx(0.2)


def test_a_thousand_segments(tmp_path):
    summary, page = page_of(groups(), tmp_path, n_clusters=1000)
    assert len({item["sets_apart"] for item in summary["segments"]}) == 1000
    assert page.count("<section") == 40
    assert "The other 960 segments" in page
    assert len(page) < 600_000


def test_a_report_needs_neither_matplotlib_nor_pandas(tmp_path):
    program = (
        "import sys, numpy, streamcluster\n"
        "X = numpy.random.default_rng(0).random((99, 3))\n"
        "streamcluster.run_job({'input': X, 'output': sys.argv[1], 'n_clusters': 2})\n"
        "assert not {'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
