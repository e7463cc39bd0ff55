"""Every setting, on every kind of input, has its documented effect or is refused."""

import dataclasses

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr

from streamcluster import InputError, KMeans, run_job
from streamcluster.parameters import Parameters
from streamcluster.table_options import TableOptions
from tests.helpers import write_store

N = 60
RNG = np.random.default_rng(0)
BASE = pd.DataFrame(
    {
        "a": np.tile([0.0, 50.0], N // 2) + RNG.random(N).round(2),
        "b": RNG.random(N).round(2) + 3,
        "c": RNG.random(N).round(2) + 7,
    }
)


def saved(write, path):
    write(path)
    return str(path)


ARRAYS = {
    "numpy": lambda f, to: f.to_numpy(),
    "float32": lambda f, to: f.to_numpy("f4"),
    "lists": lambda f, to: f.to_numpy().tolist(),
    "masked": lambda f, to: np.ma.array(f.fillna(1).to_numpy(), mask=f.isna().to_numpy()),
    "dask": lambda f, to: da.from_array(f.to_numpy(), (25, 2)),
    "xarray": lambda f, to: xr.DataArray(f.to_numpy()),
    "npy": lambda f, to: saved(lambda path: np.save(path, f.to_numpy()), to / "x.npy"),
    "zarr path": lambda f, to: write_store(to / "x.zarr", f.to_numpy(), (25, 3)),
    "zarr": lambda f, to: zarr.open_array(write_store(to / "x.zarr", f.to_numpy(), (25, 3))),
}
TABLES = {
    "pandas": lambda f, to: f,
    "arrow": lambda f, to: pa.table(f),
    "dask frame": lambda f, to: dd.from_pandas(f, 3),
    "dataset": lambda f, to: xr.Dataset({name: ("row", f[name].to_numpy()) for name in f}),
    "parquet": lambda f, to: saved(f.to_parquet, to / "x.parquet"),
    "csv": lambda f, to: saved(lambda path: f.to_csv(path, index=False), to / "x.csv"),
}
KINDS = ARRAYS | TABLES


@dataclasses.dataclass
class Case:
    settings: dict
    shows: object  # of the fitted model; None if the run must be refused
    kinds: object = tuple(KINDS)  # that it applies to; all others refuse it
    frame: pd.DataFrame = dataclasses.field(default_factory=lambda: BASE)
    text: bytes | None = None  # the CSV file, if not that of the frame


def changed(rows, columns, value):
    frame = BASE.copy()
    frame.loc[rows, columns] = value
    return frame


def uses(*names):
    return lambda model: model.features_.names() == list(names)


def leaves_out(*rows):
    return lambda model: np.flatnonzero(np.asarray(model.labels_) < 0).tolist() == list(rows)


def has_mean(column, mean):
    def shows(model):
        centers = model.cluster_centers_
        if hasattr(model, "features_"):
            centers = model.features_.inverse_transform(centers).to_numpy(float)
        return np.average(centers[:, column], weights=model.cluster_sizes_) == pytest.approx(mean)

    return shows


GAP, PLAIN = changed([4], ["b"], np.nan), BASE.to_csv(index=False)
AS_IT_IS = {"prepare": False}
CASES = {
    "missing_values": Case(
        {"missing_values": [-999.9]}, leaves_out(3, 8), frame=changed([3, 8], list("abc"), -999.9)
    ),
    "missing_values as words": Case(
        {"missing_values": ["unknown"], "gaps": "skip"},
        leaves_out(4),
        TABLES,
        GAP.astype(str).fillna("unknown").replace("nan", "unknown"),
    ),
    "gaps": Case({"gaps": "skip"}, leaves_out(4), frame=GAP),
    "gaps filled": Case(
        {"gaps": "fill"}, has_mean(1, GAP["b"].fillna(GAP["b"].median()).mean()), frame=GAP
    ),
    "gaps refused": Case({"gaps": "error"}, None, frame=changed([4], list("abc"), np.nan)),
    "id": Case({"id": "c"}, uses("a", "b"), TABLES),
    "columns": Case({"columns": ["a", "c"]}, uses("a", "c"), TABLES),
    "exclude": Case({"exclude": ["b"]}, uses("a", "c"), TABLES),
    "prepare": Case({"prepare": True}, lambda m: np.abs(m.cluster_centers_).max() < 2, TABLES),
    "prepare off": Case(AS_IT_IS, lambda model: model.cluster_centers_.max() > 50),
    "features": Case(
        {"features": {"a": {"weight": 9}}}, lambda m: m.cluster_centers_.max() > 8, TABLES
    ),
    "standardize": Case(
        {"standardize": True},
        lambda m: m.scale_.shape == (3,) and abs(m.cluster_centers_).max() < 2,
    ),
    "pca": Case({"pca": 1}, lambda model: model.cluster_centers_.shape == (2, 1)),
    "feature_dims": Case(
        {"feature_dims": 0}, lambda model: model.cluster_centers_.shape == (2, N), [*ARRAYS]
    ),
    "variables": Case(
        {"variables": ["a", "c"]}, lambda model: model.cluster_centers_.shape == (2, 2), ["dataset"]
    ),
    "decimal": Case(
        {"decimal": ","},
        has_mean(1, 1.3),
        TABLES,
        BASE.round().astype(int).assign(b=["1,100", "1,200", "1,600"] * 20),
    ),
    "date_order": Case(
        {"date_order": "mdy", "columns": ["b"], **AS_IT_IS},
        lambda model: sorted(model.cluster_centers_[:, 0]) == [1, 32],
        TABLES,
        BASE.assign(b=["01/02/1970", "02/02/1970"] * 30),
    ),
    "delimiter": Case(
        {"delimiter": ":"}, uses(*"abc"), ["csv"], text=PLAIN.replace(",", ":").encode()
    ),
    "encoding": Case(
        {"encoding": "cp1252"}, uses(*"ébc"), ["csv"], text=("é" + PLAIN[1:]).encode("cp1252")
    ),
    "rename": Case({"rename": {"d": "b"}}, uses(*"abc"), TABLES),
    "run_date": Case(
        {"run_date": "1970-03-01", "features": {"b": {"type": "days_ago"}}},
        lambda model: model.features_.columns[1].fill == (28 + 59) / 2,
        TABLES,
        BASE.assign(b=["1970-01-01", "1970-02-01"] * 30),
    ),
    # Their own inputs are in tests/warehouses.
    "query": Case({"query": "SELECT 1"}, None, []),
    "sheet": Case({"sheet": "Customers"}, None, []),
    "table_version": Case({"table_version": 0}, None, []),
    "header_row": Case({"header_row": 2}, uses(*"abc"), ["csv"], text=f"x,y,z\n{PLAIN}".encode()),
    "closing_rows": Case(
        {"closing_rows": "keep"},
        lambda model: model.cluster_sizes_.sum() == N + 1,
        ["csv"],
        text=f"{PLAIN},{BASE['b'].sum()},{BASE['c'].sum()}\n".encode(),
    ),
}


def fitted(interface, given, settings, folder):
    if interface == "table":
        return KMeans(2, random_state=0, table=settings).fit(given)
    if interface == "parameters":
        return KMeans(2, random_state=0, **settings).fit(given)
    from streamcluster import load_model

    run = run_job({"input": given, "output": folder / "out", "n_clusters": 2, **settings})["path"]
    model = load_model(run)
    model.labels_ = model.predict(given)
    return model


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_reading_setting(name, kind, tmp_path):
    case = CASES[name]
    applies = kind in case.kinds
    given = KINDS[kind](case.frame if applies else BASE, tmp_path)
    if applies and case.text:
        (tmp_path / "x.csv").write_bytes(case.text)
    interfaces = ["table"] * (set(case.settings) <= set(TableOptions.model_fields))
    interfaces += ["job"] * isinstance(given, str)
    if set(case.settings) <= set(vars(Parameters())):
        interfaces.append("parameters")
    for interface in interfaces:
        if applies and case.shows:
            assert case.shows(fitted(interface, given, case.settings, tmp_path))
        else:
            with pytest.raises(
                InputError, match=r"gap|NaN" if applies else f"{name.split()[0]}|for tables"
            ):
                fitted(interface, given, case.settings, tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_the_other_shared_settings(kind, tmp_path, capsys):
    given = KINDS[kind](BASE, tmp_path)

    def fit(weights=None, **settings):
        return KMeans(2, table=AS_IT_IS, **settings).fit(given, sample_weight=weights)

    assert fit(random_state=7).seed_ == 7
    assert fit(np.full(N, 3)).inertia_ == pytest.approx(3 * fit().inertia_)
    assert np.linalg.norm(fit(metric="cosine").cluster_centers_, axis=1) == pytest.approx([1, 1])
    assert [fit(checkpoint=tmp_path / "c").resumed_ for _ in range(2)] == [False, True]
    assert not capsys.readouterr().out
    fit(verbose=True)
    assert "iteration" in capsys.readouterr().out
    with pytest.raises(InputError, match="memory_limit"):
        fit(memory_limit="plenty")
    if kind.startswith("zarr"):
        (tmp_path / "x.zarr/c/1/0").unlink()
        with pytest.raises(InputError, match="missing_chunks"):
            fit()
        assert fit(missing_chunks="fill").cluster_sizes_.tolist() == [N - 17, 17]


def test_no_setting_goes_untested():
    others = {"random_state", "checkpoint", "verbose", "memory_limit", "missing_chunks", "table"}
    assert {*TableOptions.model_fields, *vars(Parameters())} - others <= set(CASES)
