"""A job's settings, from YAML, a dict or the command line. They are checked before any work."""

import os
import re
from contextlib import AbstractContextManager
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from streamcluster.engine.cluster import connected
from streamcluster.engine.memory import Budget
from streamcluster.errors import InputError
from streamcluster.jobs.gates import Gates
from streamcluster.parameters import CLUSTER_HELP, algorithm_named, algorithms_taking, checked_value
from streamcluster.storage.location import Location
from streamcluster.table_options import Settings, TableOptions

_PLACEHOLDER = re.compile(r"\$\$(?=\{)|\$\{([^}]*)\}")
_RUN_DATE = re.compile(r"run_date([-+]\d{1,4})?(?::(.+))?")


class ClusterOptions(Settings):
    """`parameters.CLUSTER_HELP` says what each means."""

    scheduler: str | None = None
    workers: Annotated[int, Field(ge=1, le=512)] | None = None
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.scheduler and self.workers:
            raise ValueError("Give scheduler or workers, not both.")
        if (self.tls_ca or self.tls_cert or self.tls_key) and not self.scheduler:
            raise ValueError("The TLS files need a scheduler.")
        return self

    def connected(self) -> AbstractContextManager[None]:
        return connected(**self.model_dump(include=set(CLUSTER_HELP)))


class JobConfig(TableOptions, ClusterOptions):
    input: Any = Field(repr=False)
    output: Any
    mode: Literal["retrain", "score"] = "retrain"
    model: Any = None  # for scoring; by default the output's current run
    algorithm: str = "kmeans"
    n_clusters: Any = None
    seed: Annotated[int, Field(ge=0)] = 0
    memory_limit: int | str | None = None
    parameters: dict[str, Any] = {}
    names: dict[int, str] = {}
    gates: Gates = Gates()
    keep_runs: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not isinstance(self.output, str | os.PathLike) or not os.fspath(self.output):
            raise ValueError("output must be a folder or URL.")
        Budget(self.memory_limit)
        if self.mode == "retrain":
            if self.model is not None:
                raise ValueError("model is only for mode: score.")
            inner = {"n_clusters", "distance_threshold"} & set(self.parameters)
            if self.n_clusters is None and not inner:
                raise ValueError("n_clusters (-k) is needed: a number, or auto.")
            if self.n_clusters is not None and inner:
                raise ValueError(f"Give n_clusters (-k) or the parameter {min(inner)}, not both.")
            if own := {"checkpoint", "table"} & set(self.parameters):
                raise ValueError(f"A job sets the parameter {min(own)} itself.")
            kind = algorithm_named(self.algorithm, self.parameters)[1]
            for name, value in self.estimator_parameters().items():
                if (name, value) != ("n_clusters", "auto"):
                    checked_value(kind, name, value)
        return self

    @classmethod
    def _advice(cls, key: str) -> str:
        if renamed := {"k": "n_clusters", "random_state": "seed"}.get(key):
            return f" Did you mean {renamed!r}?"
        return " It belongs under parameters." if algorithms_taking(key) else super()._advice(key)

    def estimator_parameters(self) -> dict[str, Any]:
        table = self.model_dump(include=set(TableOptions.model_fields), exclude_defaults=True)
        shared = {
            "memory_limit": self.memory_limit,
            "table": table or (None if self.mode == "score" else {}),
        }
        if self.mode == "score":
            return shared | {
                name: self.parameters[name] for name in {"missing_chunks"} & set(self.parameters)
            }
        return shared | {"n_clusters": self.n_clusters, "random_state": self.seed} | self.parameters


def load_config(config: Any, run_date: date | str | None = None) -> JobConfig:
    """From a dict, or from a YAML file, whose placeholders are filled in."""
    if isinstance(config, dict | JobConfig):
        return JobConfig.parse(config, "Settings")
    import yaml

    where = Location.of(config)
    try:
        day = date.fromisoformat(str(run_date or date.today())[:10])
    except ValueError:
        raise InputError(f"The run date must look like 2027-01-31; got {run_date!r}.") from None
    try:
        text = where.read()
        content, tree = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except OSError as error:
        raise InputError(
            f"Cannot read the config {where}: {error.strerror or 'no such file'}."
        ) from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", "not text")
        raise InputError(
            f"{where} is not YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}."
        ) from None
    if tree is None or not isinstance(content, dict):
        raise InputError(
            f"{where} must hold keys and values, such as input, output and n_clusters."
        )
    keys = [key.value for key, _ in tree.value]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{where} gives {repeated[0]} twice.")
    return JobConfig.parse(_filled(content, day, where), str(where))


def _filled(value: Any, day: date, where: Location) -> Any:
    """After parsing, so that a variable's text can never become YAML."""
    if isinstance(value, dict):
        return {key: _filled(item, day, where) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, day, where) for item in value]

    def fill(match: re.Match[str]) -> str:
        if match[1] is None:
            return "$"
        if dated := _RUN_DATE.fullmatch(match[1]):
            return (day + timedelta(int(dated[1] or 0))).strftime(dated[2] or "%Y-%m-%d")
        name, has_default, default = match[1].partition(":-")
        if not os.environ.get(name) and not has_default:
            raise InputError(f"{where} needs the environment variable {name}, which is not set.")
        return os.environ.get(name) or default

    return _PLACEHOLDER.sub(fill, value) if isinstance(value, str) else value
