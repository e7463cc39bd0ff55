"""Each parameter has the effect that its help promises."""

import numpy as np
import pytest

import streamcluster as sc
from streamcluster.cli.help import CLUSTER_HELP, TABLE_HELP
from streamcluster.jobs.config import ClusterOptions
from streamcluster.table_options import TableOptions
from tests.helpers import blobs, cost_of

X = blobs(4000, 2, 40, spread=30)


def test_every_setting_has_its_help():
    assert {*TABLE_HELP, "features", "run_date"} == set(TableOptions.model_fields)
    assert set(CLUSTER_HELP) == set(ClusterOptions.model_fields)


def test_local_search():
    plain, searched = (
        sc.KMeans(40, init="random", local_search=on, random_state=0).fit(X) for on in (False, True)
    )
    assert searched.inertia_ < 0.8 * plain.inertia_


def test_batch_size():
    assert sc.MiniBatchKMeans(4, batch_size=100).partial_fit(X).n_steps_ == 40


def test_oversampling_and_rounds():
    few, many = (sc.kmeans_parallel(X, 40, *draws, random_state=0) for draws in ((1, 1), (4, 5)))
    assert cost_of(X, many) < 0.8 * cost_of(X, few)


def test_fewer_neighbors_tie_a_graph_more_loosely():
    line = np.linspace(0, 1, 2000)[:, None]
    loose, tight = (sc.SpectralEmbedding(n_neighbors=n, random_state=0).fit(line) for n in (2, 20))
    assert loose.eigenvalues_[1] < tight.eigenvalues_[1]


@pytest.mark.parametrize(("limit", "leaves"), [(4000, 4000), (3999, 70)])
def test_the_leaves_of_a_hierarchy(limit, leaves):
    model = sc.AgglomerativeClustering(exact_limit=limit, n_micro_clusters=70).fit(X)
    assert len(model.linkage_matrix_) == leaves - 1
