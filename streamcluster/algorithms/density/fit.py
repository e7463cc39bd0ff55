"""HDBSCAN as a model: points with their clusters, and how far each cluster reaches."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from streamcluster.algorithms.clustering import joined
from streamcluster.algorithms.density.centers import medoids_of
from streamcluster.algorithms.density.hierarchy import NEARLY, Dendrogram, Selection, link, select
from streamcluster.algorithms.density.index import DensityIndex, Reach, squared_lengths
from streamcluster.algorithms.density.spaces import SPACES
from streamcluster.algorithms.density.summary import Summary, summarize
from streamcluster.algorithms.groups import largest_first, weighted_means
from streamcluster.algorithms.model import ClusterModel, Result, stored
from streamcluster.engine.loop import Loop
from streamcluster.engine.pieces import sum_in_tiles
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.indexes.base import Index
from streamcluster.indexes.tiled import Tiled
from streamcluster.kernels.rowwise import add_by_label
from streamcluster.parameters import HDBSCANParameters
from streamcluster.sources.base import Chunk
from streamcluster.storage.shapes import Shapes, need

_TILE_VALUES = 1 << 17  # small, as the parts of a tile wait for each other between chunks


class ByRow(NamedTuple):
    """What a fit knows beside its model."""

    strengths: np.ndarray | None  # if results for each row are kept
    dendrogram: Dendrogram | None  # if it is exact


class Totals(NamedTuple):
    """By cluster, with noise first. Offsets are from a guess at its mean."""

    sizes: np.ndarray
    masses: np.ndarray
    offsets: np.ndarray
    squares: np.ndarray
    labels: list[np.ndarray]
    strengths: list[np.ndarray]


@dataclass(frozen=True, kw_only=True)
class DensityModel(ClusterModel):
    """Points and means have e columns: the rows' own, or three on the globe."""

    has_noise = has_probabilities = True
    metric: str
    alpha: float
    points: np.ndarray = stored("f m e")
    point_clusters: np.ndarray = stored("i m")
    point_heights: np.ndarray = stored("f m")  # `Selection.falls`
    cluster_reaches: np.ndarray = stored("f k")
    cluster_peaks: np.ndarray = stored("f k")
    cluster_means: np.ndarray = stored("f k e")
    cluster_centers: np.ndarray = stored("f k d")
    centroids: np.ndarray | None = stored("?f k d")
    medoids: np.ndarray | None = stored("?f k d")

    @classmethod
    def fit(cls, rows: Rows, settings: HDBSCANParameters, loop: Loop) -> Result:
        """`by_row` is a `ByRow`."""
        _refuse_unused(settings)
        space, summary = SPACES[settings.metric], summarize(rows, settings, loop)
        _check_enough(rows, summary, settings)
        tree = Dendrogram(*loop.once("linking", partial(link, summary, settings)))
        found = select(tree, settings)
        reach = Reach(space, summary.points, found, settings.alpha)
        k = len(found.reaches)
        guesses = weighted_means(summary.points, found.clusters + 1, summary.drawn, k + 1)[0]
        totals = Totals(*loop.resuming(rows, (), _measured, rows, partial(_totals, reach), guesses))
        # What a sample took for a cluster may prove too small once its rows are counted.
        order = largest_first(totals.masses[1:])
        order = order[totals.masses[1:][order] >= _least_mass(summary, settings)]
        moves = totals.offsets[order + 1] / totals.masses[order + 1, None]
        spreads = totals.squares[order + 1] - totals.masses[order + 1] * squared_lengths(moves)
        means, numbers = guesses[order + 1] + moves, _numbers(order, k)
        model = cls(
            metric=settings.metric,
            alpha=settings.alpha,
            points=summary.points,
            point_clusters=numbers[found.clusters],
            point_heights=found.falls,
            cluster_reaches=found.reaches[order],
            cluster_peaks=found.peaks[order],
            cluster_means=means,
            cluster_centers=space.rows(space.nearest_inside(means)),
            centroids=None,
            medoids=None,
            cluster_sizes=totals.sizes[order + 1],
            inertia=max(0.0, float(spreads.sum())),
            n_iter=1,
        )
        by_row = ByRow(joined(totals.strengths), None if summary.step else tree)
        for tile, own in enumerate(totals.labels):  # one at a time, which spares a copy of all
            totals.labels[tile] = numbers[own]
        labels = joined(totals.labels)
        if labels is not None and by_row.strengths is not None:
            by_row.strengths[labels < 0] = 0
        model = model._with_centers(settings.store_centers, summary.masses)
        return Result(model, labels, by_row)  # type: ignore[arg-type]

    def _with_centers(self, wanted: str | None, masses: np.ndarray) -> Self:
        if wanted is None:
            return self
        space, labels, k = SPACES[self.metric], self.point_clusters, len(self.cluster_sizes)
        weights = masses * self.reach().members(self.points).strengths
        centroids, changes = weighted_means(self.points, labels + 1, weights, k + 1)[0][1:], {}
        if wanted != "medoid":
            changes["centroids"] = space.rows(centroids)
        if wanted != "centroid":
            changes["medoids"] = space.rows(
                medoids_of(space, self.points, labels, weights, centroids)
            )
        return replace(self, **changes)  # type: ignore[arg-type]

    def attributes(self) -> dict[str, Any]:
        return {**super().attributes(), "n_clusters_": len(self.cluster_sizes)}

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        need(shapes["e"] == shapes["d"] + (self.metric == "haversine"), "points_")
        need(np.isfinite(self.points).all(), "points_")
        need(-1 <= self.point_clusters.min() <= self.point_clusters.max() < shapes["k"], "points_")

    def reordered(self, order: np.ndarray) -> Self:
        clusters = _numbers(order, len(self.cluster_sizes))[self.point_clusters]
        return replace(super().reordered(order), point_clusters=clusters)

    def reach(self) -> Reach:
        clusters = self.point_clusters.astype(np.int32, copy=False)
        found = Selection(clusters, self.point_heights, self.cluster_reaches, self.cluster_peaks)
        return Reach(SPACES[self.metric], self.points, found, self.alpha)

    def index(self, dtype: Any) -> Index:
        index = DensityIndex(self.reach(), self.cluster_means, self.points.mean(axis=0)[None])
        return Tiled(index, self.points.shape[1] + 8)


