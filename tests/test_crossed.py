"""Every algorithm, on every kind of input, with every preparation: it works or is refused by name.

Estimators on threads meet every combination. Workers and jobs cost more, so they meet every pair
of the three; with STREAMCLUSTER_CROSS=all in the environment, they meet every combination too.
"""

import os
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from deltalake import write_deltalake
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import streamcluster
from streamcluster import InputError, choose_k, load_model, run_job
from streamcluster.parameter_checks import algorithms_taking, checked_value
from streamcluster.parameters import ALGORITHMS
from tests.helpers import write_store

SHAPE, COLUMNS = (12, 20), list("abcd")
N = SHAPE[0] * SHAPE[1]
# Far apart by distance and by angle, and with columns of unlike scales.
PLACES = np.array([[30, 2, 2, 9], [2, 30, 2, 1], [2, 2, 30, 1]]) * [1, 2, 3, 1]
WEIGHTS = 1.0 + np.arange(N) % 3
ZEROS = [5, 130]  # rows


def night(number, zeros=False):
    """Rows and their groups. The largest group of one night is the smallest of the next."""
    rng = np.random.default_rng(number)
    groups = rng.permutation(np.repeat(range(3), [110, 80, 50][:: (-1) ** number]))
    X = PLACES[groups] + rng.uniform(-1, 1, (N, 4)) * [1, 2, 3, 0.5]
    if zeros:
        X[ZEROS], groups[ZEROS] = 0, -1
    return X, groups


# Each of these stores the rows in a new folder, in several chunks, and gives the input.


def array(X, folder):
    return write_store(folder / "x.zarr", X, (100, 4))


def sparse_rows(X, folder):
    sparse.save_npz(folder / "x.npz", sparse.csr_array(X))
    return str(folder / "x.npz")


def cube(X, folder):
    bands = ("band", "y", "x"), X.T.reshape(4, *SHAPE)
    scene = xr.Dataset(
        {"light": bands}, {"band": range(4), "w": (("y", "x"), WEIGHTS.reshape(SHAPE))}
    )
    scene.chunk(y=5).to_zarr(folder / "x.zarr", consolidated=False)
    return str(folder / "x.zarr")


def frame_of(X):
    return pd.DataFrame(X, columns=COLUMNS).assign(id=range(N), w=WEIGHTS)


def table(X, folder):
    frame_of(X).to_parquet(folder / "x.parquet", row_group_size=100)
    return str(folder / "x.parquet")


def delta(X, folder):
    write_deltalake(folder / "x", frame_of(X))
    return str(folder / "x")


def query(X, folder):
    with duckdb.connect(folder / "x.duckdb") as database:
        database.from_df(frame_of(X)).create("rows")
    return f"duckdb:///{folder}/x.duckdb"


AS_NUMBERS = {"id": "id", "columns": COLUMNS, "prepare": False}
INPUTS = {  # with their table settings
    "array": (array, {}),
    "sparse": (sparse_rows, {}),
    "cube": (cube, {}),
    "table": (table, AS_NUMBERS),
    "delta": (delta, AS_NUMBERS),
    "query": (query, AS_NUMBERS | {"query": "select * from rows order by id"}),
}
PREPARATIONS = {
    "none": {},
    "standardize": {"standardize": True},
    "pca": {"pca": 2},
    "cosine": {"metric": "cosine", "gaps": "skip"},  # of rows among which some are zeros
    "weights": {},
    "all": {"standardize": True, "pca": 3, "metric": "cosine"},  # and weights
}


def has_cosine(algorithm):
    kind = ALGORITHMS[algorithm][1]
    try:
        return "metric" in vars(kind()) and bool(checked_value(kind, "metric", "cosine"))
    except InputError:
        return False


