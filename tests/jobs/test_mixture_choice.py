"""`n_clusters: auto` for a mixture."""

from pathlib import Path

import numpy as np
import pytest

from streamcluster import InputError, run_job
from tests.helpers import four_blobs


@pytest.fixture
def job(tmp_path):
    shared = {"output": tmp_path / "out", "algorithm": "gmm", "n_clusters": "auto"}
    return lambda X, **more: run_job(shared | {"input": X} | more)


def test_bic_chooses_and_the_report_says_so(job):
    summary = job(four_blobs()[0] @ [[1, 0], [3, 1]])
    choice = summary["choice"]
    assert summary["n_clusters"] == min(choice["table"], key=lambda own: own["bic"])["k"] == 4
    page = Path(summary["path"], "report.html").read_text()
    assert "k=4 has the lowest BIC" in page
    assert f"{round(choice['table'][0]['bic'] - choice['table'][3]['bic']):,}" in page


def test_the_earlier_k_stays_unless_another_is_clearly_better(job):
    X = four_blobs(16_000)[0]
    job(X, n_clusters=3)
    assert job(X)["n_clusters"] == 4
    job(X, n_clusters=5)  # one too many, which costs a row next to nothing
    summary = job(X)
    assert (summary["choice"]["best_k"], summary["n_clusters"]) == (4, 5)
    assert "earlier k=5, which stays" in Path(summary["path"], "report.html").read_text()


def test_one_gaussian_has_no_structure(job):
    assert not job(np.random.default_rng(0).standard_normal((500, 2)))["choice"]["has_structure"]


def test_a_job_refuses_a_warm_start(job):
    with pytest.raises(InputError, match="warm_start"):
        job(four_blobs()[0], parameters={"warm_start": True})
