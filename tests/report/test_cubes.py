"""The report of a cube: its map, and what each segment looks like."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from matplotlib.colors import to_hex
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

from streamcluster import run_job
from streamcluster.report.figures import color_of
from streamcluster.report.signatures import HEIGHT

SCRIPT = "<script>alert(1)</script>"


def run(cube, out, **settings):
    path = Path(run_job({"input": cube, "output": out, "n_clusters": 3, **settings})["path"])
    labels = zarr.open_array(path / "map.zarr/label", mode="r")[:]
    return (path / "report.html").read_text(encoding="utf-8"), labels


def images(page):
    found = re.findall(r"data:image/png;base64,([^\"]+)", page)
    return [imread(io.BytesIO(base64.b64decode(own))) for own in found]


def drawn(page):
    """The map's labels, as its legend tells them."""
    legend = dict(re.findall(r'"chip" style="background:(#\w+)">(\d+)<', page))
    colors, places = np.unique((image := images(page)[0]).reshape(-1, 4), True, True, axis=0)[::2]
    labels = [int(legend[to_hex(own)]) if own[3] else -1 for own in colors]
    return np.array(labels)[places].reshape(image.shape[:2])


def cube_of(**coords):
    values = np.random.default_rng(0).normal(size=[len(own) for own in coords.values()])
    return xr.DataArray(values, coords, name="v")


@pytest.mark.parametrize(
    ("coords", "shown"),
    [
        ({"y": [90.0, 60, 30], "x": [0.0, 30, 60, 90]}, lambda labels: labels),
        ({"lat": [0, 1, 2], "lon": [5, 6, 7, 8]}, lambda labels: labels[::-1]),
        ({"lon": [8, 7, 6, 5], "lat": [1, 2, 3]}, lambda labels: labels.T[::-1, ::-1]),
        ({"y": [0, 1, 2], "x": [0, 1, 2, 3]}, lambda labels: labels),
        ({"lat": [3, 2, 1], "lon": [170, 179, -170, -160], "z": [1, 2]}, lambda own: own[..., 0]),
        ({"time": pd.date_range("2020", periods=9)}, lambda labels: labels[None]),
        ({"a": ["p", "q"], "b": range(2000)}, lambda labels: labels[:, ::3]),
    ],
)
def test_the_map_is_north_up_in_the_legends_colours(tmp_path, coords, shown):
    cube = cube_of(**coords, band=[1, 2])
    cube.values.reshape(-1, 2)[0] = np.nan
    page, labels = run(cube, tmp_path, feature_dims=["band"])
    np.testing.assert_array_equal(drawn(page), shown(labels))
    assert "no data" in page
    assert ("At z 1." in page) == ("z" in coords)
    assert ("2020-01-09" in page) == ("time" in coords)


def test_more_segments_than_colours(tmp_path):
    page, _ = run(cube_of(a=range(30), b=range(30), band=[1, 2]), tmp_path, n_clusters=300)
    assert 200 < len(np.unique(images(page)[0].reshape(-1, 4), axis=0)) <= 255
    assert len({color_of(number) for number in range(100)}) == 100


@pytest.mark.parametrize("settings", [{}, {"standardize": True, "pca": 2}])
def test_spectra_are_means_in_the_inputs_units(tmp_path, settings):
    cube = 5000 + 100 * cube_of(y=range(9), x=range(8), band=[400, 500, 900, 1000])
    page, labels = run(cube, tmp_path, **settings)
    top, bottom = (
        float(
            re.search(rf'y="{y:.1f}" dy=".35em" text-anchor="end">([\d,]+)', page)[1].replace(
                ",", ""
            )
        )
        for y in (0, HEIGHT)
    )
    for segment, path in enumerate(re.findall(r'class="line" d="([^"]+)', page)):
        x, y = np.array(re.findall(r"([\d.]+) ([\d.]+)", path), float).T
        expected = cube.values[labels == segment].mean(axis=0)
        np.testing.assert_allclose(top - y / HEIGHT * (top - bottom), expected, atol=0.1)
        np.testing.assert_allclose((x - x[0]) / np.ptp(x), [0, 1 / 6, 5 / 6, 1], atol=1e-3)
    assert segment == 2


def test_variables_in_unlike_units_have_their_own_scales(tmp_path):
    layer = cube_of(y=range(9), x=range(8))
    cube = xr.Dataset({"height": 2000 + 100 * layer, "slope": layer**2, "wet": layer / 100})
    assert "its own scale" in run(cube, tmp_path, standardize=True)[0]


def test_regimes_are_fields_with_land_left_clear(tmp_path):
    cube = cube_of(time=range(30), lat=np.arange(4.0), lon=np.arange(6.0))
    cube[:, 0, 1] = np.nan
    cube[:10, 3, 0] += 50
    page, labels = run(cube, tmp_path, feature_dims=["lat", "lon"], n_clusters=2)
    _, whole, *fields = images(page)
    assert len(fields) == 2
    for field in (whole, *fields):
        assert np.argwhere(field[..., 3] == 0).tolist() == [[3, 1]]
    red, _, blue, _ = fields[labels[0]][0, 0]
    assert red > 2 * blue


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_in_a_browser(tmp_path):
    field = cube_of(time=range(20), lat=np.arange(4.0), lon=np.arange(6.0))
    cube = xr.Dataset({SCRIPT: field, "<b>": field.mean("lat")})
    cube.lon.attrs["units"] = cube.time.attrs["units"] = SCRIPT
    run(cube, tmp_path, feature_dims=["lat", "lon"], names={0: SCRIPT})
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, problems = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.goto((tmp_path / "latest/report.html").as_uri())
        assert page.locator("script, b").count() == 0
        assert page.evaluate("[...document.images].map(own => own.naturalWidth)") == [6] * 4
        assert page.locator("#map image").bounding_box()["width"] > 500
        assert f"time ({SCRIPT})" in page.inner_text("body")
    assert not problems
    assert len([url for url in requests if not url.startswith("data:")]) == 1


@pytest.mark.parametrize(
    "coords",
    [
        {"y": [5.0], "x": range(9), "band": ["a", "b"]},
        {"y": list("pqr"), "x": range(9), "band": [7, 7, 7]},
        {"site": range(9), "time": pd.date_range("2020", periods=5, freq="h"), "band": range(12)},
        {"site": range(9), "band": range(2000)},
    ],
)
def test_odd_cubes_and_segments_without_rows(tmp_path, coords):
    cube = cube_of(**coords)
    run(cube, tmp_path, feature_dims=[dim for dim in coords if dim in ("time", "band")])
    run_job({"input": 0 * cube, "output": tmp_path, "mode": "score"})
    page = (tmp_path / "latest/report.html").read_text(encoding="utf-8")
    assert len(np.unique(drawn(page))) == 1
    assert 'class="line" d="M' in page
    assert not re.search(r"[ \"MLH>-](nan|inf)\b", page)