def _numbers(order: np.ndarray, k: int) -> np.ndarray:
    """Each cluster's place in `order`, or -1. So is the last entry, which noise looks up."""
    numbers = np.full(k + 1, -1, np.int32)
    numbers[order] = np.arange(len(order))
    return numbers


def _least_mass(summary: Summary, settings: HDBSCANParameters) -> float:
    return settings.min_cluster_size * NEARLY if summary.step else np.finfo(float).tiny


def _refuse_unused(settings: HDBSCANParameters) -> None:
    if settings.alpha != 1 and settings.metric != "euclidean":
        raise InputError(f"alpha is for metric='euclidean', not {settings.metric!r}. Leave it out.")
    if settings.max_cluster_size is not None and settings.cluster_selection_method == "leaf":
        raise InputError("max_cluster_size is for cluster_selection_method='eom'. Leave it out.")
    if settings.metric == "haversine" and (settings.standardize or settings.pca is not None):
        raise InputError("metric='haversine' needs its angles as they are: no standardize or pca.")


def _check_enough(rows: Rows, summary: Summary, settings: HDBSCANParameters) -> None:
    wanted, mass = settings.min_samples or settings.min_cluster_size, summary.masses.sum()
    if wanted * NEARLY > mass:
        name = "min_samples" if settings.min_samples else "min_cluster_size"
        raise InputError(
            f"{name}={wanted} is above the number of rows in {rows.origin.name} "
            f"(n_samples={mass:.10g}). A row counts as often as its weight says."
        )


def _measured(rows: Rows, totals: Any, guesses: np.ndarray) -> tuple[Any, ...]:
    """One pass. A tile is large enough to repay its sums."""
    function = partial(totals, guesses, rows.keeps_labels, rows.keeps_results)
    return sum_in_tiles(rows, function, max(len(guesses), _TILE_VALUES // (rows.n_features + 2)))


def _totals(
    reach: Reach, guesses: np.ndarray, keep_labels: bool, keep_strengths: bool, chunk: Chunk
) -> tuple[Any, ...]:
    points, masses, count = reach.space.points(chunk), chunk.masses(), len(guesses)
    labels, strengths = reach.members(points)
    own, sums = labels + 1, np.zeros(guesses.shape)
    offsets = points - guesses.take(own, axis=0)
    add_by_label(offsets * masses[:, None], own, sums)
    return (
        np.bincount(own, minlength=count),
        np.bincount(own, masses, count),
        sums,
        np.bincount(own, masses * squared_lengths(offsets), count),
        [labels] * keep_labels,
        [strengths] * keep_strengths,
    )
