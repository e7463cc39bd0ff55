import csv
import shutil

import pytest
from playwright.sync_api import sync_playwright

from streamcluster import run_job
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
        assert page.locator("svg").first.bounding_box()["height"] > 200
    assert len(requests) == 1
    for part in (SCRIPT, "<img src=x>", "+1<b>", "2,000 rows in 4 segments", "100.0% of rows kept"):
        assert part in text
