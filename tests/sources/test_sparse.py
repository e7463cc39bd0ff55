"""Sparse input of every kind, and its principal components."""

import shutil

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn import decomposition

import streamcluster as sc
from streamcluster import InputError
from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.sources.opening import open_source, stamp_of
from streamcluster.sources.sparse import compressed
from streamcluster.sources.sparse.rows import SparseRows

pytestmark = pytest.mark.filterwarnings("ignore:.*zarr v3", "ignore:::anndata", "ignore:::zarr")
X = sparse.random_array((600, 40), density=0.06, format="csr", dtype="f4", random_state=0)
NAMES = [f"gene{i}" for i in range(40)]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(compressed, "CHUNK_BYTES", 4000)


def read(given, cache=False):
    rows = Rows(open_source(given), Budget(None), cache).whole().X
    assert rows.is_sorted()
    assert (rows.indptr.dtype, rows.indices.dtype) == (np.int64, np.int32)
    return rows.toarray()


def annotated(matrix=X, names=NAMES):
    return anndata.AnnData(matrix, var=pd.DataFrame(index=names), layers={"twice": 2 * matrix})


def store(path, data=None, version=2):
    with zarr.config.set(default_zarr_format=version):
        (annotated() if data is None else data).write_zarr(path)
    assert zarr.open_group(path, mode="r").metadata.zarr_format == version
    return path


def test_rows_are_cut_picked_and_joined_as_an_array():
    rows, dense = SparseRows.of(X), X.toarray()
    for which in (slice(5, 90), slice(590, 700), slice(9, 2), slice(0, 50, 7), [7, -1, 7], []):
        assert np.array_equal(rows[which].toarray(), dense[which])
    assert np.array_equal(rows[dense[:, 0] > 0].toarray(), dense[dense[:, 0] > 0])
    assert np.array_equal(rows.take([9, 2, 30], axis=1).toarray(), dense[:, [9, 2, 30]])
    assert np.array_equal(np.concatenate([rows[:9], rows[9:9], rows[9:]]).toarray(), dense)
    with pytest.raises(TypeError, match="toarray"):
        np.asarray(rows)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_every_format(kind, form):
    assert np.array_equal(read(kind(X).asformat(form), cache=form == "csr"), X.toarray())


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_repeats_are_summed_on_a_copy(kind):
    parts = np.array([100, 1, 100, 5], "i1"), np.array([2, 0, 2, 1]), np.array([0, 3, 3, 4])
    matrix = kind((parts[0].copy(), parts[1].copy(), parts[2].copy()), (3, 3))
    expected = np.array([[1, 0, 200], [0, 0, 0], [0, 5, 0]])
    assert np.array_equal(read(matrix), expected if kind is sparse.csr_array else expected.T)
    assert np.array_equal(read(matrix.tocoo()), read(matrix))
    assert all(
        map(np.array_equal, parts, (matrix.data, matrix.indices, matrix.indptr), strict=True)
    )


@pytest.mark.parametrize(
    ("form", "part", "value", "message"),
    [
        ("csr", "indices", 40, r"row \d+ has the column index 40"),
        ("csr", "indices", -1, "column index -1"),
        ("csr", "indptr", 10**6, "indptr gives row 29"),
        ("csr", "indptr", 0, "indptr gives row 29"),
        ("csr", "data", np.nan, r"NaN .* at row \d+, column \d+"),
        ("csr", "data", -np.inf, "infinity"),
        ("csc", "indices", 10**6, "not a valid sparse matrix"),
        ("coo", "row", 10**6, "not a valid sparse matrix"),
    ],
)
def test_faults_are_named(form, part, value, message):
    matrix = X.asformat(form).copy()
    getattr(matrix, part)[30] = value
    with pytest.raises(InputError, match=message):
        read(matrix)


def test_chunks_are_bounded_by_bytes():
    uneven = sparse.vstack([np.ones((100, 40), "f4"), X], "csr")
    source = open_source(uneven)
    assert np.diff(uneven.indptr[source.bounds]).max() * 8 <= 4000
    assert source.nbytes == pytest.approx(SparseRows.of(uneven).nbytes, rel=0.05)


@pytest.mark.parametrize("chunks", [(170, 40), ((0, 300, 0, 300), (15, 25))])
def test_dask_blocks(chunks):
    blocks = da.from_array(X.toarray(), chunks).map_blocks(sparse.csr_array, meta=X[:0, :0])
    assert np.array_equal(read(blocks), X.toarray())


def test_npz(tmp_path):
    sparse.save_npz(path := tmp_path / "x.npz", X.tocsc())
    assert np.array_equal(read(path), X.toarray())
    assert stamp_of(path) == open_source(path).stamp()
    with pytest.raises(InputError, match="read whole"):
        sc.PCA(2, memory_limit=1000).fit(path)
    np.savez(path, X=np.ones((3, 3)))
    with pytest.raises(InputError, match="save_npz"):
        read(path)


@pytest.mark.parametrize("version", [2, 3])
def test_anndata_stores(tmp_path, version):
    path = store(tmp_path / "a.zarr", version=version)
    for given, factor in ((path, 1), (path / "X", 1), (path / "layers/twice", 2), (annotated(), 1)):
        assert np.array_equal(read(given), factor * X.toarray())
        assert open_source(given).column_names == NAMES
    source = open_source(path)
    assert source.stamp() == stamp_of(path)
    store(path, version=version)
    with pytest.raises(InputError, match="changed"):
        source.verify()
    lost = path / "X/data" / ("0" if version == 2 else "c")
    lost.unlink() if version == 2 else shutil.rmtree(lost)
    with pytest.raises(InputError, match=r"X/data: chunk .* is missing"):
        read(path)


