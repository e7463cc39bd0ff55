"""Mutated configs, models and checkpoints are used or refused: none ends in a traceback.

FUZZ_ROUNDS multiplies the number of tries, and FUZZ_SEED gives others.
"""

import copy
import json
import os
import random

import numpy as np
import pandas as pd
import pytest
import yaml

from streamcluster import InputError, KMeans, SpectralClustering, load_model, run_job
from streamcluster.jobs.config import JobConfig, load_config
from tests.helpers import ROOT
from tests.storage.test_formats import EXPECTED, FIXTURES, TABLE, X

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", 1)), int(os.environ.get("FUZZ_SEED", 0))
VALUES = [None, True, -1, 0, 3, 10**30, 0.5, float("nan"), float("inf"), "", "x", "auto", "1e999"]
VALUES += [[], [1], ["a", 2], [[0, 1], [2]], {}, {"a": 1}, {1: None}, {"$array": "header"}]
PIECES = [
    "${",
    "}",
    "$$",
    ":-",
    ":",
    "run_date",
    "-9999",
    "+1",
    "%",
    "%Y",
    "DATA",
    "\\0",
    "\\ud800",
]
PIECES += ['"', "'", "\n", " ", "\t", "[", "]", "{", "&a ", "*a", "<<: ", "!!set ", "!!int ", "? "]
PIECES += ["2027-02-30", "!!binary ", "!!timestamp ", "---\n", "\0", "é", "~", "0x", "1:2"]


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutate(rng, tree):
    holder, key = rng.choice(list(places(tree)))
    if (draw := rng.random()) < 0.2:
        del holder[key]
    elif draw < 0.35:
        other, at = rng.choice(list(places(tree)))
        holder[key] = copy.deepcopy(other[at])
    else:
        holder[key] = copy.deepcopy(rng.choice(VALUES))


def mutate_archive(rng, source, target, arrays=True):
    with np.load(source) as file:
        members = dict(file)
    header = json.loads(members.pop("header").item())
    if arrays and members and rng.random() < 0.3:
        array = members[name := rng.choice(sorted(members))]
        changed = [array[:-1], array[..., :-1], array[None], array.astype(str), array * np.nan]
        members[name] = rng.choice(changed)
    else:
        mutate(rng, header)
    np.savez(target, header=np.array(json.dumps(header).encode()), **members)


def test_configs(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "/data")
    rng, path, loaded = random.Random(SEED), tmp_path / "job.yaml", 0
    texts = [file.read_text() for file in sorted((ROOT / "configs").glob("*.yaml"))]
    parameters = ["n_clusters", "init", "tol", "metric", "missing_values", "memory_limit"]
    for _ in range(300 * ROUNDS):
        text = rng.choice(texts)
        if (draw := rng.random()) < 0.4:
            tree = yaml.safe_load(text) | {
                rng.choice(list(JobConfig.model_fields)): rng.choice(VALUES)
            }
            if draw < 0.1:
                tree["parameters"] = {rng.choice(parameters): rng.choice(VALUES)}
            mutate(rng, tree := copy.deepcopy(tree))
            text = yaml.safe_dump(tree, sort_keys=False)
        elif draw < 0.6:
            text += f'id: "${{{"".join(rng.choices(PIECES[:13], k=rng.randint(0, 4)))}}}"'
        else:
            for _ in range(rng.randint(1, 3)):
                at = rng.randrange(len(text))
                text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 0, 1, 9]) :]
        path.write_text(text)
        try:
            load_config(path, rng.choice(["2027-01-31", "0001-01-01", "9999-12-31"]))
        except InputError:
            continue
        loaded += 1
    assert loaded > 10


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gates: {max_drift: 1, max_drift: 9}", "gives max_drift twice"),
        ("id: ${DATA", "placeholder 'DATA'"),
        ("id: ${A:-${B}}", "none inside another"),
        ("id: ${run_date-99999}", "placeholder 'run_date-99999'"),
        ("id: 2027-02-30", "YAML cannot read"),
        ("columns: &a [*a]", "nests too deeply"),
    ],
)
def test_configs_that_cannot_mean_what_they_say(tmp_path, line, message):
    (tmp_path / "job.yaml").write_text(f"input: a\noutput: b\nn_clusters: 2\n{line}")
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "job.yaml")


@pytest.mark.parametrize("name", [*EXPECTED, "table"])
def test_a_model_that_loads_can_be_used(tmp_path, name):
    rng, source, given, refused = random.Random(SEED), FIXTURES / f"{name}.npz", X, 0
    if name == "table":
        days = pd.date_range("2020-01-01", periods=len(X))
        given = TABLE.assign(day=days.astype(str), vector=list(X))
        job = {"input": given, "output": tmp_path, "id": "id", "n_clusters": 4, "names": {0: "a"}}
        source = f"{run_job(job | {'columns': list(given.columns.drop('id'))})['path']}/model.npz"
    elif SEED % 2:  # as this version saves it
        load_model(source).fit(X).save(source := tmp_path / "fresh.npz")
    for _ in range((100 if name == "table" else 25) * ROUNDS):
        mutate_archive(rng, source, tmp_path / "m.npz")
        try:
            model = load_model(tmp_path / "m.npz")
            found = (getattr(model, "predict", None) or model.transform)(given)
        except InputError:
            refused += 1
        else:
            assert len(found) == len(X)
    assert refused


def test_a_changed_checkpoint_is_not_continued(tmp_path):
    rng, model = random.Random(SEED), KMeans(4, init=X[:4], tol=0, checkpoint=tmp_path)
    expected = model.fit(X).cluster_centers_
    saved = {path: path.read_bytes() for path in sorted(tmp_path.iterdir())}
    for _ in range(30 * ROUNDS):
        for path in tmp_path.iterdir():
            path.unlink()
        for path, content in saved.items():
            path.write_bytes(content)
        path = rng.choice(list(saved))
        if rng.random() < 0.7:
            mutate_archive(rng, path, path, arrays=False)
        else:
            at = rng.randrange(len(saved[path]))
            path.write_bytes(saved[path][:at] + rng.choice([b"", b"\xff" + saved[path][at + 1 :]]))
        np.testing.assert_array_equal(model.fit(X).cluster_centers_, expected)


@pytest.mark.parametrize(
    "header",
    [3, "[1]", *(f'{{"format": {n}, "kind": "model", "content": {{}}}}' for n in (1, '"1"'))],
)
def test_foreign_models(tmp_path, header):
    np.savez(tmp_path / "m.npz", header=np.array(header))
    with pytest.raises(InputError, match="is damaged"):
        load_model(tmp_path / "m.npz")


def test_a_large_file_is_refused_unread(tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", "f4", (200_000, 32))
    monkeypatch.delattr("streamcluster.storage.location.Location.read")
    with pytest.raises(InputError, match="is not a streamcluster model"):
        load_model(tmp_path / "rows.npy")


def test_an_earlier_versions_subclass_loads_as_its_base(tmp_path):
    with np.load(FIXTURES / "kmeans.npz") as file:
        members = dict(file)
    members["header"] = np.array(members["header"].item().replace(b'"KMeans"', b'"Mine"'))
    np.savez(tmp_path / "m.npz", **members)
    assert load_model(tmp_path / "m.npz").predict(X).tolist() == EXPECTED["kmeans"]


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
def test_a_model_of_a_handful_of_rows_is_not_taken_for_damaged(tmp_path, affinity):
    model = SpectralClustering(2, affinity=affinity, random_state=0).fit(X[:4])
    model.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(load_model(tmp_path / "m.npz").predict(X), model.predict(X))
