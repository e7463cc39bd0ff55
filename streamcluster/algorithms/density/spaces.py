"""Each metric as a rising function of the straight distance between points, which a tree needs."""

import numpy as np

from streamcluster.errors import InputError
from streamcluster.sources.base import Chunk

_ROUNDING = 1 + 1e-6  # float32's pi is above the true one


class Space:
    """The Euclidean one, in which a row is its own point."""

    def points(self, chunk: Chunk) -> np.ndarray:
        return np.ascontiguousarray(chunk.X, np.float64)

    def rows(self, points: np.ndarray) -> np.ndarray:
        return points

    def nearest_inside(self, means: np.ndarray) -> np.ndarray:
        """The points of this space that stand for means of its points."""
        return means

    def distances(self, squares: np.ndarray) -> np.ndarray:
        """From squared straight distances."""
        return np.sqrt(squares)


class Directions(Space):
    """For the cosine metric, whose rows are prepared to have length 1."""

    def nearest_inside(self, means: np.ndarray) -> np.ndarray:
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        return means / np.where(lengths > 0, lengths, 1)

    def distances(self, squares: np.ndarray) -> np.ndarray:
        return squares / 2


class Globe(Directions):
    """For the haversine metric: latitude and longitude in radians, as points of the unit sphere."""

    def points(self, chunk: Chunk) -> np.ndarray:
        if chunk.X.shape[1] != 2:
            raise InputError(
                "metric='haversine' needs two columns, latitude and then longitude; got "
                f"{chunk.X.shape[1]}. For a table, name them with columns (--columns)."
            )
        latitudes, longitudes = angles = chunk.X.T.astype(np.float64)
        beyond = (np.abs(angles.T) > _ROUNDING * np.array([np.pi / 2, 2 * np.pi])).any(axis=1)
        if beyond.any():
            raise InputError(
                "metric='haversine' needs latitude and then longitude, in radians, but a row is "
                f"{chunk.X[beyond.argmax()].tolist()}. Convert degrees with numpy.radians. For a "
                "table in degrees, leave out the metric and give its two columns the types "
                "latitude and longitude, under features in the config."
            )
        ring = np.cos(latitudes)
        return np.stack(
            [ring * np.cos(longitudes), ring * np.sin(longitudes), np.sin(latitudes)], axis=1
        )

    def rows(self, points: np.ndarray) -> np.ndarray:
        x, y, z = points.T
        return np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], axis=1)

    def distances(self, squares: np.ndarray) -> np.ndarray:
        return 2 * np.arcsin(np.minimum(np.sqrt(squares) / 2, 1))


SPACES = {"euclidean": Space(), "cosine": Directions(), "haversine": Globe()}
