"""Exact assignment sums that skip the rows which cannot move.

A full pass at some centres, the *anchor*, may keep the rows whose margin between nearest and
second-nearest centre is under a *reach*. While the two largest moves from the anchor add up to
less than that, no other row can switch, so the kept rows and one summary of the rest give the
exact sums (after Goswami, Jin and Agrawal 2004).
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamcluster.engine.pieces import held
from streamcluster.engine.rows import Rows, join, search_work
from streamcluster.indexes.cells import Cells
from streamcluster.indexes.euclidean import MANY_VALUES, Euclidean, search
from streamcluster.indexes.sums import Sums
from streamcluster.kernels.rowwise import scattered
from streamcluster.sources.base import Chunk

_PROBES = 2048  # rows whose margins stand for all
_LEAST_WORK = 20_000_000  # multiply-adds in a pass below which skipping cannot pay
_NO_PROBES = np.empty(0, np.int64)


class Swept(NamedTuple):
    sums: Sums
    labels: list[np.ndarray]
    margins: list[np.ndarray]
    kept: list[tuple[np.ndarray, Any, np.ndarray]] | None  # rows, weights, numbers; None: too many
    kept_bytes: int
    ties: int


def expected_move(X: np.ndarray, centers: np.ndarray, n_rows: float) -> tuple[np.ndarray, float]:
    """The margins of typical rows, and the `drift` to expect of centres fitted to `n_rows`.

    A centre fitted to m rows is off by about its cluster's radius over the root of m.
    """
    found = search(X, centers, distances=2, bound=True)
    move = 4 * (float(found.first.mean()) * len(centers) / n_rows) ** 0.5
    return _margins(found), move


def _margins(found: Any) -> np.ndarray:
    second = np.maximum(found.second, 0, out=found.second)
    return np.subtract(
        np.sqrt(second, out=second), np.sqrt(found.first, out=found.first), out=second
    )


def _sweep_chunk(
    index: Euclidean, reach: float, probes: np.ndarray, labels: bool, chunk: Chunk
) -> Swept:
    X, weights, start = chunk.X, chunk.weights, chunk.start
    found = index.search(X, weights, sums=True, distances=2 if reach else 0, bound=True)
    margins = []
    if len(probes):
        own = probes[probes.searchsorted(start) : probes.searchsorted(start + len(X))] - start
        if len(own):
            margins = [_margins(index.search(X, rows=own, distances=2, bound=True))]
    kept, nbytes = [], 0
    if reach:
        safe = _margins(found) >= reach
        safe[0] &= start > 0  # so that some row is always kept
        close = np.flatnonzero(~safe)
        kept = [(X.take(close, axis=0), None if weights is None else weights[close], close + start)]
        nbytes = kept[0][0].nbytes + close.nbytes
    return Swept(found.sums, [found.labels] if labels else [], margins, kept, nbytes, found.ties)


def _merge(most_bytes: int, a: Swept, b: Swept) -> Swept:
    nbytes = a.kept_bytes + b.kept_bytes
    kept = None if a.kept is None or b.kept is None or nbytes > most_bytes else a.kept + b.kept
    return Swept(
        a.sums + b.sums, a.labels + b.labels, a.margins + b.margins, kept, nbytes, a.ties + b.ties
    )


def _add_chunk(index: Euclidean, labels: bool, chunk: Chunk, total: Swept | None) -> Swept:
    total = total or Swept(Sums.zeros(*index.centers.shape), [], [], [], 0, 0)
    found = index.search(chunk.X, chunk.weights, sums=total.sums)
    return total._replace(
        labels=total.labels + [found.labels] * labels, ties=total.ties + found.ties
    )


def _add_sparse(
    indexes: list[Euclidean], labels: bool, chunk: Chunk, totals: list[Swept] | None
) -> list[Swept]:
    X: Any = chunk.X
    totals = totals or [Swept(Sums.zeros(*own.centers.shape), [], [], [], 0, 0) for own in indexes]
    for i, (index, total) in enumerate(zip(indexes, totals, strict=True)):
        found = index.search(X, distances=1)
        index.sparse.add_uncentered(X, chunk.masses(), found.labels, found.first, total.sums)
        kept = total.labels + [found.labels] * labels
        totals[i] = total._replace(labels=kept, ties=total.ties + found.ties)
    return totals


def _merge_each(in_place: bool, earlier: list[Swept], later: list[Swept]) -> list[Swept]:
    """`in_place` spares a table. It is the later one that changes, which no checkpoint holds."""
    merged = []
    for a, b in zip(earlier, later, strict=True):
        table = np.add(a.sums.table, b.sums.table, out=b.sums.table if in_place else None)
        sums = b.sums._replace(table=table)
        merged.append(b._replace(sums=sums, labels=a.labels + b.labels, ties=a.ties + b.ties))
    return merged


def sweep_sparse(rows: Rows, indexes: list[Euclidean], labels: bool) -> list[Swept]:
    """One pass for several sets of centres, in which a chunk costs only its stored values."""
    nbytes = 8 * rows.n_features * sum(index.n_clusters for index in indexes)
    merge = partial(_merge_each, rows.merges_once)
    with rows.in_few_tasks(0 if rows.in_memory else nbytes):
        totals = rows.accumulate(partial(_add_sparse, indexes, labels), merge)
    for index, total in zip(indexes, totals, strict=True):
        index.sparse.center(total.sums, total.sums.masses)
    return totals


def sweep(
    rows: Rows,
    centers: np.ndarray,
    labels: bool,
    reach: float = 0,
    probes: np.ndarray = _NO_PROBES,
    most_bytes: int = 0,
    cells: Cells | None = None,
) -> Swept:
    """One pass: the sums for these centres and, if asked, each chunk's labels."""
    index, merge = Euclidean(centers, rows.dtype, cells), partial(_merge, most_bytes)
    if rows.origin.is_sparse:
        return sweep_sparse(rows, [index], labels)[0]
    if index.is_large and not reach and not len(probes):
        return rows.accumulate(partial(_add_chunk, index, labels), merge)
    return rows.reduce(partial(_sweep_chunk, index, reach, probes, labels), merge)


