"""The model of `PCA`. Its mathematics is in `components`, which the `pca` step shares."""

from dataclasses import dataclass

import numpy as np

from streamcluster.algorithms.model import Model, Result, stored
from streamcluster.components.moments import gather_moments
from streamcluster.components.principal import check_count, check_mass, principal
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.parameters import PCAParameters


@dataclass(frozen=True, kw_only=True)
class Components(Model):
    mean: np.ndarray = stored("f d")
    components: np.ndarray = stored("f k d")
    explained_variance: np.ndarray = stored("f k")
    explained_variance_ratio: np.ndarray = stored("f k")
    singular_values: np.ndarray = stored("f k")
    noise_variance: float = stored("number")
    n_samples: int = stored("count")

    @classmethod
    def fit(cls, rows: Rows, settings: PCAParameters, loop: Loop) -> Result:
        wanted, d = settings.n_components, rows.n_features
        check_count("n_components", wanted, rows.n_rows, d)

        def learn() -> dict[str, object]:
            moments = gather_moments(rows)
            check_mass(moments, rows.origin.name)
            check_count("n_components", wanted, moments.count, d)
            found = principal(rows, moments, np.ones(d), wanted)
            model = cls(
                mean=moments.mean,
                components=found.components,
                explained_variance=found.variances,
                explained_variance_ratio=found.ratios,
                singular_values=np.sqrt(found.variances * moments.freedom),
                noise_variance=found.noise,
                n_samples=rows.n_rows,
            )
            return model.attributes()

        return Result(cls.of(loop.once("components", learn), settings))

    def deviations(self) -> np.ndarray:
        """What whitening divides by: 1 along components that hold only rounding errors."""
        variances = self.explained_variance
        real = variances > len(self.mean) * np.finfo(np.float64).eps * variances.max()
        return np.sqrt(np.where(real, variances, 1))
