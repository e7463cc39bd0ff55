"""A text file of many chunks, whose columns change their nature on the way."""

import numpy as np
import pandas as pd
import pytest

from streamcluster import run_job
from tests.customers import assignments

N = 6000


@pytest.mark.parametrize("late_id", ["99999", "007", "x1"])
def test_packed_chunks_give_what_parquet_gives(tmp_path, monkeypatch, late_id):
    monkeypatch.setattr("streamcluster.sources.tables.parsing.BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr("streamcluster.sources.tables.base.TABLE_BYTES", 150_000)
    rng, rows = np.random.default_rng(0), np.arange(N)
    group, is_late = rng.choice(3, N, p=[0.5, 0.3, 0.2]), rows >= N // 2
    frame = pd.DataFrame(
        {
            "id": np.where(rows == N - 5, late_id, rows.astype(str)),
            "spend": 10 * group + is_late * rng.normal(size=N).round(3),
            "tier": np.array(["gold", "basic", None])[group],
            "note": np.where(is_late, np.char.add("n", rows.astype(str)), "same"),
            "sales": np.where(rows % 50, group + ~is_late * rng.random(N).round(3), np.nan),
        }
    )
    (tmp_path / "text").mkdir()
    for number, part in enumerate((frame[:4000], frame[4000:])):
        part.to_csv(tmp_path / f"text/{number}.csv", index=False)
    frame = frame.astype({"id": int}) if late_id == "99999" else frame
    frame.to_parquet(tmp_path / "typed")
    job = {"id": "id", "n_clusters": 3, "carry": ["note", "tier"], "describe": ["sales"]}
    outputs = {name: tmp_path / f"from {name}" for name in ("text", "typed")}
    for name, output in outputs.items():
        run_job(job | {"input": tmp_path / name, "output": output})
    pd.testing.assert_frame_equal(*map(assignments, outputs.values()))
    profiles = (pd.read_csv(output / "latest/profile.csv") for output in outputs.values())
    pd.testing.assert_frame_equal(*profiles)