def drift(before: np.ndarray, after: np.ndarray) -> float:
    """The sum of the two largest moves."""
    return float(np.sqrt(np.sort(np.einsum("ij,ij->i", after - before, after - before))[-2:]).sum())


class Assigner:
    """Gives the sums over all rows, for one set of centres after another.

    Its `plan` is all that a checkpoint needs to continue with the same arithmetic, bit for bit: the
    anchor and its reach, the `room` (the widest reach that memory allows) and the `last` centres.
    """

    def __init__(self, rows: Rows, n_clusters: int, cells: Cells | None = None) -> None:
        self.rows, self.keep_labels = rows, rows.keeps_labels
        n, d = rows.n_rows, rows.n_features
        dear = search_work(n, d, n_clusters) > _LEAST_WORK or not rows.in_memory
        dear = dear and not rows.origin.is_sparse
        # Among many centres of many columns, every row has a rival close by.
        self._pays, self._cells = 1 < n_clusters < MANY_VALUES / d and dear and not cells, cells
        self._probes = scattered(n, min(_PROBES, n // 32 + 1)) if self._pays else _NO_PROBES
        row_bytes = d * rows.dtype.itemsize + 8
        self._bytes = rows.room_to_keep(n * row_bytes // 4)
        self._share = self._bytes / (n * row_bytes)
        self.ties = 1  # for the last centres
        self._anchor: np.ndarray | None = None
        self._kept: Rows | None = None
        self._labels: np.ndarray | None = None
        self._anchor_labels: list[np.ndarray] = []
        self._kept_labels: list[np.ndarray] = []
        self._numbers = np.empty(0, np.intp)  # of the kept rows
        self._settled: Any = None  # the sums of all others, at the anchor

    def first_plan(self, margins: np.ndarray, move: float) -> dict[str, Any]:
        """From the margins of some typical rows and a guess at the first step's `drift`."""
        return {"room": self._room(margins), "move": move} if self._pays else {}

    def _room(self, margins: np.ndarray) -> float:
        """The widest reach that memory allows."""
        rank = int(self._share * len(margins))
        return max(0.0, 0.95 * float(np.partition(margins, rank)[rank])) if rank >= 4 else 0.0

    def sums(self, centers: np.ndarray, plan: dict[str, Any]) -> tuple[Sums, dict[str, Any]]:
        """The sums for these centres, and the plan to pass with the next."""
        if not self._pays:
            return self._full_pass(centers, 0).sums, plan
        if plan.get("reach") and drift(plan["anchor"], centers) < plan["reach"] * (1 - 1e-9):
            if self._anchor is None:  # resumed
                self._full_pass(plan["anchor"], plan["reach"])
            if self._kept is not None:
                return self._skipping_pass(centers), {**plan, "last": centers}
        move = drift(plan["last"], centers) if "last" in plan else plan.get("move", np.inf)
        # Keeping rows slows a pass in memory, so there it must promise several iterations.
        reach = min(plan.get("room", 0.0), 24 * move)
        reach = reach if reach > move * (2.5 if self.rows.in_memory else 0.5) else 0.0
        swept = self._full_pass(centers, reach)
        reach = reach if self._kept is not None else 0.0
        room = self._room(np.concatenate(swept.margins))
        return swept.sums, {"anchor": centers, "reach": reach, "room": room, "last": centers}

    def labels(self) -> np.ndarray | None:
        """For the last centres, if they were kept."""
        if self._labels is None and self.keep_labels and self._anchor is not None:
            self._labels = np.concatenate(self._anchor_labels)
            if self._kept_labels:
                self._labels[self._numbers] = np.concatenate(self._kept_labels)
        return self._labels

    def _full_pass(self, centers: np.ndarray, reach: float) -> Swept:
        self._kept, self._labels, self._anchor_labels, self._kept_labels = None, None, [], []
        swept = sweep(
            self.rows, centers, self.keep_labels, reach, self._probes, 2 * self._bytes, self._cells
        )
        self._anchor, self._anchor_labels, self.ties = centers, swept.labels, swept.ties
        if reach and swept.kept is not None:
            self._numbers = np.concatenate([part[2] for part in swept.kept])
            chunk = join([part[:2] for part in swept.kept])
            swept.kept.clear()
            self._kept = held(chunk, len(centers))
            self._settled = swept.sums - sweep(self._kept, centers, False).sums
            self._settled.clear(self._settled.masses <= 1e-12 * swept.sums.masses)
        return swept

    def _skipping_pass(self, centers: np.ndarray) -> Sums:
        assert self._kept is not None
        swept = sweep(self._kept, centers, self.keep_labels)
        self._kept_labels, self._labels, self.ties = swept.labels, None, swept.ties
        settled, moves = self._settled, centers - self._anchor
        sums = swept.sums + settled
        sums.costs[:] -= settled.fall_in_cost(moves)
        sums.pulls[:] -= settled.masses[:, None] * moves
        return sums
