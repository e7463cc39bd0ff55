"""The id check and the migration, against pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from streamcluster.jobs import assignments
from streamcluster.storage.location import Location

KINDS = {
    "integer": lambda ids: ids,
    "sparse": lambda ids: pc.multiply(ids, 10**9),
    "narrow": lambda ids: ids.cast(pa.int16()),
    "float": lambda ids: ids.cast(pa.float64()),
    "decimal": lambda ids: ids.cast(pa.decimal128(24, 2)),
    "digits": lambda ids: ids.cast(pa.string()),
    "text": lambda ids: pa.array([i if i is None else f"{i:*>{i % 40}}" for i in ids.to_pylist()]),
    "time": lambda ids: ids.cast(pa.timestamp("ms")),
}


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(assignments, "_SORTED_BYTES", 4000)


def write(folder, ids, segments):
    (folder / "assignments").mkdir(parents=True)
    table = pa.table({"id": ids, "segment": np.asarray(segments, np.int32)})
    for start in range(0, len(table), 200):
        pq.write_table(
            table[start : start + 200], folder / f"assignments/part-{start:013d}.parquet"
        )
    return Location.of(folder)


def night(folder, seed, kind):
    rng = np.random.default_rng(seed)
    ids = pa.array(rng.integers(-700, 700, 1500), mask=rng.random(1500) < 0.05)
    frame = pd.DataFrame({"id": ids.to_pandas(), "segment": rng.integers(-1, 4, 1500)})
    return write(folder, KINDS[kind](ids), frame.segment), frame


@pytest.mark.parametrize(
    ("before", "today", "disk"),
    [
        *((kind, kind, True) for kind in KINDS),
        *(("integer", kind, True) for kind in ("narrow", "float", "decimal", "digits")),
        ("text", "text", False),
    ],
)
def test_answers_are_those_of_pandas(tmp_path, monkeypatch, before, today, disk):
    if not disk:
        monkeypatch.setattr(assignments, "scratch_can_hold", lambda _: False)
        monkeypatch.setattr(assignments, "_DISKLESS_BYTES", 20_000)
    (earlier, a), (run, b) = night(tmp_path / "a", 0, before), night(tmp_path / "b", 1, today)
    assert assignments.id_problems(run) == {
        "missing_ids": b.id.isna().sum(),
        "duplicate_ids": b.id.dropna().duplicated().sum(),
    }
    sides = [frame[frame.segment >= 0].groupby("id").segment.min() for frame in (a, b)]
    moves = pd.concat(sides, axis=1, keys=["from", "to"]).fillna(9).value_counts().sort_index()
    assert assignments.migration(earlier, run) == [
        {"from": None if i == 9 else i, "to": None if j == 9 else j, "rows": rows}
        for (i, j), rows in moves.items()
    ]


def test_integers_with_the_same_bits_are_different_ids(tmp_path):
    earlier = write(tmp_path / "a", pa.array([-1, 5]), [0, 1])
    run = write(tmp_path / "b", pa.array([2**64 - 1, 5], pa.uint64()), [0, 1])
    moves = [(move["from"], move["to"]) for move in assignments.migration(earlier, run)]
    assert moves == [(0, None), (1, 1), (None, 0)]


def test_high_segment_numbers_are_kept_apart(tmp_path):
    earlier = write(tmp_path / "a", pa.array([1, 2, 3]), [0, 254, 256])
    moves = [(move["from"], move["to"]) for move in assignments.migration(earlier, earlier)]
    assert moves == [(0, 0), (254, 254), (256, 256)]


def test_no_row_has_an_id(tmp_path):
    run = write(tmp_path, pa.nulls(3, pa.string()), [0, 1, 0])
    assert assignments.id_problems(run) == {"missing_ids": 3, "duplicate_ids": 0}
    assert assignments.migration(run, run) == []


def test_keys_that_share_their_first_word_stay_apart():
    rows = np.array([[7, 2], [7, 1], [7, 2], [3, 2]], np.uint64)
    assert assignments._distinct(rows, 2).tolist() == [[3, 2], [7, 1], [7, 2]]
