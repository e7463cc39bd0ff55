"""Command-line options made from the parameter definitions."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from streamcluster.parameters import ALGORITHMS


def with_parameters(*only: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's `**parameters` by an option for each, or for `only` these.

    Values stay text, or None when not given: the estimator parses and checks them.
    """
    fields: dict[str, dict[str, Any]] = {}
    for algorithm, (_, kind) in ALGORITHMS.items():
        for field in dataclasses.fields(kind):
            if field.metadata["option"] != "-" and (not only or field.name in only):
                fields.setdefault(field.name, {})[algorithm] = field

    def option(name: str) -> inspect.Parameter:
        field = next(iter(fields[name].values()))
        flag = field.metadata["option"] or "--" + name.replace("_", "-")
        users = "" if len(fields[name]) == len(ALGORITHMS) else f" For {', '.join(fields[name])}."
        shared = len({f.default for f in fields[name].values()}) == 1 and field.default is not None
        info = typer.Option(
            flag,
            help=field.metadata["help"] + users,
            metavar="VALUE",
            show_default=str(field.default) if shared else False,
        )
        annotation = Annotated[str | None, info]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def decorate(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*own, *map(option, fields)])
        return command

    return decorate


def given(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None}
