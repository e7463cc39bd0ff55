"""The examples in docs/architecture.md work when they are put where the page says."""

import re
import sys
import textwrap
from types import ModuleType

import numpy as np
import pytest

import streamcluster
from streamcluster import KMeans, load_model, parameters, run_job
from streamcluster.storage.location import Location
from tests.helpers import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text()
PARAMETERS, MODEL, ESTIMATOR, SOURCE = map(
    textwrap.dedent, re.findall(r"```py\n(.*?) *```", PAGE, re.S)
)
X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([0, 10, 20], 100)[:, None]


@pytest.fixture
def add_module(monkeypatch):
    def add(name, code):
        module = ModuleType(f"streamcluster.{name}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(code, vars(module))
        return module

    return add


def test_a_new_algorithm_fits_saves_and_runs_as_a_job(add_module, monkeypatch, tmp_path):
    names = dict(vars(parameters))
    exec(PARAMETERS, names)
    kind = names["GridParameters"]
    monkeypatch.setattr(parameters, "GridParameters", kind, raising=False)
    monkeypatch.setitem(parameters.ALGORITHMS, "grid", ("Grid", kind))
    monkeypatch.setitem(parameters.ESTIMATORS, "Grid", kind)
    add_module("algorithms.grid", MODEL)
    add_module("estimators.grid", ESTIMATOR)

    grid = streamcluster.Grid(3, margin=0.2).fit(X)
    expected = np.quantile(X, [0.2, 0.5, 0.8], axis=0)
    np.testing.assert_allclose(np.sort(grid.cluster_centers_, axis=0), expected)
    grid.save(tmp_path / "grid.npz")
    np.testing.assert_array_equal(load_model(tmp_path / "grid.npz").predict(X), grid.labels_)
    job = {"input": X, "output": tmp_path / "out", "algorithm": "grid", "n_clusters": 3}
    assert run_job(job)["sizes"] == [100, 100, 100]


def test_a_new_source_is_clustered_like_its_array(add_module, tmp_path):
    rows = X.astype("<f4")
    rows.tofile(tmp_path / "rows.raw")
    source = add_module("sources.raw", SOURCE).RawFloats(Location.of(tmp_path / "rows.raw"), 2)
    found, expected = (KMeans(3, random_state=0).fit(own) for own in (source, rows))
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


def test_the_files_that_the_page_names_exist():
    folders = ROOT / "streamcluster", ROOT / "tests"
    files = [path.as_posix() for folder in folders for path in folder.rglob("*.py")]
    named = set(re.findall(r"`([\w/]+\.py)`", PAGE)) - {"algorithms/grid.py", "estimators/grid.py"}
    assert [name for name in named if not any(own.endswith(f"/{name}") for own in files)] == []