class Case(NamedTuple):
    algorithm: str
    input: str
    preparation: str

    @property
    def weights(self):
        return WEIGHTS if self.preparation in ("weights", "all") else None

    @property
    def parameters(self):
        kind, own = ALGORITHMS[self.algorithm][1], dict(PREPARATIONS[self.preparation])
        if self.preparation == "all" and not has_cosine(self.algorithm):
            del own["metric"]
        if self.input == "sparse":  # whose empty rows are left out unasked
            own.pop("gaps", None)
        return own | ({kind.k_name: 3} if kind.k_name in vars(kind()) else {"min_cluster_size": 30})

    def night(self, number):
        return night(number, zeros=self.preparation == "cosine")

    def estimator(self, **changes):
        kind = getattr(streamcluster, ALGORITHMS[self.algorithm][0])
        given = {"random_state": 0, "table": INPUTS[self.input][1] or None}
        return kind(**given | self.parameters | changes)

    def refusal(self, in_job=False):
        """What the error must name, if there is to be one."""
        if self.preparation == "cosine" and not has_cosine(self.algorithm):
            return "metric"
        if in_job and self.weights is not None and self.input in ("array", "sparse"):
            return "weight does not apply|no variable 'w'"
        stays_sparse = self.input == "sparse" and "pca" not in self.parameters
        can = ALGORITHMS[self.algorithm][1]().takes_sparse and self.preparation != "standardize"
        if stays_sparse and not can:
            return "is sparse.*pca"
        return None


CASES = [Case(*names) for names in product(ALGORITHMS, INPUTS, PREPARATIONS)]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids="-".join)


def pairs(shift):
    """A Latin square, in which any two of algorithm, input and preparation meet."""
    if os.environ.get("STREAMCLUSTER_CROSS") == "all":
        return CASES
    return [
        Case(algorithm, kind, [*PREPARATIONS][(i + j + shift) % len(PREPARATIONS)])
        for (i, algorithm), (j, kind) in product(enumerate(ALGORITHMS), enumerate(INPUTS))
    ]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A case's input of some night. Cases share it."""

    @cache
    def write(kind, number, zeros):
        return INPUTS[kind][0](night(number, zeros)[0], tmp_path_factory.mktemp(kind))

    return lambda case, number=0: write(case.input, number, case.preparation == "cosine")


@cache
def on_plain_array(algorithm, preparation):
    case = Case(algorithm, "array", preparation)
    return case.estimator().fit(case.night(0)[0], sample_weight=case.weights)


def flat(labels):
    return np.asarray(labels).ravel()


