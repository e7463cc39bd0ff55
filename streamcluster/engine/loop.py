"""The loop: resume, step, save, report, stop. Every iterative method runs in it."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xxhash

from streamcluster.engine.left_out import LeftOut
from streamcluster.engine.progress import listener
from streamcluster.engine.rows import Rows
from streamcluster.sources.base import Chunk
from streamcluster.sources.sparse.rows import SparseRows
from streamcluster.storage.checkpoints import Checkpoints

_SAVE_SECONDS = 1.0  # between saves of steps that read no storage
_WRITE_RATE = 200e6  # bytes a second, to tell when recomputing beats saving


class Iteration(NamedTuple):
    """What a `callback` is told after each iteration over all rows."""

    iteration: int
    centers: np.ndarray
    cost: float  # of the centres that the iteration started from


class Loop:
    """Runs the named stages of one fit. Stages are deterministic, so any may be redone."""

    def __init__(
        self,
        seed: int,
        checkpoints: Checkpoints | None = None,
        callback: Callable[[Iteration], Any] | None = None,
        prefix: str = "",
        quiet: bool = False,
    ) -> None:
        self.seed, self.checkpoints, self.callback = seed, checkpoints, callback
        self.prefix, self.quiet = prefix, quiet
        self.caller_measures = False  # it labels all rows anyway, so a fit may skip its last pass

    def within(self, name: str) -> Loop:
        """For a part of the fit that has stages and random numbers of its own."""
        return Loop(self.seed, self.checkpoints, self.callback, f"{self.prefix}{name} ", self.quiet)

    def inner(self, name: str) -> Loop:
        """For brief work inside a step: nothing is saved or shown."""
        return Loop(self.seed, prefix=f"{self.prefix}{name} ", quiet=True)

    def stream(self, name: str) -> int:
        """A seed that depends only on the fit's seed and the name."""
        return xxhash.xxh3_64_intdigest(f"{self.seed} {self.prefix}{name}".encode()) >> 1

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng(self.stream(name))

    def once[T](self, name: str, compute: Callable[[], T]) -> T:
        """A stage of one step. A tuple comes back from a checkpoint as a list."""
        saved = self._begin(name)
        if saved is not None:
            return saved[0]
        began = time.monotonic()
        result = compute()
        parts = result if isinstance(result, tuple) else (result,)
        nbytes = sum(getattr(part, "nbytes", 0) for part in parts)
        if nbytes < max(8 << 20, (time.monotonic() - began) * _WRITE_RATE):
            self._save(name, [result])
        return result

    def run[S: tuple[Any, ...]](
        self, name: str, step: Callable[[S], S], state: S, every_step: bool = False
    ) -> S:
        """Step a named tuple until its `done` is true.

        It is saved about once a second, or at `every_step`, and when the run is interrupted. A
        state with a `report()` is passed on to the callback.
        """
        saved = self._begin(name)
        current: Any = state if saved is None else type(state)(*saved)
        stored, stored_at = current, time.monotonic()
        try:
            while not current.done:
                current = step(current)
                if every_step or time.monotonic() - stored_at > _SAVE_SECONDS:
                    self._save(name, current)
                    stored, stored_at = current, time.monotonic()
                if not self.quiet and hasattr(current, "report"):
                    self.tell(current.report())
        finally:
            if current is not stored:
                self._save(name, current)
        return current

    def resuming[T](
        self, rows: Rows, kinds: tuple[Any, ...], work: Callable[..., T], *args: Any
    ) -> T:
        """`work(*args)`, whose first pass over the rows saves its progress if it takes long.

        That pass must depend only on the fit and on those `args` that are arrays or plain values.
        `kinds` are the named tuples in its result.
        """
        if self.checkpoints is None:
            return work(*args)
        values = [arg for arg in args if arg is not rows and not callable(arg)]
        key = self.prefix, [kind.__name__ for kind in kinds], values, rows.keeps_labels, rows.n_rows
        rows.unfinished = unfinished = self.checkpoints.unfinished(key, (*kinds, SparseRows))
        try:
            result = work(*args)
        finally:
            rows.unfinished = None
        unfinished.clear()
        return result

    def has_begun(self, name: str) -> bool:
        """Whether there is a checkpoint of a stage."""
        return bool(self.checkpoints and self.checkpoints.load(self.prefix + name))

    def tell(self, report: Iteration) -> None:
        if not self.quiet:
            listener.get().step(f"iteration {report.iteration}, cost {report.cost:.6g}")
            if self.callback is not None:
                self.callback(report._replace(centers=report.centers.copy()))

    def share_left_out(self, rows: Rows) -> None:
        """Save which rows are left out, or recall it: every stage depends on their numbering."""
        if self.checkpoints is None:
            return
        if rows.left_out is not None:
            self._save("left out", rows.left_out)
        elif saved := self.checkpoints.load("left out"):
            rows.leave_out(LeftOut(*saved))

    def _begin(self, name: str) -> Any:
        if not self.quiet:
            listener.get().stage(self.prefix + name)
        return self.checkpoints and _unpacked(self.checkpoints.load(self.prefix + name))

    def _save(self, name: str, state: Any) -> None:
        if self.checkpoints is not None:
            self.checkpoints.save(self.prefix + name, _packed(state))


def _packed(state: Any) -> Any:
    """With its sparse rows as a checkpoint can hold them."""
    if isinstance(state, SparseRows):
        return {"$sparse": vars(state)}
    return list(map(_packed, state)) if isinstance(state, tuple | list) else state


def _unpacked(state: Any) -> Any:
    if isinstance(state, dict) and "$sparse" in state:
        return SparseRows(**state["$sparse"])
    return list(map(_unpacked, state)) if isinstance(state, list) else state


def _digest_chunk(chunk: Chunk) -> bytes:
    weights = b"" if chunk.weights is None else chunk.weights.data
    X: Any = chunk.X
    parts = (X.indptr, X.indices, X.data) if isinstance(X, SparseRows) else (X.data,)
    return b"".join(map(xxhash.xxh3_128_digest, (*parts, weights)))


def fingerprint(rows: Rows) -> str:
    """Identify the data: by its files' versions, or else, at the cost of a pass, by content."""
    stamp = rows.origin.stamp()
    if stamp and (table := rows.origin.featured()):  # the same files may be prepared differently
        stamp += xxhash.xxh3_128_hexdigest(repr(table.features).encode())
    stamp = stamp or xxhash.xxh3_128_hexdigest(b"".join(rows.collect(_digest_chunk)))
    return f"{rows.origin.n_rows} {rows.n_features} {rows.dtype} {stamp}"
