"""Look up the ids of some rows."""

from typing import Any

import numpy as np

from streamcluster.sources.base import Chunk


def ids_at(column: str, numbers: np.ndarray, chunk: Chunk) -> dict[int, Any]:
    """By row number, as values that JSON can hold."""
    inside = numbers[(numbers >= chunk.start) & (numbers < chunk.start + len(chunk.X))]
    ids = chunk.records.raw[column].take(inside - chunk.start).to_pylist()
    plain = [value if isinstance(value, int | float | None) else str(value) for value in ids]
    return dict(zip(inside.tolist(), plain, strict=True))
