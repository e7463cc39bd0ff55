import operator
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed.system import memory_limit

from streamcluster import InputError, KMeans
from streamcluster.engine import passes
from streamcluster.engine.memory import Budget
from streamcluster.engine.rows import Rows
from streamcluster.sources.base import Chunk, Place
from streamcluster.sources.memory import Decoded


@pytest.mark.parametrize("n_chunks", [1, 2, 13, 64, 203])
def test_the_merge_tree_is_the_same_for_any_threads(n_chunks):
    source = Decoded(Chunk(np.zeros((n_chunks, 1)), None, 0), 1)
    trees = set()
    for threads in (1, 2, 5):
        with dask.config.set(num_workers=threads):
            rows = Rows(source, Budget(None))
            trees.add(rows.reduce(operator.attrgetter("start"), lambda a, b: (a, b)))
            assert rows.collect(operator.attrgetter("start")) == list(range(n_chunks))
    assert len(trees) == 1


def random_rows(n):
    return da.random.default_rng(0).random((n, 8), dtype="f4", chunks=(100_000, 8))


def test_memory_does_not_grow_with_the_rows():
    def peak(n):
        tracemalloc.start()
        KMeans(5, max_iter=2, memory_limit="8MB", random_state=0).fit(random_rows(n))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(100_000)
    assert peak(20_000_000) < peak(2_000_000) + 50e6


def test_tasks_a_pass_depend_on_neither_k_nor_iteration(monkeypatch):
    sizes, run = set(), passes.on_threads

    def counting(graph, *args):
        if any("random" in str(key) for key in graph):
            sizes.add(len(graph))
        return run(graph, *args)

    monkeypatch.setattr(passes, "on_threads", counting)
    for k in (2, 40):
        KMeans(k, max_iter=5, tol=0, memory_limit="1MB").fit(random_rows(600_000))
    assert len(sizes) == 1


def test_chunks_too_large_for_the_limit_are_refused():
    source = Decoded(Chunk(np.zeros((1, 1)), None, 0), 1)
    source.place, source.scratch_bytes = Place.SHARED, 2 << 30
    with pytest.raises(InputError, match=r"2048 MiB.*memory_limit is 100 MiB"):
        Budget("100MiB").threads(source, 2)


def test_the_default_limit_follows_dasks():
    assert 0 < Budget(None).limit <= memory_limit() // 2
