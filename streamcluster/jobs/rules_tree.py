"""A shallow tree that agrees with the segments on as many rows as a short search can find.

It grows as CART does (Breiman et al. 1984), but each node tries several cuts and keeps the one
whose finished subtree is best. Each cut is then chosen again for the subtrees that it has, as in
tree alternating optimisation (Carreira-Perpiñán and Tavallali 2018).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamcluster.jobs.rules_cuts import Cut, Cuts, roundest, roundings

DEPTH = 4
_TRIED = {4: 4, 3: 3, 2: 3}  # cuts at a node, by the depth that is left
_SWEEPS = 2
_LEAD = 0.01  # the share of rows by which a plainer tree must still be ahead of a greedy one
_CHANCE = 0.0004  # of the rows: a dozen of a full sample
_LEAST_GAIN = 0.001  # the share of rows that a cut must set right to be worth reading
_ROUNDNESS = 0.0004  # the share of rows that a threshold may lose for each rounder step
_LEAST_RECALL = 0.5  # below which a lone rule would describe only a corner of its segment

Path = list[tuple[Cut, bool]]  # cuts, and whether each holds


class Tree(NamedTuple):
    """A leaf has no cut."""

    label: int
    right: float  # the weight of the rows with which it agrees
    cut: Cut | None = None
    branches: tuple[Tree, ...] = ()  # where the cut holds, and where it does not

    def leaves(self) -> Iterator[tuple[int, Path]]:
        if self.cut is None:
            yield self.label, []
            return
        for branch, side in zip(self.branches, (True, False), strict=True):
            yield from ((label, [(self.cut, side), *path]) for label, path in branch.leaves())


class Search:
    """`weights` are whole numbers, so that sums are exact and ties fall the same way everywhere."""

    def __init__(self, cuts: Cuts, labels: np.ndarray, weights: np.ndarray, k: int) -> None:
        self.cuts, self.labels, self.weights, self.k = cuts, labels, weights, k
        self.total = float(weights.sum())
        self._least_gain, self._roundness = 0.0, 0.01  # at first, roundness only settles ties

    def tree(self, sampled: bool) -> Tree:
        """If the rows are `sampled`, a cut that sets only a few right is likely to be chance."""
        self._least_gain = _CHANCE * self.total * sampled
        rows = np.arange(len(self.labels))
        histogram = self._histogram(rows)
        tree = self._looking_ahead(rows, histogram, DEPTH)
        for _ in range(_SWEEPS):
            tree = self._refined(tree, rows, DEPTH)
        # Some of what the search has gained is spent on fewer cuts and rounder thresholds.
        floor = self._grown(rows, histogram, DEPTH).right + _LEAD * self.total
        if tree.right < floor:
            return self._extended(tree, rows, frozenset())
        self._least_gain, self._roundness = _LEAST_GAIN * self.total, _ROUNDNESS * self.total
        plainer = self._refined(tree, rows, DEPTH)
        return plainer if plainer.right >= floor else tree

    def _extended(self, tree: Tree, rows: np.ndarray, asked: frozenset[tuple[int, bool]]) -> Tree:
        """Two bounds on the same side of a column are one condition, which leaves room for more."""
        if (cut := tree.cut) is None:
            room = min(DEPTH - len(asked), 2)
            return self._grown(rows, self._histogram(rows), room) if room else tree
        holds, branches = self.cuts.holds(cut, rows), []
        for branch, side in zip(tree.branches, (True, False), strict=True):
            condition = cut.column, side or isinstance(cut.value, tuple)
            branches.append(self._extended(branch, rows[holds == side], asked | {condition}))
        return self._joined(self._leaf(self._totals(rows)), cut, *branches)

    def _histogram(self, rows: np.ndarray) -> np.ndarray:
        return self.cuts.histogram(rows, self.labels[rows], self.weights[rows], self.k)

    def _leaf(self, totals: np.ndarray) -> Tree:
        label = int(totals.argmax())
        return Tree(label, float(totals[label]))

    def _totals(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels[rows], self.weights[rows], self.k)

    def _joined(self, leaf: Tree, cut: Cut, yes: Tree, no: Tree) -> Tree:
        right = yes.right + no.right
        worth_it = right > leaf.right + self._least_gain
        return Tree(leaf.label, right, cut, (yes, no)) if worth_it else leaf

    def _parts(
        self, cut: Cut, rows: np.ndarray, histogram: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        holds = self.cuts.holds(cut, rows)
        yes, no = rows[holds], rows[~holds]
        smaller = self._histogram(min(yes, no, key=len))
        both = smaller, histogram - smaller
        return list(zip((yes, no), both if len(yes) <= len(no) else both[::-1], strict=True))

    def _grown(self, rows: np.ndarray, histogram: np.ndarray, depth: int, tried: int = 1) -> Tree:
        """Greedily, below the best of so many first cuts."""
        leaf = best = self._leaf(totals := self._totals(rows))
        if not self.cuts.cuts or totals.sum() - leaf.right <= self._least_gain:
            return leaf
        yes = self.cuts.holding(histogram)
        no = totals[:, None] - yes
        if depth == 1:
            i = int((yes.max(axis=0) + no.max(axis=0)).argmax())
            return self._joined(leaf, self.cuts.cuts[i], *map(self._leaf, (yes[:, i], no[:, i])))
        purity = sum(
            np.einsum("ij,ij->j", own, own) / np.maximum(own.sum(axis=0), 1) for own in (yes, no)
        )
        for _ in range(tried):  # the purest by Gini's measure, each of another column
            if not np.max(purity):
                break
            cut = self.cuts.cuts[int(np.argmax(purity))]
            purity = np.where(self.cuts.column_of == cut.column, 0, purity)
            branches = (self._grown(*part, depth - 1) for part in self._parts(cut, rows, histogram))
            best = max(best, self._joined(leaf, cut, *branches), key=lambda tree: tree.right)
        return best

    def _looking_ahead(self, rows: np.ndarray, histogram: np.ndarray, depth: int) -> Tree:
        tree = self._grown(rows, histogram, depth, _TRIED[depth])
        if tree.cut is None or depth - 1 not in _TRIED:
            return tree
        parts = self._parts(tree.cut, rows, histogram)
        yes, no = (self._looking_ahead(*part, depth - 1) for part in parts)
        return tree._replace(right=yes.right + no.right, branches=(yes, no))

    def _agrees(self, tree: Tree, rows: np.ndarray) -> np.ndarray:
        if tree.cut is None:
            return self.labels[rows] == tree.label
        holds, agrees = self.cuts.holds(tree.cut, rows), np.empty(len(rows), bool)
        for branch, own in zip(tree.branches, (holds, ~holds), strict=True):
            agrees[own] = self._agrees(branch, rows[own])
        return agrees

    def _refined(self, tree: Tree, rows: np.ndarray, depth: int) -> Tree:
        leaf = self._leaf(self._totals(rows))
        if tree.cut is None and depth:  # its rows have changed, so a cut may now pay
            tree = self._grown(rows, self._histogram(rows), 1)
        if (cut := tree.cut) is None:
            return leaf
        yes, no = (self._agrees(branch, rows) for branch in tree.branches)
        matter = rows[yes != no]
        gains = np.where(yes, 1, -1)[yes != no] * self.weights[matter]  # where the cut holds
        if len(matter):
            scores = self.cuts.holding(self.cuts.histogram(matter, np.zeros_like(matter), gains, 1))
            if scores.max() > gains[self.cuts.holds(cut, matter)].sum():
                cut = self.cuts.cuts[int(scores.argmax())]
            cut = self._moved(cut, matter, gains)
        holds = self.cuts.holds(cut, rows)
        parts = zip(tree.branches, (rows[holds], rows[~holds]), strict=True)
        first, second = (self._refined(branch, own, depth - 1) for branch, own in parts)
        if holds.all() or not holds.any():
            return first if holds.any() else second
        return self._joined(leaf, cut, first, second)

    def _moved(self, cut: Cut, rows: np.ndarray, gains: np.ndarray) -> Cut:
        """To the best threshold of all, or to a rounder one that is all but as good."""
        kind, values = self.cuts.columns[cut.column].take(rows)
        if kind == "category" or np.isinf(cut.value):
            return cut
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        values, below = values[order], np.r_[0, gains[order].cumsum()]
        if not len(steps := np.flatnonzero(values[1:] > values[:-1]) + 1):
            return cut
        best = steps[[below[steps].argmax()]]
        exact = roundest(values[best - 1], values[best], kind)
        floors = roundings(exact, kind)[:, 0]
        # Dates have no even steps, so the next round one is found from beyond it.
        lengths = [366, 31, 1, 1 / 24, 1 / 1440, 0] if kind == "date" else None
        ceilings = (
            np.diag(roundings(floors + lengths, kind))
            if lengths
            else -roundings(-exact, kind)[:, 0]
        )
        options = np.r_[floors, ceilings + 0.0, exact, cut.value]
        rank = np.r_[np.tile(np.arange(len(floors)), 2), len(floors), len(floors)]
        scores = below[values.searchsorted(options.astype(values.dtype))]
        return cut._replace(value=float(options[(scores - self._roundness * rank).argmax()]))


def lone_rule(cuts: Cuts, rows: np.ndarray, inside: np.ndarray, weights: np.ndarray) -> Path:
    """For a segment that no leaf has: cuts that single out the `inside` rows, chosen greedily."""
    path: Path = []
    size = weights[inside].sum()
    for _ in range(DEPTH if cuts.cuts else 0):
        yes = cuts.holding(cuts.histogram(rows, inside.astype(np.intp), weights, 2))
        totals = np.bincount(inside, weights, 2)[:, None]
        others, own = np.hstack([totals, yes, totals - yes])
        # FOIL's gain (Quinlan 1990), which does not give up much of the segment for early purity.
        purity = np.log((own + 1e-9) / (own + others + 1))
        gains = own * (purity - purity[0]) * (own >= _LEAST_RECALL * size)
        if gains.max() <= 0.02 * size:
            break
        side, i = divmod(int(gains.argmax()) - 1, len(cuts.cuts))
        path.append((cuts.cuts[i], side == 0))
        kept = cuts.holds(cuts.cuts[i], rows) == (side == 0)
        rows, inside, weights = rows[kept], inside[kept], weights[kept]
    return path
