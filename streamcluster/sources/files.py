"""Find the files of a table."""

import re
from typing import Any, NamedTuple

import xxhash
from fsspec.core import has_magic

from streamcluster.errors import InputError
from streamcluster.storage.location import Location, version_of
from streamcluster.storage.runs import RUN_NAME

_PARQUET = re.compile(r".*\.(parquet|parq|pq)", re.IGNORECASE)
_TEXT = re.compile(r".*\.(csv|tsv|tab|txt|psv)(\.(gz|bz2|xz|zst|zip))?", re.IGNORECASE)
_NOT_DATA = rf"/[._][^/=]*(/|$)|/(runs|held)/{RUN_NAME.pattern}/"  # hidden, or our own output
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


class TableFiles(NamedTuple):
    where: Location  # as given: a file, a folder or a pattern
    files: list[Location]
    is_parquet: bool
    stamp: str | None  # changes when any file does
    skipped: list[str]  # .txt files beside other tables, which are usually notes

    def unchanged(self) -> bool:
        now = table_files(self.where)
        return now is not None and now.stamp == self.stamp


def table_files(where: Location) -> TableFiles | None:
    """In natural order (2 before 10), without hidden and marker files. None if it is no table."""
    fs, root = where.fs, where.path
    if where.name.lower().endswith((".zarr", ".npy")):
        return None
    if has_magic(root) and not where.exists():
        listing = fs.glob(root, detail=True)
        root = re.split(r"[*?\[]", root)[0].rpartition("/")[0]
        for folder in [path for path, info in listing.items() if info["type"] == "directory"]:
            listing |= fs.find(folder, detail=True)
    elif (_PARQUET.fullmatch(root) or _TEXT.fullmatch(root)) and fs.isfile(root):
        listing = {root: fs.info(root)}
    elif any((where / mark).exists() for mark in _ZARR_MARKS):
        return None
    else:
        listing = fs.find(root, detail=True)
    paths = [
        path
        for path, info in listing.items()
        if info["type"] != "directory" and not re.search(_NOT_DATA, path[len(root) :])
    ]
    parquet = [path for path in paths if _PARQUET.fullmatch(path)]
    text = [path for path in paths if _TEXT.fullmatch(path)]
    skipped = [path for path in text if path.lower().endswith(".txt")]
    skipped = skipped if parquet or len(skipped) < len(text) else []
    text = sorted(set(text).difference(skipped))
    if parquet and text:
        raise InputError(
            f"{where} holds both Parquet and text files. Name one kind with a pattern."
        )
    if not parquet and not text:
        # Hive and Athena write Parquet files without an ending.
        parquet = paths if paths and fs.cat_file(paths[0], 0, 4) == b"PAR1" else []
    chosen = sorted(parquet or text, key=_natural)
    if not chosen:
        return None
    versions = [version_of(listing[path]) for path in chosen]
    stamp = xxhash.xxh3_128_hexdigest(repr((chosen, versions)).encode()) if all(versions) else None
    files = [Location(fs, path) for path in chosen]
    return TableFiles(where, files, bool(parquet), stamp, [Location(fs, p).name for p in skipped])


def _natural(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]
