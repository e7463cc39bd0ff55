"""The pipelines for embeddings and text."""

import runpy

import numpy as np
import pandas as pd

from tests.helpers import ROOT
from tests.jobs.test_examples import pipeline


def test_near_duplicates(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 64)) + np.repeat(2 * rng.normal(size=(4, 64)), 250, axis=0)
    X = np.concatenate([X, X[::10] + rng.normal(scale=0.01, size=(100, 64))]).astype("f4")
    frame = pd.DataFrame({"id": np.arange(1100), "emb": list(X)})
    frame.to_parquet(path := tmp_path / "in.parquet")
    said = pipeline("deduplicate", path, "ID", "Emb", "4", "0.99", tmp_path / "out")
    assert said == "100 of 1,100 rows are near-duplicates.\n"
    pairs = pd.read_parquet(tmp_path / "out/duplicates.parquet")[["id", "duplicate_of"]]
    assert sorted(map(sorted, pairs.values.tolist())) == [[10 * i, 1000 + i] for i in range(100)]

    duplicates = runpy.run_path(str(ROOT / "pipelines/deduplicate.py"))["duplicates"]
    found = duplicates(pd.concat([frame] * 2).assign(id=np.arange(2200)), "id", "emb", 0.99)
    assert found.id.tolist() == [*range(1100), *range(1100, 2100, 10)]  # across tiles


def test_topics(tmp_path):
    rng = np.random.default_rng(0)
    themes = [["goal", "match", "team"], ["orbit", "moon", "rocket"], ["flour", "oven", "yeast"]]
    texts = [" ".join(rng.choice(themes[i % 3], 6)) for i in range(300)]
    pd.DataFrame({"text": [*texts, None, "the"]}).to_parquet(path := tmp_path / "in.parquet")
    lines = pipeline("topics", path, "text", "3", tmp_path / "out.parquet").splitlines()
    topics = pd.read_parquet(tmp_path / "out.parquet").topic.tolist()
    assert topics == [*topics[:3] * 100, -1, -1]
    for topic, theme in zip(topics[:3], themes, strict=True):
        assert set(lines[topic].split(": ")[1].split(", ")) == set(theme)
