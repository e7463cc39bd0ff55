"""Which columns and settings apply to a table. What cannot apply is refused."""

import difflib
import logging
import re

from streamcluster.errors import InputError, suggestion
from streamcluster.features import text
from streamcluster.features.encoding import Features
from streamcluster.features.values import kind_of
from streamcluster.sources.tables.base import Table
from streamcluster.table_options import TEXT_SETTINGS, ScoringOptions, TableOptions, name_key

log = logging.getLogger(__name__)
_MISSPELT = 0.75  # the likeness of two names of four letters that differ in one


def considered_columns(
    table: Table, options: TableOptions, id_column: str | None, earlier: Features | None
) -> list[str]:
    """Those that may become features."""
    excluded = _excluded(table, options, earlier)
    named = [table.find(name) for name in options.columns or ()]
    for name in excluded.intersection(named):
        raise InputError(f"{table.name}: column {name!r} is in both columns and exclude.")
    carried = set(table.carried).difference(named, map(table.find, options.features))
    vectors = {name for name, kind in table.types.items() if kind_of(kind) == "vector"} - excluded
    if len(vectors) == 1:  # embeddings that are carried along are still what is clustered
        carried -= vectors
    excluded |= carried
    names = [n for n in dict.fromkeys(named or table.types) if n not in excluded and n != id_column]
    if not names:
        advice = " A carried column is a feature only if columns names it too." * bool(carried)
        raise InputError(f"{table.name} has no columns to cluster on.{advice}")
    for given, own in options.features.items():
        if (name := table.find(given)) not in names:
            why = "the id" if name == id_column else "left out by columns or exclude"
            raise InputError(f"{table.name}: features has settings for {name!r}, which is {why}.")
        if own.fill is not None and options.gaps in ("skip", "error"):
            raise InputError(
                f"{table.name}: the fill for {name!r} cannot apply, as gaps is {options.gaps!r}."
            )
    return names


def _excluded(table: Table, options: TableOptions, earlier: Features | None) -> set[str]:
    """A column that is gone may be excluded. A name that is nearly another's is a slip."""
    keys = {name_key(name): name for name in table.types}
    exclude = [table.renaming.among(name, table.types) for name in options.exclude]
    found = {table.find(name) for name in exclude if name_key(name) in keys}
    known = set(map(name_key, [*earlier.given, *earlier.excluded] if earlier else []))
    for name in exclude:
        if (key := name_key(name)) in keys or key in known:
            continue
        others = [
            other
            for other in keys  # spend_2023 is no misspelling of spend_2024
            if keys[other] not in found and re.sub(r"\d+", "0", other) != re.sub(r"\d+", "0", key)
        ]
        for alike in difflib.get_close_matches(key, others, 1, _MISSPELT):
            raise InputError(
                f"{table.name} has no column {name!r} to exclude. Did you mean {keys[alike]!r}?"
            )
        log.warning("%s has no column %r, so there is nothing to exclude.", table.name, name)
    return found


def check_renamed(table: Table, options: TableOptions, earlier: Features | None) -> None:
    """A pair may be done already, or yet to come. One that names no column is a slip."""
    sides = [(table.name, list(table.types))]
    sides += [("The earlier run", [*earlier.given, earlier.id or ""])] if earlier else []
    for where, names in sides if options.rename else ():
        keys, renaming = set(map(name_key, names)), options.renaming
        for old, new in options.rename.items():
            if keys.isdisjoint(renaming.names_of(old)):
                advice = suggestion(old, names) or suggestion(new, names)
                raise InputError(f"{where} has neither {old!r} nor {new!r} to rename.{advice}")


def check_settings(table: Table, options: TableOptions) -> None:
    """For fitting only: a fitted model may predict on another kind of input."""
    if isinstance(options, ScoringOptions):
        return
    options.check_for_format(table.name, table.provenance().get("format"))
    if options.run_date and all(own.type != "days_ago" for own in options.features.values()):
        raise InputError("run_date does not apply: no column has type: days_ago under features.")
    given = options.changed(TEXT_SETTINGS)
    if given and not any(map(text.is_text, table.types.values())):
        raise InputError(f"{table.name} has no column of text, so {given[0]} does not apply.")