def check_estimator(case, stored, tmp_path):
    given = stored(case)
    if refusal := case.refusal():
        with pytest.raises((InputError, TypeError), match=refusal):
            case.estimator().fit(given, sample_weight=case.weights)
        return
    model = case.estimator().fit(given, sample_weight=case.weights)
    plain = on_plain_array(case.algorithm, case.preparation)
    np.testing.assert_array_equal(flat(model.labels_), plain.labels_)
    assert model.n_left_out_ == plain.n_left_out_
    model.save(tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz").set_params(table=model.table)
    later, X = stored(case, 1), case.night(1)[0]
    np.testing.assert_array_equal(flat(loaded.predict(later)), plain.predict(X))
    # Groups this clear survive a wrong preparation, but their cost does not.
    assert loaded.score(later) == pytest.approx(plain.score(X), rel=0.02)


@pytest.mark.parametrize("preparation", PREPARATIONS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_plain_array_is_prepared_as_by_hand(algorithm, preparation):
    case = Case(algorithm, "array", preparation)
    if case.refusal():
        return
    model, (X, groups) = on_plain_array(algorithm, preparation), case.night(0)
    assert adjusted_rand_score(groups, model.labels_) == 1
    np.testing.assert_array_equal(model.labels_ < 0, groups < 0)
    if preparation in ("standardize", "pca"):
        prepared = scale(X) if preparation == "standardize" else PCA(2).fit_transform(X)
        by_hand = case.estimator(standardize=False, pca=None).fit(prepared)
        assert model.score(X) == pytest.approx(by_hand.score(prepared), rel=0.02)


@each(CASES)
def test_an_estimator(case, stored, tmp_path):
    check_estimator(case, stored, tmp_path)


@each(pairs(0))
def test_an_estimator_on_workers(case, stored, tmp_path, on_cluster):
    if not case.refusal():
        on_plain_array(case.algorithm, case.preparation)  # on threads
    with on_cluster():
        check_estimator(case, stored, tmp_path)


def segments_of(summary):
    run = Path(summary["path"])
    if (run / "assignments").exists():
        return pd.read_parquet(run / "assignments").sort_values("id").segment.to_numpy()
    path = run / "map.zarr/label" if (run / "map.zarr").exists() else run / "labels.zarr"
    return flat(zarr.open_array(path)[:])


@each(pairs(3))
def test_a_job_its_second_night_and_scoring(case, stored, tmp_path, cluster):
    parameters = case.parameters
    reading = {"output": tmp_path, **INPUTS[case.input][1]}
    job = reading | {"algorithm": case.algorithm, "parameters": parameters}
    job |= {} if case.weights is None else {"weight": "w"}
    if refusal := case.refusal(in_job=True):
        with pytest.raises(InputError, match=refusal):
            run_job(job | {"input": stored(case)})
        assert not (tmp_path / "latest").exists()
        return
    first = segments_of(run_job(job | {"input": stored(case)}))
    np.testing.assert_array_equal(first, on_plain_array(case.algorithm, case.preparation).labels_)
    numbers = dict(zip(case.night(0)[1], first, strict=True))
    on_workers = {"scheduler": cluster.scheduler_address}
    for number, settings in enumerate([job | on_workers, reading | {"mode": "score"}], 1):
        summary = run_job(settings | {"input": stored(case, number)})
        groups = case.night(number)[1]
        expected = np.array([numbers[group] for group in groups])
        np.testing.assert_array_equal(segments_of(summary), expected)
        assert sum(summary["left_out"].values()) == (groups < 0).sum()


@pytest.mark.parametrize("kind", INPUTS)
def test_k_is_chosen_by_angle(kind, tmp_path):
    groups = night(0)[1]
    X = np.random.default_rng(0).normal(np.eye(4)[groups], 0.05)
    X *= np.geomspace(0.01, 100, N)[:, None]  # by distance, these lengths would decide
    write, settings = INPUTS[kind]
    given = write(X, tmp_path)
    choice = choose_k(given, range(2, 6), 0, metric="cosine", table=settings or None)
    model = choice.model
    assert adjusted_rand_score(groups, flat(model.labels_)) == 1
    assert model.inertia_ == pytest.approx(cdist(X, model.cluster_centers_, "cosine").min(1).sum())
    assert model.score(given) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("algorithm", algorithms_taking("n_init"))
def test_restarts_are_for_a_search(algorithm, stored, tmp_path):
    """A start that is given leaves none, but a job's own start from last night is no obstacle."""
    case = Case(algorithm, "table", "none")
    for name in {"init", "means_init"} & set(case.estimator().get_params()):
        with pytest.raises(InputError, match=f"n_init=2.*{name}"):
            case.estimator(n_init=2, **{name: PLACES}).fit(stored(case))
    job = {"output": tmp_path, "algorithm": algorithm, **AS_NUMBERS}
    for number in range(2):
        run_job(
            job | {"input": stored(case, number), "parameters": case.parameters | {"n_init": 2}}
        )
    assert load_model(tmp_path).n_init == 2


def test_a_job_refuses_what_only_partial_fit_applies(tmp_path):
    job = {"input": night(0)[0], "output": tmp_path, "algorithm": "minibatch", "n_clusters": 3}
    with pytest.raises(InputError, match="half_life"):
        run_job(job | {"parameters": {"half_life": 100}})
