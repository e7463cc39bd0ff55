"""The number of components, by the Bayesian information criterion (Schwarz 1978) on the sample."""

import math
from dataclasses import dataclass, replace
from typing import Any

from streamcluster.algorithms.mixtures.em import n_parameters
from streamcluster.algorithms.mixtures.sample import Sample, sample_for
from streamcluster.algorithms.mixtures.search import Candidate, improved, merged, settled
from streamcluster.algorithms.mixtures.start import given_parts, seeded
from streamcluster.algorithms.model import Model, Result
from streamcluster.engine.loop import Loop
from streamcluster.engine.rows import Rows
from streamcluster.errors import InputError
from streamcluster.parameters import MixtureChoosingParameters, MixtureParameters

_STRONG_EVIDENCE = 10  # a difference in BIC (Kass and Raftery 1995)
# In BIC for each row. On many rows, the slightest misfit of a Gaussian's shape is strong evidence.
_WORTH_A_CHANGE = 0.01
MOST_VALUES = 1 << 24  # in all components' sums: 134 MB
_COPIES = (
    24  # of those sums: a search doubles them, and a pass holds some for each level of a merge
)


def check_size(rows: Rows, k: int, settings: MixtureParameters) -> None:
    d, kind = rows.n_features, settings.covariance_type
    values = k * d * (d if kind in ("full", "tied") else 1)
    purpose = f"A mixture of {k} {kind} components in {d:,} columns"
    remedy = "use pca, fewer components or covariance_type='diag'"
    if values > MOST_VALUES:
        raise InputError(f"{purpose} sums {values:,} values, above {MOST_VALUES:,}: {remedy}.")
    rows.require(8 * _COPIES * values, purpose, remedy)


def bic(likelihood: float, count: float, parameters: int) -> float:
    """Of `count` rows with this mean log-likelihood."""
    return parameters * math.log(count) - 2 * count * likelihood


def bic_of(found: Candidate, sample: Sample) -> float:
    """Raised where components have so few rows that they overfit more than BIC assumes."""
    parameters = n_parameters(sample.family.covariance_type, *found.mixture.means.shape)
    count = float(sample.few.masses().sum())
    excess = max(0.0, count * float(found.likelihood - found.merit) - parameters)
    return bic(found.likelihood, count, parameters) + 2 * excess


def ladder(sample: Sample, most: int, settings: MixtureParameters, loop: Loop) -> list[Candidate]:
    """A mixture for each k from 1 on. Each comes from merging a pair of the next."""
    rungs = [settled(sample, seeded(sample, most, settings.init_params, loop))]
    searched: set[int] = set()
    k = len(rungs[0].mixture.weights)
    rungs *= k
    while k not in searched:  # a search at the best k may make a smaller one better
        searched.add(k)
        if settings.local_search:
            rungs[k - 1] = improved(sample, rungs[k - 1], loop.inner(f"k={k}"))
        for fewer in range(k - 1, 0, -1):
            found = settled(sample, merged(sample, rungs[fewer].mixture, 1))
            if len(searched) > 1 and found.merit <= rungs[fewer - 1].merit:
                break
            rungs[fewer - 1] = found
        k = len(min(rungs, key=lambda own: bic_of(own, sample)).mixture.weights)
    return rungs


def ladders(sample: Sample, most: int, settings: MixtureParameters, loop: Loop) -> list[Candidate]:
    """The best rungs of `n_init` ladders."""
    each = (
        ladder(sample, most, settings, loop.inner(f"restart {i}")) for i in range(settings.n_init)
    )
    return [max(rungs, key=lambda own: own.merit) for rungs in zip(*each, strict=False)]


@dataclass(frozen=True, kw_only=True)
class Choice(Model):
    """What each k was like, for a job that weighs it against the k that it had."""

    table: list[dict[str, Any]]  # from k=1 on
    best_k: int  # of those that were asked for
    n_rows: float  # that the sample is worth

    @classmethod
    def fit(cls, rows: Rows, settings: MixtureChoosingParameters, loop: Loop) -> Result:
        given_parts(replace(settings, n_components="auto"), rows.n_features)  # refuses any
        most = min(max(settings.ks), rows.n_rows)
        check_size(rows, most, settings)
        sample = sample_for(rows, most, settings, loop)

        def criteria() -> list[dict[str, Any]]:
            rungs = enumerate(ladders(sample, most, settings, loop), 1)
            return [
                {"k": k, "bic": bic_of(own, sample), "log_likelihood": own.likelihood}
                for k, own in rungs
            ]

        table, least = loop.once("searching each k", criteria), min(settings.ks)
        if len(table) < least:
            raise InputError(
                f"{rows.origin.name} has fewer distinct rows than the least k, {least}."
            )
        best = min(table[least - 1 :], key=lambda own: own["bic"])["k"]
        return Result(cls(table=table, best_k=best, n_rows=float(sample.few.masses().sum())))

    def is_clearly_better(self, k: int, other: int) -> bool:
        if other > len(self.table):
            return True
        gain = self.table[other - 1]["bic"] - self.table[k - 1]["bic"]
        return gain > max(_STRONG_EVIDENCE, _WORTH_A_CHANGE * self.n_rows)

    def as_dict(self, n_passes: int) -> dict[str, Any]:
        """For JSON."""
        has_structure = self.table[self.best_k - 1]["bic"] < self.table[0]["bic"]
        verdict = f"k={self.best_k} has the lowest BIC."
        if not has_structure:
            verdict += " But the data shows no clear structure: one Gaussian fits it better still."
        elif self.best_k == len(self.table):
            verdict += " It is the largest that was tried, so try more."
        found = {"best_k": self.best_k, "has_structure": has_structure, "verdict": verdict}
        return found | {"n_passes": n_passes, "table": self.table}
