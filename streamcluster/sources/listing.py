"""List the files below a folder or a pattern, passing over none that is not hidden."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from fsspec.core import has_magic
from fsspec.utils import glob_translate

from streamcluster.errors import InputError
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RUN_NAME

Listing = dict[str, dict[str, Any]]  # what fsspec knows of each path

_OUR_RUN = re.compile(rf"/(runs|held)/{RUN_NAME.pattern}(/|$)")
_HIDDEN = re.compile(r"/(\.[^/]*|_[^/=]*)(/|$)")  # as in Hive, where _day=1 is a partition
_TABLE_LOG = re.compile(r"(.*)/(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json)")


def is_web(where: Location) -> bool:
    return where.path.startswith(("http://", "https://"))


def without_query(where: Location) -> str:
    """The query of a signed URL is a credential, and no part of the file's name."""
    return where.path.partition("?")[0] if is_web(where) else where.path


def ending_of(where: Location) -> str:
    return os.path.splitext(without_query(where).rstrip("/"))[1][1:].lower()


def info_of(file: Location) -> dict[str, Any]:
    """For a link, its target's."""
    return file.fs.info(file.real_path)


def files_below(where: Location) -> tuple[Listing, set[str]]:
    """The files, and the folders above them that may hold the log of a table format."""
    root, pattern = where.path.rstrip("/"), []
    if has_magic(without_query(where)) and not where.exists():
        pattern = root.split("/")
        root = re.split(r"[*?\[]", root)[0].rpartition("/")[0]

    def may_match(path: str) -> bool:
        fixed = pattern[: pattern.index("**")] if "**" in pattern else pattern
        return all(map(fnmatchcase, path.split("/"), fixed, strict=False))

    if not where.is_local:
        listing = where.fs.find(root, detail=True)
    elif os.path.isdir(root or "/"):
        listing = {path: info_of(Location(where.fs, path)) for path in _walk(root, may_match, ())}
    else:
        listing = {root: info_of(where)}
    matches = re.compile(glob_translate("/".join(pattern) or "**")).match
    files = {
        path: info
        for path, info in listing.items()
        if info.get("type") != "directory"
        and not path.endswith("/")  # how object stores mark a folder
        and not (_HIDDEN.search(path, len(root)) or _OUR_RUN.search(path, len(root)))
        and (not pattern or any(map(matches, [path, *_parents(path)])))
    }
    above = {folder for path in files for folder in folders_above(Location(where.fs, path))}
    if where.is_local:
        return files, above
    # Each question is a request, so what the listing has answered is not asked again.
    logged = {found[1] for found in map(_TABLE_LOG.match, listing) if found}
    return files, above & logged.union([] if is_web(where) else _parents(root))


def folders_above(file: Location) -> set[str]:
    """For a link, those above its target too."""
    return {*_parents(file.path), *_parents(file.real_path)}


def _parents(path: str) -> list[str]:
    return [path[: slash.start()] for slash in re.finditer("(?<=[^/])/", path)]


def _walk(folder: str, may_match: Callable[[str], bool], above: tuple[str, ...]) -> Iterator[str]:
    """Unlike fsspec's, it follows links, and fails at a folder that it cannot read."""
    real = os.path.realpath(folder or "/")
    if real in above:
        raise InputError(f"{folder} is a link to a folder that holds it.")
    if above and _OUR_RUN.search(real) and not _OUR_RUN.search(above[0]):
        return
    for name in os.listdir(real):
        path = f"{folder}/{name}"
        if _HIDDEN.match(f"/{name}") or not may_match(path):
            continue
        if os.path.isdir(path):
            yield from _walk(path, may_match, (*above, real))
        elif os.path.exists(path) or not os.path.islink(path):
            yield path
        else:
            raise InputError(f"{path} is a link to {os.readlink(path)}, which does not exist.")


def table_format(folder: Location) -> str | None:
    """The format, if the folder's log says which of its Parquet files and rows are live."""
    try:
        if (folder / "_delta_log").exists():
            return "Delta Lake"
        if (folder / ".hoodie").exists():
            return "Hudi"
        names = (folder / "metadata").names()
    except PermissionError:  # credentials often reach no higher than the input
        return None
    return "Iceberg" if any(".metadata.json" in name for name in names) else None
