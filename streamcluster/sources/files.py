"""Choose the files of a table or of shards. One that may hold rows is read, or all are refused."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from fsspec.core import has_magic

from streamcluster.errors import InputError, raise_if_outage, redact
from streamcluster.sources import listing
from streamcluster.sources.base import Source, changed
from streamcluster.sources.listing import ending_of, info_of, is_web, without_query
from streamcluster.storage.location import Location, digest, version_of

_PARQUET = re.compile(r"(?is).*\.(parquet|parq|pq)")
_TEXT = re.compile(r"(?is).*\.(csv|tsv|tab|txt|psv)(\.(gz|bz2|xz|zst|zip))?")
_NO_ENDING = re.compile(r"[^.]*|.*\.(\w*\d\w*|snappy|gz|zstd)")  # Hive's and Athena's Parquet
NO_ROWS = re.compile(  # documents, code, checksums, and what a job keeps in its output
    r"(?i).*\.(md|rst|pdf|docx?|html|png|jpe?g|svg|ya?ml|toml|ini|py|ipynb|r|sh|sql|log|npz"
    r"|crc|md5|sha\d+)|latest|current|thumbs\.db"
    r"|(.*[-_. ])?(readme|licen[cs]e|notes?|changelog|manifest|schema|metadata|datapackage|config)"
    r"(\.(txt|json|xml))?"
)
_NPY = re.compile(r"(?is).*\.npy")
_NUMBERING = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4,})*|[0-9]+")  # of shards: UUIDs, hashes, numbers
ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


class TableFiles(NamedTuple):
    given: list[Location]  # files, folders or patterns
    root: str  # the path that they share
    files: list[Location]
    format: str  # parquet, csv or npy
    stamp: str | None  # changes when any file does
    ignored: list[Location]  # empty files, and documents

    @property
    def name(self) -> str:
        more = len(self.given) - 1
        return f"{self.given[0]} (and {more} more)" if more else str(self.given[0])

    def provenance(self) -> dict[str, Any]:
        read = {"format": self.format, "files": len(self.files), "version": self.stamp}
        if self.ignored:
            read |= {"ignored_files": len(self.ignored), "first_ignored": str(self.ignored[0])}
        return read

    def unchanged(self) -> bool:
        now = table_files(self.given)
        return now is not None and now.stamp == self.stamp


class InFiles(Source):
    """A source whose rows are in the files that were `found`."""

    found: TableFiles

    def locations(self) -> list[Location]:
        return self.found.files[:1]

    def provenance(self) -> dict[str, Any]:
        return self.found.provenance()

    def stamp(self) -> str | None:
        return self.found.stamp

    def verify(self) -> None:
        if not self.found.unchanged():
            raise changed(self.name)


def table_files(where: Location | Sequence[Location]) -> TableFiles | None:
    """A list keeps its order, a folder has the natural one (2 before 10). None if no table."""
    given = [where] if isinstance(where, Location) else list(where)
    found: list[tuple[Location, Any]] = []
    ignored: list[Location] = []
    kinds, checked = set[str](), set[Location]() if len(given) > 1 else None
    for one in given:
        try:
            own, passed, kind = _files_of(one, checked)
        except OSError as error:
            if not one.is_local:
                raise_if_outage(error, one)
            if not isinstance(error, FileNotFoundError):
                raise InputError(redact(f"{one} cannot be listed: {error}")) from None
            own, passed, kind = [], [], ""
        if not own and len(given) == 1:
            return None
        if not own:
            raise InputError(
                f"{one} does not exist or is no table. A list of paths is for Parquet, CSV or .npy "
                "files."
            )
        found, ignored, kinds = found + own, ignored + passed, kinds | {kind}
    if len(kinds) != 1:
        raise InputError(
            "A list of paths must name Parquet files only, or text files only, or .npy files only."
        )
    check_distinct([file for file, _ in found])
    empty = {file for file, info in found if info.get("size") == 0 and not is_web(file)}
    files = [file for file, _ in found if file not in empty]
    if not files:
        raise InputError(f"{given[0]} is empty.")
    paths = [without_query(file) for file, _ in found]
    versions = [version_of(info) for _, info in found]
    stamp = digest(paths, versions) if all(versions) else None
    levels = zip(*(without_query(one).rstrip("/").split("/") for one in given), strict=False)
    root = "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
    return TableFiles(given, root, files, kinds.pop(), stamp, [*ignored, *sorted(empty, key=str)])


def one_file(where: Location, format: str) -> TableFiles:
    """For a format that is never in several files."""
    if not where.exists():
        raise InputError(f"{where} does not exist.")
    version = version_of(info_of(where))
    stamp = digest([without_query(where)], [version]) if version else None
    return TableFiles([where], without_query(where), [where], format, stamp, [])


def _files_of(
    where: Location, checked: set[Location] | None
) -> tuple[list[tuple[Location, Any]], list[Location], str]:
    """The table's files with their details, the other files, and its format.

    `checked` holds the folders of a list's earlier files. A file named alone is read as it is.
    """
    path = without_query(where)
    if ending_of(where) == "zarr":
        return [], [], ""
    if kind := _format_of(path):
        literal = not has_magic(path) or where.exists()
        if literal and (info := info_of(where))["type"] != "directory":
            is_parquet = kind == "parquet"
            folder = Location(where.fs, path.rpartition("/")[0])
            if is_parquet and checked is not None and folder not in checked and not is_web(where):
                checked.add(folder)
                _check_plain(where, listing.folders_above(where))
            return [(where, info)], [], kind
    elif path != where.path:  # a signed URL is one file
        return [(where, info_of(where))] if _starts_as_parquet(where) else [], [], "parquet"
    elif not has_magic(where.path) and any((where / mark).exists() for mark in ZARR_MARKS):
        return [], [], ""
    return _files_below(where)


def _files_below(where: Location) -> tuple[list[tuple[Location, Any]], list[Location], str]:
    """As `_files_of`, for a folder or a pattern."""
    infos, folders = listing.files_below(where)
    files = [Location(where.fs, path) for path in sorted(infos, key=natural)]
    named = {file for file in files if _PARQUET.fullmatch(file.name) or _TEXT.fullmatch(file.name)}
    empty = {file for file in files if infos[file.path].get("size") == 0}
    ignored = {file for file in files if NO_ROWS.fullmatch(file.name)} | (empty - named)
    data = [file for file in files if file not in ignored]
    if shards := [file for file in files if _NPY.fullmatch(file.name)]:
        _check_shards(where, shards, [file for file in files if file not in empty], ignored)
        others = set(files).difference(shards)
        return [(file, infos[file.path]) for file in shards], sorted(others, key=str), "npy"
    is_parquet = any(_PARQUET.fullmatch(file.name) for file in data)
    if not named.intersection(data):
        if not data or not _starts_as_parquet(data[0]):
            return [], [], ""
        is_parquet, named = True, {data[0]}
    if is_parquet:
        _check_plain(where, folders)
    for file in data:
        if is_parquet and _TEXT.fullmatch(file.name):
            raise InputError(
                f"{where} holds both Parquet and text files, such as {file.name}. Name one kind "
                "with a pattern."
            )
        if file not in named and not (is_parquet and _NO_ENDING.fullmatch(file.name)):
            raise InputError(
                f"{file} lies among the files of a table, but is not named like one. Move it, or "
                f"choose files with a pattern such as *.{'parquet' if is_parquet else 'csv'}."
            )
    kind = "parquet" if is_parquet else "csv"
    return [(file, infos[file.path]) for file in data], sorted(ignored, key=str), kind


def _format_of(path: str) -> str:
    formats = {"parquet": _PARQUET, "csv": _TEXT, "npy": _NPY}
    return next((name for name, ending in formats.items() if ending.fullmatch(path)), "")


def _check_shards(
    where: Location, shards: list[Location], filled: list[Location], documents: set[Location]
) -> None:
    """Embeddings often lie beside their metadata, their ids, or those of another model."""

    def series(file: Location) -> str:
        return _NUMBERING.sub("*", file.path.removeprefix(where.path.rstrip("/")).lstrip("/"))

    for file in filled:
        harmless = ending_of(file) == "json" or (file in documents and ending_of(file) != "npz")
        if not (harmless or _NPY.fullmatch(file.name)):
            raise InputError(
                f"{where} holds both .npy files, such as {shards[0]}, and others that may hold "
                f"rows, such as {file}. Choose with a pattern, such as {series(shards[0])}."
            )
    names = list(dict.fromkeys(map(series, shards)))
    if names[1:] and "*" in "".join(names) and not _NPY.fullmatch(where.path):
        raise InputError(
            f"{where} holds .npy files of several series, such as {names[0]} and {names[1]}. "
            "Choose one with a pattern, or take all with **/*.npy."
        )


def _starts_as_parquet(file: Location) -> bool:
    return file.fs.cat_file(file.path, start=0, end=4)[:4] == b"PAR1"


def _check_plain(where: Location, folders: set[str]) -> None:
    for folder in (Location(where.fs, path) for path in sorted(folders)):
        if kind := listing.table_format(folder):
            remedy = "Export the live rows" if kind == "Hudi" else "Name that folder alone"
            raise InputError(
                f"{folder} is a table of {kind}, whose files may hold deleted and replaced rows. "
                f"{remedy}."
            )


def check_distinct(files: list[Location]) -> None:
    seen: dict[str, Location] = {}
    for file in files:
        if (real := file.real_path) in seen:
            raise InputError(f"{file} is {seen[real]} again: its rows would count twice.")
        seen[real] = file


def one_width(widths: dict[Location, int], unit: str) -> int:
    usual = Counter(widths.values()).most_common(1)[0][0]
    if odd := [file for file, width in widths.items() if width != usual]:
        like = next(file for file, width in widths.items() if width == usual)
        more = f" {len(odd)} of the {len(widths)} files differ from it." if odd[1:] else ""
        raise InputError(
            f"Shards must be of one width: {odd[0]} has {widths[odd[0]]} {unit}, but {like} has "
            f"{usual}.{more}"
        )
    return usual


def natural(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]
