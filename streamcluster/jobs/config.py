"""A job's settings, from YAML, a dict or the command line. They are checked before any work."""

import numbers
import os
import re
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import fields
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from streamcluster.engine.cluster import connected
from streamcluster.engine.memory import Budget
from streamcluster.errors import InputError, StorageError, suggestion
from streamcluster.jobs.gates import Gates
from streamcluster.parameter_checks import algorithm_named, algorithms_taking, checked_value
from streamcluster.parameters import ALGORITHMS, SpectralParameters
from streamcluster.storage.location import Location
from streamcluster.table_options import Settings, TableOptions

_LARGEST_CONFIG = 16 << 20  # bytes; anything larger is the data, given by mistake
_DEEPEST = 8  # twice what any setting needs; an alias of itself has no end
_TOP_LEVEL = ("feature_dims", "variables", "standardize", "pca", "assign")  # parameters
_PLACEHOLDER = re.compile(r"\$\$(?=\{)|\$\{([^}]*)(\}?)")
_RUN_DATE = re.compile(r"run_date([-+]\d{1,4})?(?::(.+))?")


def as_day(given: Any) -> date:
    """A time of day may follow, as schedulers give one."""
    try:
        return date.fromisoformat(re.split("[T ]", str(given), flags=re.I)[0])
    except ValueError:
        raise InputError(f"The run date must look like 2027-01-31; got {given!r}.") from None


class ClusterOptions(Settings):
    """`cli.help.CLUSTER_HELP` says what each means."""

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
        return connected(**self.model_dump(include=set(ClusterOptions.model_fields)))


