"""Command-line options made from the definitions of parameters and table settings."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from streamcluster.cli.help import CLUSTER_HELP, OUTPUTS, TABLE_HELP, WEIGHT_HELP
from streamcluster.errors import InputError
from streamcluster.parameters import ALGORITHMS

_GAPS = ("missing_chunks", "missing_values", "gaps")
_TEXT = ("closing_rows", "delimiter", "encoding", "header_row", "decimal", "date_order")
_WAREHOUSE = ("sheet", "query", "table_version")
# For every command that reads input.
READING = (*CLUSTER_HELP, "memory_limit", *_GAPS, *_TEXT, *_WAREHOUSE)
CUBE = ("feature_dims", "variables")
PROJECTION = ("standardize", "pca")
_FLAGS = ("standardize", "partition")
_LISTS = ("columns", "exclude", "missing_values", "carry", "describe")
_REPEATABLE = (*_LISTS, *CUBE, "rename")  # `--exclude a --exclude b` is `--exclude a,b`


def _parameter_options() -> dict[str, Any]:
    fields: dict[str, dict[str, Any]] = {}
    for algorithm, (_, kind) in ALGORITHMS.items():
        for field in dataclasses.fields(kind):
            if field.metadata["option"] != "-":
                fields.setdefault(field.name, {})[algorithm] = field
    options = {}
    for name, users in fields.items():
        by_help: dict[str, list[str]] = {}
        for algorithm, field in users.items():
            default = (
                "" if field.default is None or name in _FLAGS else f" [default: {field.default}]"
            )
            by_help.setdefault(field.metadata["help"] + default, []).append(algorithm)
        help = " ".join(
            text if len(own) == len(ALGORITHMS) else f"For {', '.join(own)}: {text}"
            for text, own in by_help.items()
        )
        flag = field.metadata["option"] or "--" + name.replace("_", "-")
        options[name] = typer.Option(flag, help=help, metavar="A,B" if name in CUBE else "VALUE")
    return options


def with_options(*only: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's `**options` by one for each table setting and parameter, or `only` these.

    Values stay text, or None when not given: the config parses and checks them.
    """
    table = {
        name: typer.Option(help=text, metavar="A,B" if name in _LISTS else "VALUE")
        for name, text in (TABLE_HELP | OUTPUTS | CLUSTER_HELP).items()
    }
    table["weight"] = typer.Option(help=WEIGHT_HELP, metavar="NAME")
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [
        inspect.Parameter(name, keyword, default=None, annotation=Annotated[_kind(name), option])
        for name, option in (table | _parameter_options()).items()
        if not only or name in only
    ]

    def decorate(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*own, *added])
        return command

    return decorate


def _kind(name: str) -> Any:
    return (bool if name in _FLAGS else list[str] if name in _REPEATABLE else str) | None


def sort_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those given, as table and output settings, and estimator parameters."""
    given = {name: value for name, value in options.items() if value is not None}
    given |= {name: ",".join(value) for name, value in given.items() if isinstance(value, list)}
    table = {name: given.pop(name) for name in (*TABLE_HELP, *OUTPUTS) if name in given}
    for name in set(_LISTS) & set(table):
        table[name] = [item.strip() for item in table[name].split(",") if item.strip()]
    if "rename" in table:
        table["rename"] = _pairs(table["rename"])
    if table.get("delimiter") in ("\\t", "tab"):
        table["delimiter"] = "\t"
    return table, given


def _pairs(text: str) -> dict[str, str]:
    pairs = [[name.strip() for name in pair.split("=")] for pair in text.split(",")]
    if not all(len(pair) == 2 and all(pair) for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise InputError(f"--rename must look like OLD=NEW,OLD=NEW, each name once; got {text!r}.")
    return dict(pairs)


def cluster_of(parameters: dict[str, Any]) -> Any:
    """Take out the cluster options, and give a context in which that cluster is current."""
    from streamcluster.jobs.config import ClusterOptions

    chosen = {name: parameters.pop(name) for name in CLUSTER_HELP if name in parameters}
    return ClusterOptions.parse(chosen, "Settings").connected()


def job_settings(options: dict[str, Any]) -> dict[str, Any]:
    table, parameters = sort_options(options)
    same = ("memory_limit", "weight", *CLUSTER_HELP)
    renamed = {"random_state": "seed", **{name: name for name in same}}
    shared = {key: parameters.pop(name) for name, key in renamed.items() if name in parameters}
    return {**table, **shared, "parameters": parameters}
