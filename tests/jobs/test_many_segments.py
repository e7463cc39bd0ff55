"""What a job does after the fit needs nothing of the size of segments by segments."""

import csv
import io
import tracemalloc
from datetime import date

import numpy as np

from streamcluster.jobs import identity, profiles
from streamcluster.jobs.gates import Gates
from streamcluster.jobs.labelling import Totals
from streamcluster.jobs.segmentation import fences_of
from streamcluster.jobs.strata import Sample
from streamcluster.report.wording import what_sets_apart


def sample_of(labels, X):
    return Sample(np.zeros(len(X)), labels, np.abs(X[:, 0]), X, None)


def test_thousands_of_segments_keep_their_numbers_in_little_memory():
    rng, k = np.random.default_rng(0), 6000
    earlier, order = 100 * rng.random((k, 8)), rng.permutation(k)
    labels, today = np.arange(k).repeat(3), earlier[order]
    today[0] += 1e4
    X = today[labels] + 0.01 * rng.standard_normal((3 * k, 8))
    past = identity.Past(np.arange(k) + 7, earlier, X, order[labels])
    identity.match(past, labels, np.ones(3 * k), k, 10_000)  # loads the kernels
    tracemalloc.start()
    ids, drifts = identity.match(past, labels, np.ones(3 * k), k, 10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ids.tolist() == [10_000, *(order[1:] + 7)]
    assert len(drifts) == k - 1
    assert peak < 2 * k * k


def test_many_missing_centres_are_made_up_from_the_farthest():
    fresh = np.arange(400.0)[:, None]
    past = identity.Past(np.arange(100), fresh[:100], fresh[:100], np.arange(100))
    centers = identity.carried_centers(past, sample_of(past.labels, past.X), np.ones(100), fresh)
    assert sorted(centers[:, 0]) == fresh[:, 0].tolist()


def test_the_profile_of_many_segments_has_the_most_telling_columns_and_true_medians():
    rng, k = np.random.default_rng(0), 20_000
    labels = rng.permutation(np.arange(k).repeat(rng.integers(2, 5, k)))
    X = rng.random((len(labels), 60))
    X[labels == 5, 59] += 50
    sums, sample = np.zeros((k, 60)), sample_of(labels, X)
    np.add.at(sums, labels, X)
    totals = Totals(np.bincount(labels), 0, sums, *[None] * (len(Totals._fields) - 3))
    traits = profiles.traits_of(totals, sample, None)
    assert len(traits) == 50
    assert what_sets_apart(traits, k, date.today())[5].startswith("high x59")
    segments = [dict.fromkeys(("segment", "name", "size", "share", "sets_apart"), 0)] * k
    table = list(csv.DictReader(io.StringIO(profiles.profile_csv(segments, traits[-1:]).decode())))
    fences = fences_of(sample, k)
    for j in (0, 5, 77, k - 1):
        assert np.isclose(float(table[j]["x59_median"]), np.median(X[labels == j, 59]))
        low, high = np.quantile(X[labels == j, 0], [0.25, 0.75])
        assert np.isclose(fences[j], high + 3 * (high - low))


def test_a_gate_names_a_few_segments_and_counts_the_rest():
    run = {"segments": [{"segment": i, "share": 1e-3} for i in range(1000)]}
    failures = list(Gates(min_segment_share=0.1).failures(run, None))
    assert failures[40:] == ["likewise 960 more"]
