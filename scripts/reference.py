"""Write `docs/reference/` from the code: `make reference`.

The wording lives beside what it describes: in `parameters.py`, docstrings, the commands' options
and the fields of `JobConfig`. Types are put into words here, as their `repr` varies with Python.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import typer

import streamcluster
from streamcluster import parameters
from streamcluster.cli.commands import app
from streamcluster.cli.help import CLUSTER_HELP, OUTPUTS, TABLE_HELP
from streamcluster.estimators.base import Estimator
from streamcluster.jobs import config
from streamcluster.jobs.gates import Gates
from streamcluster.table_options import ColumnOptions, TableOptions

FOLDER = Path(__file__).parents[1] / "docs/reference"
NOTICE = "<!-- Written by `make reference`. Change the code's wording, not this file. -->"
NOUNS = {int: "whole number", float: "number", str: "text", bool: "true or false", date: "date"}
NOUNS |= {list: "list", dict: "mapping", Callable: "function"}
BOUNDS = {"ge": "from", "gt": "above", "le": "up to", "lt": "below"}


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    lines = [header, " | ".join("---" for _ in header.split("|")), *map(" | ".join, cells)]
    return "\n".join(f"| {line} |" for line in lines)


def prose(text: str) -> str:
    """Help that was written for a terminal, with what Markdown would swallow escaped."""
    text = re.sub(r"\[default: (.*?)\]", r"Default: \1.", text)
    return re.sub(r"`[^`]*`|([*<])", lambda found: rf"\{found[1]}" if found[1] else found[0], text)


def contents(names: Iterable[str]) -> str:
    return ", ".join(f"[`{name}`](#{name.lower()})" for name in names) + "."


def allowed(kind: Any) -> str:
    """The values of a type, in words. Empty where only the help can say."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return ", or ".join(filter(None, map(allowed, inner)))
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in inner)
    if origin is Annotated:
        limits = [limit for note in inner[1:] for limit in getattr(note, "metadata", [note])]
        bounds = [
            f"{word} {getattr(limit, bound):,.10g}"
            for limit in limits
            for bound, word in BOUNDS.items()
            if hasattr(limit, bound)
        ]
        return " ".join([allowed(inner[0]), *bounds])
    return NOUNS.get(origin or kind, "")


def parameter_table(kind: type, shown: Callable[[str], bool]) -> str:
    types = get_type_hints(kind, include_extras=True)
    fields = sorted(dataclasses.fields(kind), key=lambda field: field.kw_only is True)
    rows = [
        (f"`{f.name}`", f"`{f.default!r}`", allowed(types[f.name]), prose(f.metadata["help"]))
        for f in fields
        if shown(f.name)
    ]
    return table("Parameter | Default | Values | Meaning", rows)


def attribute_table(estimator: type) -> str:
    """From the docstring's last section: lines of names, each with its meaning below it."""
    section, rows = re.split(r"\nAttributes\n-+\n", inspect.getdoc(estimator))[1], []
    for entry in re.split(r"\n(?=\S)", section.strip()):
        head, _, meaning = entry.partition("\n")
        names, _, form = head.partition(" : ")
        rows.append((re.sub(r"\w+", r"`\g<0>`", names), form, prose(meaning)))
    return table("Attribute | Form | Meaning", rows)


