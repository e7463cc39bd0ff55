"""Inside other people's programs: forks, threads and pickles."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamcluster import InputError, KMeans, run_job
from tests.customers import customers
from tests.helpers import ROOT, four_blobs, run_python, write_store

FORKED = """
import multiprocessing, dask, dask.array as da, dask.dataframe as dd, numpy as np, zarr
from streamcluster import KMeans
X = np.random.default_rng(0).random((300_000, 16), "f4")
zarr.create_array({path!r}, data=X, chunks=(20_000, 16))
few = da.from_array(X[:900], (300, 16))
frame = dd.from_array(X[:900, :2], 300, columns=["a", "b"])
def fit():
    models = [KMeans(20, random_state=0).fit(x) for x in ({path!r}, few[few[:, 0] > 0.5], frame)]
    models.append(KMeans(3, random_state=0).fit(X[:900], sample_weight=few[:, 0]))
    results = [models[0].predict({path!r}), *(model.labels_ for model in models)]
    return [np.asarray(labels).sum() for labels in results]
dask.compute(few, KMeans(2).fit(few).labels_)  # starts Dask's shared pool
here = fit()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(fit).get(60) == here)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_fits_after_its_parent(tmp_path):
    assert run_python(FORKED.format(path=str(tmp_path / "x.zarr"))) == "True\n"


SHARED = """
import multiprocessing, numpy as np
from streamcluster.storage.scratch import Scratch
scratch = Scratch()
places = [scratch.append(np.full(100_000, i, "u1")) for i in range(9)]
def intact(i):
    return bool((scratch.read(places[i]) == i).all())
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(all(pool.map(intact, list(range(9)) * 2000)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_children_read_one_temporary_file():
    assert run_python(SHARED) == "True\n"


LATE = """
import threading, numpy as np
from streamcluster import KMeans
X = np.random.default_rng(0).random((100_000, 8))
first = KMeans(9, random_state=0).fit(X).inertia_
def fit():
    threading.main_thread().join()
    print(KMeans(9, random_state=0).fit(X).inertia_ == first)
threading.Thread(target=fit).start()
"""


def test_a_thread_fits_after_the_main_one_has_ended():
    assert run_python(LATE) == "True\n"


def test_lazy_labels_of_a_text_file_can_be_pickled(tmp_path):
    customers(500)[0].to_csv(tmp_path / "t.csv", index=False)
    model = KMeans(3).fit(tmp_path / "t.csv")
    copy = pickle.loads(pickle.dumps(model.predict(tmp_path / "t.csv")))
    np.testing.assert_array_equal(copy, model.labels_)


def test_overlapping_jobs_all_refuse_too_few_distinct_rows(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(2).repeat(50, axis=0))
    job = {"input": tmp_path / "x.npy", "n_clusters": 3}
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(run_job, job | {"output": tmp_path / str(i)}) for i in range(12)]
    for run in runs:
        with pytest.raises(InputError, match="2 distinct rows"):
            run.result()


HOST = """
import csv, gc, logging, os, signal, sys, warnings
# What these do to the process when they are imported is their own affair.
import dask.array, dask.dataframe, distributed, fsspec, matplotlib, numba, numpy as np
import pandas, pyarrow, scipy.cluster, scipy.sparse.linalg, sklearn.cluster, threadpoolctl, zarr

os.environ.pop("__DASK_PARENT_PID", None)  # inherited from a cluster of other tests

def state():
    ours = logging.getLogger("streamcluster")
    return {{f"{{name}}: {{value}}" for name, value in dict(
        **os.environ,
        warnings=warnings.filters,
        logging=[(log.level, log.handlers) for log in (logging.root, ours)],
        signals=[signal.getsignal(number) for number in signal.valid_signals()],
        python=(gc.isenabled(), gc.get_freeze_count(), csv.field_size_limit(), sys.path),
        numpy=(np.geterr(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]),
        blas=sorted((p["filepath"], p["num_threads"]) for p in threadpoolctl.threadpool_info()),
        arrow=(pyarrow.cpu_count(), pyarrow.io_thread_count()),
        dask={{**dask.config.config, "distributed": None}},  # a scheduler edits its own part
        zarr=zarr.config.config,
        fsspec=(fsspec.config.conf, fsspec.get_filesystem_class("http")),
        matplotlib=(dict.copy(matplotlib.rcParams), "matplotlib.pyplot" in sys.modules),
    ).items()}}

before = state()
type(zarr.config).set = None  # not even for a moment
from streamcluster import KMeans, run_job
for X in ({folder!r} + "/x.zarr", {url!r} + "/x.zarr", {folder!r} + "/t.csv"):
    KMeans(3).fit(X).labels_.compute()
run_job(dict(input={folder!r} + "/t.csv", output={folder!r} + "/out", n_clusters=3, workers=1))
print(sorted(line.partition(":")[0] for line in state() ^ before))
"""


def test_the_host_program_is_left_as_it_was(tmp_path, web):
    write_store(tmp_path / "x.zarr", four_blobs()[0], (500, 2))
    customers(500)[0].to_csv(tmp_path / "t.csv", index=False)
    code = HOST.format(folder=str(tmp_path), url=f"http://{web}")
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == "[]\n", done.stderr
    assert "Unclosed" not in done.stderr
