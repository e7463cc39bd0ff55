"""Split and merge (Ueda et al. 2000), many components at a time.

EM cannot move a component from where there are too many to where there are too few. A cycle splits
components, lets EM settle, and merges the pairs that lose least, until as many are left as before.
Both moves edit the table of responsibilities, so they serve every type of covariance.
"""

from typing import NamedTuple

import numpy as np

from streamcluster.algorithms.mixtures.em import em_on_sample, index_of, n_parameters
from streamcluster.algorithms.mixtures.sample import Sample
from streamcluster.engine.loop import Loop
from streamcluster.indexes.gaussians import Mixture
from streamcluster.kernels.scatter import add_overlaps

_SETTLED = 2e-4  # a change in mean log-likelihood, below which EM has told us enough
_WORTHWHILE = 1e-3  # a gain in it that earns further cycles
_STEPS, _GROWN_STEPS = 20, 8  # of EM: to judge a mixture, and to let split halves move apart
_SAME = 5e-5  # a difference in it, between two visits to one optimum
_PATIENCE, _MOST_CYCLES = 4.0, 24  # cycles without such a gain, and in all
_WORK = 1.5e11  # multiply-adds for all cycles: some seconds
# Cycles take turns. Splitting all finds gross faults soonest, but halving a few disturbs less.
_PLAIN_WAYS = ("halves", "halves", "few")
_WAYS = {"full": ("halves", "shells", "sides", "few"), "tied": ("halves", "sides", "few")}
_PARTNERS = 4  # of each component, whose merging is priced exactly
# A component is faint if it has fewer rows for each of its parameters, and shares more of its rows.
_FAINT_ROWS, _FAINT_DOUBT = 3, 0.05
_COLLAPSE = 10.0  # what a row gains for each column in which its component shrinks to the floor


class Candidate(NamedTuple):
    mixture: Mixture
    likelihood: float  # for each row of the search
    merit: float  # that, less what is owed to overfitting


def _own_parameters(sample: Sample) -> int:
    kind, d = sample.family.covariance_type, len(sample.scales)
    return n_parameters(kind, 2, d) - n_parameters(kind, 1, d)


def _optimism(counts: np.ndarray, sample: Sample) -> np.ndarray:
    """How much likelier a component makes its own rows than new ones (Hurvich and Tsai 1989).

    It keeps the search from the spurious maxima in which a component collapses on a few rows.
    """
    kind, d = sample.family.covariance_type, len(sample.scales)
    spare = counts - {"full": d + 2, "diag": 3, "spherical": 2, "tied": 0}[kind]
    return counts * np.minimum(_own_parameters(sample) / np.maximum(spare, 1e-9), _COLLAPSE * d)


def settled(sample: Sample, start: Mixture, steps: int = _STEPS) -> Candidate:
    found = em_on_sample(sample.few, start, sample.family, steps, _SETTLED)
    count = sample.few.masses().sum()
    optimism = _optimism(found.weights * count, sample).sum() / count
    return Candidate(found.mixture, found.history[-1], found.history[-1] - optimism)