def test_a_dense_anndata_store_matches_columns_by_name(tmp_path):
    dense = annotated(X.toarray())
    model = sc.KMeans(3, random_state=0).fit(store(tmp_path / "a.zarr", dense))
    turned = dense[:, ::-1].copy()
    for given in (turned, store(tmp_path / "b.zarr", turned)):
        assert (np.asarray(model.predict(given)) == np.asarray(model.labels_)).all()


def test_csc_in_a_store_is_refused(tmp_path):
    with pytest.raises(InputError, match="CSC"):
        read(store(tmp_path / "a.zarr", annotated(X.tocsc())))


@pytest.mark.parametrize("given", [annotated(), X, sparse.csr_array((5, 3))])
def test_anndata_reads_what_ingest_writes(tmp_path, monkeypatch, given):
    monkeypatch.setattr("streamcluster.storage.sparse._STORED_VALUES", 256)
    sc.ingest(given, path := tmp_path / "a.zarr")
    back, expected = anndata.read_zarr(path), getattr(given, "X", given).toarray()
    assert np.array_equal(back.X.toarray(), expected)
    assert np.array_equal(read(path), expected)
    named = hasattr(given, "X")
    assert (list(back.var_names) == NAMES) == named
    assert open_source(path).column_names == (NAMES if named else None)


@pytest.mark.parametrize("standardize", [False, True])
def test_components_equal_those_of_dense_rows(standardize):
    dense = X.toarray().astype("f8")
    dense[:, 3], dense[:, 4] = 0.1, 1e7 + np.arange(600) % 3
    matrix, weights = sparse.csr_array(dense), np.arange(600) % 4
    ours, theirs = (
        sc.PCA(5, standardize=standardize).fit(own, sample_weight=weights)
        for own in (matrix, dense)
    )
    assert np.allclose(ours.components_, theirs.components_, atol=1e-6)
    assert np.allclose(ours.transform(matrix), theirs.transform(dense), atol=1e-5)


def test_components_of_wide_rows():
    wide = sparse.random_array((400, 3000), density=0.01, format="csr", random_state=1)
    wide = wide @ sparse.diags_array(np.where(np.arange(3000) % 1000, 1.0, 60.0))
    ours = sc.PCA(3).fit(wide)
    exact = decomposition.PCA(3, svd_solver="full").fit(wide.toarray())
    assert np.allclose(ours.explained_variance_, exact.explained_variance_, rtol=1e-4)
    assert np.allclose(ours.transform(wide), ours.transform(wide.toarray()))


def test_columns_are_matched_by_name():
    model, order = sc.PCA(3).fit(annotated()), np.arange(40)[::-1]
    shuffled = annotated(X[:, order], NAMES[::-1])
    assert np.allclose(model.transform(shuffled), model.transform(X))


def test_what_would_be_dense_asks_for_pca():
    for estimator in (sc.KMedians(3), sc.SpectralClustering(3), sc.KMeans(3, standardize=True)):
        with pytest.raises(InputError, match=r"is sparse.*Pass pca"):
            estimator.fit(X)
    with pytest.raises(InputError, match="not stored is 0"):
        sc.KMeans(3, gaps="fill").fit(X)
    with pytest.raises(InputError, match="sample_weight is -1"):
        sc.PCA(3).fit(X, sample_weight=-np.ones(600))


@pytest.mark.parametrize("pca", [None, 4])
def test_empty_rows_are_left_out_under_cosine(pca):
    matrix = X.copy()
    matrix.data[: matrix.indptr[9]] = 0
    empty = ~matrix.toarray().any(axis=1)
    model = sc.KMeans(3, metric="cosine", pca=pca, random_state=0).fit(matrix)
    assert model.n_left_out_ == empty.sum()
    assert np.array_equal(model.labels_ == -1, empty)
    assert np.array_equal(model.predict(matrix), model.labels_)


@pytest.mark.parametrize("shape", [(300, 2500), (2600, 2100)])
def test_components_of_like_variance_are_exact(shape):
    rows = sparse.random_array(shape, density=0.01, format="csr", random_state=2)
    weights = np.random.default_rng(0).integers(0, 3, shape[0])
    ours = sc.PCA(8).fit(rows, sample_weight=weights)
    exact = decomposition.PCA(8, svd_solver="arpack").fit(
        rows[np.repeat(np.arange(shape[0]), weights)]
    )
    np.testing.assert_allclose(
        ours.explained_variance_ratio_, exact.explained_variance_ratio_, rtol=1e-4
    )
    np.testing.assert_allclose(ours.components_ @ ours.components_.T, np.eye(8), atol=1e-9)
    assert np.abs((ours.components_ * exact.components_).sum(axis=1))[:5].min() > 0.999


def test_components_that_tie_are_all_found():
    one_hot = sparse.csr_array((np.ones(600), (np.arange(600), np.arange(600) % 6)), (600, 3000))
    found = sc.PCA(5).fit(one_hot)
    np.testing.assert_allclose(found.explained_variance_ratio_, 0.2)