class JobConfig(TableOptions, ClusterOptions):
    input: Any = Field(repr=False, description="A path, pattern or URL, or a list of files.")
    output: Any = Field(description="The folder or URL for runs.")
    mode: Literal["retrain", "score"] = Field(
        default="retrain", description="Whether to fit anew, or to label with a frozen model."
    )
    model: Any = Field(
        default=None,
        description="For scoring: a model file, run or output folder. By default the current run.",
    )
    algorithm: str = Field(default="kmeans", description=f"One of {', '.join(ALGORITHMS)}.")
    n_clusters: Any = Field(
        default=None,
        description="A number, or auto. For gmm it sets n_components; hdbscan refuses it.",
    )
    seed: Annotated[int, Field(ge=0)] = Field(
        default=0, description="The estimator's random_state."
    )
    memory_limit: int | str | None = Field(
        default=None, description="Most memory for rows, in bytes or like 2GB."
    )
    weight: Annotated[str, Field(min_length=1)] | None = Field(
        default=None,
        description="What weighs each row: a column, a cube's variable or coordinate, or cos(lat).",
    )
    carry: list[Annotated[str, Field(min_length=1)]] = []
    describe: list[Annotated[str, Field(min_length=1)]] = []
    top: Annotated[int, Field(ge=1)] | None = None
    exemplars: Annotated[int, Field(ge=1, le=1000)] | None = None  # of each segment
    partition: bool = False
    parameters: dict[str, Any] = Field(
        default={}, description="The estimator's other parameters, such as {linkage: average}."
    )
    names: dict[int, str] = Field(
        default={}, description="Names of segments, as in {0: Regulars}. Later runs remember them."
    )
    gates: Gates = Field(default=Gates(), description="Limits that hold a run back.")
    keep_runs: Annotated[int, Field(ge=1)] | None = Field(
        default=None, description="How many of the latest runs stay. By default all do."
    )
    write_to: Any = Field(None, repr=False)  # it may hold a password
    write_table: str | None = None
    run_date: Annotated[
        date,
        BeforeValidator(as_day),
        Field(
            default_factory=date.today, description="The day that the run is for; by default today."
        ),
    ]

    @model_validator(mode="before")
    @classmethod
    def _gather_parameters(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        rest, inner = dict(given), given.get("parameters", {})
        outer = {key: rest.pop(key) for key in _TOP_LEVEL if key in rest}
        if not outer or not isinstance(inner, dict):
            return rest
        if twice := outer.keys() & inner.keys():
            raise ValueError(f"Give {min(twice)} at the top level or under parameters, not both.")
        return rest | {"parameters": inner | outer}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not isinstance(self.output, str | os.PathLike) or not os.fspath(self.output):
            raise ValueError("output must be a folder or URL.")
        Budget(self.memory_limit)
        if not isinstance(self.model, str | os.PathLike | Location | None):
            raise ValueError("model must be a path or URL.")
        if not isinstance(self.n_clusters, numbers.Number | str | None):
            raise ValueError("n_clusters must be a number, or auto.")
        if own := {"checkpoint", "table"} & set(self.parameters):
            raise ValueError(f"A job sets the parameter {min(own)} itself.")
        if self.parameters.get("warm_start"):
            raise ValueError("warm_start is for an estimator that is fitted again, not for a job.")
        if self.mode == "retrain" and self.parameters.get("half_life") is not None:
            raise ValueError("half_life is for partial_fit, which a job does not call.")
        for key, parameter in (("seed", "random_state"), ("memory_limit", "memory_limit")):
            if key in self.model_fields_set and parameter in self.parameters:
                raise ValueError(f"Give {key} or the parameter {parameter}, not both.")
        if self.mode == "retrain":
            if self.model is not None:
                raise ValueError("model is only for mode: score.")
            kind = algorithm_named(self.algorithm, self.parameters)[1]
            self._check_k()
            for name, value in self.estimator_parameters().items():
                if (name, value) != ("n_clusters", "auto"):
                    checked_value(kind, name, value)
        return self

    @property
    def _k_name(self) -> str | None:
        """The algorithm's own name for the number of clusters, if it takes one."""
        kind = ALGORITHMS[self.algorithm][1]
        return kind.k_name if kind.k_name in {field.name for field in fields(kind)} else None

    def _check_k(self) -> None:
        inner = {self._k_name or "", "distance_threshold"} & set(self.parameters)
        if self._k_name is None:
            if self.n_clusters is not None:
                raise ValueError(
                    f"{self.algorithm} finds the number of clusters itself: leave out n_clusters "
                    "(-k), and set min_cluster_size."
                )
        elif self.n_clusters is None and not inner:
            raise ValueError("n_clusters (-k) is needed: a number, or auto.")
        elif self.n_clusters is not None and inner:
            raise ValueError(f"Give n_clusters (-k) or the parameter {min(inner)}, not both.")

    @classmethod
    def _advice(cls, key: str) -> str:
        if renamed := {"k": "n_clusters", "random_state": "seed"}.get(key):
            return f" Did you mean {renamed!r}?"
        if algorithms_taking(key):
            return " It belongs under parameters."
        return suggestion(key, [*cls.model_fields, *_TOP_LEVEL])

    def as_given(self) -> dict[str, Any]:
        """Without the run's date, which a model must not keep."""
        return {key: value for key, value in super().as_given().items() if key != "run_date"}

    def estimator_parameters(self) -> dict[str, Any]:
        """For retraining. `table` is always a dict, so that a frame of numbers is prepared too."""
        unused = {"exclude": [*self.exclude, *self.describe]} if self.describe else {}
        shared = {"memory_limit": self.memory_limit, "table": self.as_given() | unused}
        k = {self._k_name: self.n_clusters} if self._k_name else {}
        return shared | k | {"random_state": self.seed} | self.parameters

    def estimator_settings(self) -> tuple[Any, bool]:
        """Validated, and whether the job must choose k first, which spectral fits do themselves."""
        from streamcluster.fitting.settings import validated

        kind, given = ALGORITHMS[self.algorithm][1], self.estimator_parameters()
        must_choose = given.get(kind.k_name) == "auto" and not issubclass(kind, SpectralParameters)
        if must_choose:
            if limits := [key for key in ("size_min", "size_max") if given.get(key) is not None]:
                raise InputError(f"{limits[0]} needs a number of clusters, not n_clusters 'auto'.")
            if not isinstance(given.get("init", ""), str):
                raise InputError("An array as init needs a number of clusters, not 'auto'.")
            given[kind.k_name] = 2  # until then
        return validated(kind, kind(**given)), must_choose


def load_config(config: Any, run_date: date | str | None = None) -> JobConfig:
    """From a dict, or from a YAML file, whose placeholders are filled in.

    A `run_date` that is given here comes before the config's own.
    """
    dated = {"run_date": as_day(run_date)} if run_date else {}
    if isinstance(config, dict | JobConfig):
        return JobConfig.parse(config, "Settings").model_copy(update=dated)
    import yaml

    where = Location.of(config)
    try:
        text = where.head(_LARGEST_CONFIG)
    except StorageError:
        raise
    except OSError as error:
        reason = error.strerror or "no such file"
        raise InputError(f"Cannot read the config {where}: {reason}.") from None
    if len(text) == _LARGEST_CONFIG:
        raise InputError(f"{where} is too large to be a config.")
    try:
        content, tree = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", "not text")
        raise InputError(f"{where} is not YAML{line}: {problem}.") from None
    except Exception as error:  # PyYAML lets Python's own through, as for the date 2027-02-30
        raise InputError(f"{where} holds a value that YAML cannot read: {error}.") from None
    if tree is None or not isinstance(content, dict):
        raise InputError(
            f"{where} must hold keys and values, such as input, output and n_clusters."
        )
    _check_keys(tree, where)
    today = date.today()
    day = as_day(run_date or _filled(content.get("run_date"), today, where) or today)
    settings = JobConfig.parse(_filled(content | {"run_date": day}, day, where), str(where))
    if not isinstance(settings.input, str | list) or not settings.input:
        raise InputError(f"{where}: input must be a path, pattern or URL.")
    return settings


def _check_keys(node: Any, where: Location, depth: int = 0) -> None:
    """YAML would keep only the last of two equal keys."""
    if depth > _DEEPEST:
        raise InputError(f"{where} nests too deeply at line {node.start_mark.line + 1}.")
    children = node.value if node.id == "sequence" else []
    if node.id == "mapping":
        keys = Counter(str(key.value) for key, _ in node.value)
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise InputError(f"{where} gives {repeated[0]} twice.")
        children = [value for _, value in node.value]
    for child in children:
        _check_keys(child, where, depth + 1)


def _filled(value: Any, day: date, where: Location) -> Any:
    """After parsing, so that a variable's text can never become YAML."""
    if isinstance(value, dict):
        return {key: _filled(item, day, where) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, day, where) for item in value]

    def fill(match: re.Match[str]) -> str:
        if match[1] is None:
            return "$"
        name, has_default, default = match[1].partition(":-")
        if match[2] and "${" not in match[1] and (dated := _RUN_DATE.fullmatch(match[1])):
            try:
                return (day + timedelta(int(dated[1] or 0))).strftime(dated[2] or "%Y-%m-%d")
            except (OverflowError, ValueError) as error:
                raise InputError(f"{where} cannot fill in {match[0]!r}: {error}.") from None
        malformed = not match[2] or "${" in match[1] or not name.isprintable()
        if malformed or re.match(r"run_date\b", name):
            raise InputError(
                f"{where} cannot fill in the placeholder {name[:40]!a}: write ${{NAME}}, "
                "${NAME:-default} or ${run_date-1:%Y/%m}, none inside another. $${ is plain text."
            )
        if not os.environ.get(name) and not has_default:
            raise InputError(f"{where} needs the environment variable {name}, which is not set.")
        return os.environ.get(name) or default

    return _PLACEHOLDER.sub(fill, value) if isinstance(value, str) else value