def _halves(X: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which of a component's centred rows leave it: along its main axis, or around a far row."""
    far = np.einsum("ij,ij->i", X, X) * weights
    if not far.any():
        return np.zeros(len(X), bool)
    direction = X[np.argmax(far / rng.exponential(size=len(X)))]
    if rng.random() < 0.5:
        for _ in range(4):  # power iterations
            direction = (X @ (direction / np.abs(direction).max()) * weights) @ X
        return X @ direction > 0
    leaving = X @ direction > direction @ direction / 2
    for _ in range(2):  # steps of 2-means
        if leaving.all() or not leaving.any():
            break
        a, b = (own @ X / own.sum() for own in (weights * leaving, weights * ~leaving))
        leaving = X @ (a - b) > (a @ a - b @ b) / 2
    return leaving


def _shells(Z: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Likewise for whitened rows, where no plane parts two clusters that cross or share a mean.

    Power iteration finds the quadratic form that varies most beyond what it would on a Gaussian.
    """
    shares, form = weights / weights.sum(), np.diag(rng.random(Z.shape[1]))
    for _ in range(6):
        values = np.einsum("ij,ij->i", Z @ form, Z)
        values -= shares @ values
        form = (Z.T * (shares * values)) @ Z - 2 * form
        form /= np.abs(form).max() or 1
    values *= np.sign(shares @ values**3)  # so that a small cluster, in the long tail, leaves
    return values > rng.uniform(0, 1.5) * np.sqrt(shares @ values**2)


def _sides(Z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Likewise across the gap between two clusters that lie side by side, however long they are.

    That is the direction of least kurtosis (Peña and Prieto 2001).
    """
    weighted = Z.T * (weights / weights.sum())
    spread = weighted @ Z
    excess = (weighted * np.einsum("ij,ij->i", Z, Z)) @ Z
    excess -= np.trace(spread) * spread + 2 * spread @ spread  # what a Gaussian would have
    direction = np.linalg.eigh(excess)[1][:, 0]
    return Z @ (direction * np.sign(direction[np.abs(direction).argmax()])) > 0


def _split(
    sample: Sample, mixture: Mixture, count: int, way: str, rng: np.random.Generator
) -> Mixture:
    few, masses = sample.few, sample.few.masses()
    table = index_of(mixture, few.X.dtype).table(few)
    lines, parents = [], list(range(len(table)))
    for j in rng.permutation(len(table))[:count]:
        own = np.flatnonzero(table[j] > 0.01)
        X, weights = few.X[own] - mixture.means[j], table[j, own] * masses[own]
        if way in ("shells", "sides") and weights.any():
            Z = X @ mixture.take(np.array([j])).factors()[0]
            leaving = own[_shells(Z, weights, rng) if way == "shells" else _sides(Z, weights)]
        else:
            X /= sample.scales
            leaving = own[_halves(X / (np.abs(X).max(initial=0) or 1), weights, rng)]
        if 0 < len(leaving) < len(own):
            lines.append(np.zeros_like(table[j]))
            lines[-1][leaving], table[j, leaving] = table[j, leaving], 0
            parents.append(j)
    return sample.family.fitted_to(few, np.vstack([table, *lines]), mixture.means[parents])


def _partners(mixture: Mixture, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs worth pricing: those that share rows, or would merge well column by column."""
    weights, means = mixture.weights + 1e-300, mixture.means
    variances, pairs = np.broadcast_to(mixture.variances(), means.shape), set()
    logs = weights * np.log(variances).sum(axis=1)
    for i, weight in enumerate(weights):
        share = (weight / (weight + weights))[:, None]
        joint = share * variances[i] + (1 - share) * (variances + share * (means - means[i]) ** 2)
        losses = (weight + weights) * np.log(joint).sum(axis=1) - logs - logs[i]
        losses[i] = np.inf
        for j in [*np.argsort(losses)[:_PARTNERS], *np.argsort(-overlaps[i])[: _PARTNERS // 2]]:
            pairs.add((min(i, j), max(i, j)))
    first, second = np.array(sorted(pair for pair in pairs if pair[0] != pair[1])).T
    return first, second


def _widening(sample: Sample, mixture: Mixture, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The log-likelihood that a row loses as each pair shares one covariance (Runnalls 2007)."""
    kind, weights, own = (
        sample.family.covariance_type,
        mixture.weights + 1e-300,
        mixture.covariances,
    )
    both, gaps = weights[i] + weights[j], mixture.means[i] - mixture.means[j]
    share = (weights[i] / both)[:, None]
    gaps *= np.sqrt(share * (1 - share))
    if kind == "tied":
        return np.log1p(both * np.square(gaps @ mixture.factors()[0]).sum(axis=1)) / 2
    if kind == "full":
        logs, joint = np.linalg.slogdet(own)[1], np.empty(len(i))
        for pair, (a, b, part, gap) in enumerate(zip(i, j, share, gaps, strict=True)):
            joint[pair] = np.linalg.slogdet(
                part * own[a] + (1 - part) * own[b] + np.outer(gap, gap)
            )[1]
        joint = np.where(np.isfinite(joint), joint, np.inf)  # singular only by rounding a wide gap
    else:
        squares = gaps**2 if kind == "diag" else (gaps**2).mean(axis=1, keepdims=True)
        logs = np.log(own).sum(axis=1)
        joint = np.log(share * own[i] + (1 - share) * own[j] + squares).sum(axis=1)
    return (both * joint - weights[i] * logs[i] - weights[j] * logs[j]) / 2


def merged(sample: Sample, mixture: Mixture, count: int) -> Mixture:
    """With up to `count` pairs merged: those that lose least, and have no component in common."""
    few, k = sample.few, len(mixture.weights)
    table, overlaps = index_of(mixture, few.X.dtype).table(few), np.zeros((k, k))
    n = few.masses().sum()
    add_overlaps(table, few.masses() / n, overlaps)
    i, j = _partners(mixture, overlaps + overlaps.T)
    a, b = mixture.weights[i] + 1e-300, mixture.weights[j] + 1e-300
    # A merged pair no longer pays for saying which of the two a row is in, less what was in doubt.
    told = a * np.log((a + b) / a) + b * np.log((a + b) / b) - overlaps[i, j]
    optimism = _optimism(n * (a + b), sample) - _optimism(n * a, sample) - _optimism(n * b, sample)
    losses = _widening(sample, mixture, i, j) - told + optimism / n
    free, kept, origins = np.ones(k, bool), np.ones(k, bool), mixture.means.copy()
    # A dearer pair waits for the next round, in which a merged component may be a cheaper partner.
    for pair in np.argsort(losses, kind="stable")[:count]:
        first, second = i[pair], j[pair]
        if free[first] and free[second]:
            table[first] += table[second]
            origins[first] += (origins[second] - origins[first]) * (b / (a + b))[pair]
            free[first] = free[second] = kept[second] = False
    return sample.family.fitted_to(few, table[kept], origins[kept])


def improved(sample: Sample, best: Candidate, loop: Loop) -> Candidate:
    """The best mixture of as many components that some cycles find."""
    k, (n, d), rng = len(best.mixture.weights), sample.few.X.shape, loop.rng("splits")
    if n <= d and not sample.family.diagonal:
        return best  # every covariance is singular, so likelihoods cannot tell better from worse
    a_step = n * k * (32 + (3 * d if sample.family.diagonal else d * d // 2))
    affordable = int(_WORK // (a_step * (_STEPS + 2 * _GROWN_STEPS)))
    patience, ways = _PATIENCE, _WAYS.get(sample.family.covariance_type, _PLAIN_WAYS)
    for cycle in range(min(max(affordable, 1), _MOST_CYCLES) if k > 1 else 0):
        way = ways[cycle % len(ways)]
        grown = _split(sample, best.mixture, max(2, k // 3) if way == "few" else k, way, rng)
        mixture = settled(sample, grown, _GROWN_STEPS).mixture
        while len(mixture.weights) > k:
            mixture = merged(sample, mixture, len(mixture.weights) - k)
        found = settled(sample, mixture)
        gain = found.merit - best.merit
        # Coming back to the same optimum says more than ending near it, where EM is still creeping.
        patience -= 1 if abs(gain) < _SAME else 0.5
        patience = _PATIENCE if gain > _WORTHWHILE else patience
        best = found if found.merit > best.merit + _SETTLED else best
        if patience <= 0:
            break
    return best


def has_faint_components(sample: Sample, mixture: Mixture) -> bool:
    """Such a one clings to whichever rows it was given, so only a larger sample can place it."""
    few = sample.few
    table = index_of(mixture, few.X.dtype).table(few)
    counts, doubts = table @ few.masses(), (table * (1 - table)) @ few.masses()
    small = counts < _FAINT_ROWS * _own_parameters(sample)
    return bool((small & (doubts > _FAINT_DOUBT * counts)).any())