def call(name: str, function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def members(estimator: type) -> dict[str, Any]:
    """Our own documented methods and fitted properties, without those of scikit-learn's bases."""
    found = {}
    for name, member in inspect.getmembers(estimator):
        function = member.fget if isinstance(member, property) and name.endswith("_") else member
        ours = inspect.isfunction(function) and function.__module__.startswith("streamcluster.")
        if ours and function.__doc__ and not name.startswith("_"):
            found[name] = member
    return found


def estimators_page() -> Iterator[str]:
    classes = {name: getattr(streamcluster, name) for name in parameters.ESTIMATORS}
    shared = {field.name for field in dataclasses.fields(parameters.InputParameters)}
    yield "# Estimators"
    yield "Import each from `streamcluster`. [Algorithms](../algorithms.md) helps to choose one."
    yield contents(classes)
    yield "## Shared parameters"
    yield "Every estimator takes these, and all but `PCA` take `pca`."
    yield parameter_table(parameters.Parameters, lambda name: True)
    yield "## Shared attributes"
    yield attribute_table(Estimator)

    methods = {name: members(estimator) for name, estimator in classes.items()}
    rows = {
        name: [
            (f"`{key}`" if isinstance(m, property) else call(key, m), prose(inspect.getdoc(m)))
            for key, m in own.items()
        ]
        for name, own in methods.items()
    }
    every = [row for own in rows.values() for row in own]
    common = [row for row in dict.fromkeys(every) if every.count(row) > 2]
    yield "## Shared methods"
    yield (
        "Each estimator's section says which of these it has. scikit-learn's `get_params` and "
        "`set_params` work on all, and `fit_predict` on the clusterers."
    )
    yield table("Method or property | What it gives", common)

    for name, estimator in classes.items():
        yield f"## {name}"
        yield prose(inspect.getdoc(estimator).partition("\nParameters\n")[0].strip())
        yield parameter_table(parameters.ESTIMATORS[name], lambda key: key not in {*shared, "pca"})
        yield attribute_table(estimator)
        if own := [row for row in rows[name] if row not in common]:
            yield table("Method | What it gives", own)
        has = [key for key, row in zip(methods[name], rows[name], strict=True) if row in common]
        yield f"It has the [shared](#shared-methods) {', '.join(f'`{key}`' for key in has)}."


def functions_page() -> Iterator[str]:
    names = [name for name in sorted(streamcluster.__all__) if name not in parameters.ESTIMATORS]
    yield "# Functions and errors"
    yield "Import each from `streamcluster`."
    yield contents(names)
    for name in names:
        member = getattr(streamcluster, name)
        yield f"## {name}"
        if inspect.isfunction(member):
            yield call(name, member)
        yield prose(inspect.getdoc(member))


def option_row(option: Any) -> tuple[str, str]:
    words = ", ".join(option.opts) if option.param_type_name == "option" else ""
    value = "" if getattr(option, "is_flag", False) else option.metavar or "VALUE"
    text = option.help or ""
    if not option.required and option.default:
        text += f" Default: {option.default}."
    if option.required and words:
        text += " Required."
    if option.envvar:
        text += f" Also read from `{option.envvar}`."
    return f"`{f'{words} {value}'.strip()}`", prose(text)


def commands_page() -> Iterator[str]:
    commands = typer.main.get_command(app).commands
    yield "# Commands"
    yield "`streamcluster COMMAND --help` prints the same. [Jobs](../jobs.md) has the exit codes."
    yield contents(commands)
    explained: dict[tuple[str, str], str] = {}  # a row, and the first command that has it
    for name, command in commands.items():
        arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
        yield f"## {name}"
        yield f"`{' '.join(['streamcluster', name, *arguments])} [OPTIONS]`"
        yield prose(inspect.cleandoc(command.help))
        rows = [option_row(each) for each in command.params if not each.hidden]
        if own := [row for row in rows if row not in explained]:
            yield table("Argument or option | Meaning", own)
        for earlier in dict.fromkeys(explained[row] for row in rows if row in explained):
            same = ", ".join(row[0] for row in rows if explained.get(row) == earlier)
            yield f"As for [`{earlier}`](#{earlier}): {same}."
        explained = dict.fromkeys(rows, name) | explained


def key_table(settings: Any, names: Iterable[str]) -> str:
    helps = TABLE_HELP | CLUSTER_HELP | OUTPUTS
    rows = []
    for name in names:
        field = settings.model_fields[name]
        plain = isinstance(field.default, int | float | str) and field.default != ""
        default = "required" if field.is_required() else f"`{field.default}`".lower() * plain
        meaning = field.description or helps[name]
        rows.append((f"`{name}`", default, allowed(field.rebuild_annotation()), prose(meaning)))
    return table("Key | Default | Values | Meaning", rows)


def config_page() -> Iterator[str]:
    job, cluster = config.JobConfig, config.ClusterOptions.model_fields
    reading = [name for name in TableOptions.model_fields if name != "run_date"]
    yield "# Config keys"
    yield "These are the keys of a [job's](../jobs.md#a-config-file) YAML file or dict."
    yield "## The job"
    own = [name for name in job.model_fields if name not in {*reading, *cluster}]
    yield key_table(job, sorted(own, key=lambda name: not job.model_fields[name].is_required()))
    lifted = ", ".join(f"`{name}`" for name in config._TOP_LEVEL)
    yield f"These [parameters](estimators.md) may also stand at the top level: {lifted}."
    yield "## Table settings"
    yield "These and `run_date` are also the keys of an estimator's [`table`](../tables.md)."
    yield key_table(job, reading)
    yield "## Features"
    yield "Under `features`, each column's name may have these keys."
    yield key_table(ColumnOptions, ColumnOptions.model_fields)
    yield "## Gates"
    yield "These go under `gates`. A run that fails one is [held back](../jobs.md#gates)."
    yield key_table(Gates, Gates.model_fields)
    yield "## Dask cluster"
    yield "Without these, a job runs on threads. See [clusters](../clusters.md)."
    yield key_table(job, cluster)


def pages() -> dict[Path, str]:
    parts = {
        "estimators": estimators_page(),
        "functions": functions_page(),
        "commands": commands_page(),
        "config": config_page(),
    }
    return {
        FOLDER / f"{name}.md": "\n\n".join([NOTICE, *own]) + "\n" for name, own in parts.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
