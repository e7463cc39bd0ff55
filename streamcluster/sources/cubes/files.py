"""Recognise the paths of NetCDF, HDF5, GeoTIFF and NumPy files, and open them as a cube."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from fsspec.core import has_magic

from streamcluster.errors import InputError, reading, require
from streamcluster.sources.cubes.cube import Cube, Wanted
from streamcluster.sources.cubes.opened import File
from streamcluster.sources.files import NO_ROWS, ZARR_MARKS, check_distinct, natural
from streamcluster.sources.listing import ending_of, files_below, is_web, without_query
from streamcluster.storage.location import Location

_KINDS = {
    **dict.fromkeys(("nc", "nc3", "nc4", "cdf", "netcdf"), "NetCDF"),
    **dict.fromkeys(("h5", "hdf5", "he5", "hdf"), "HDF5"),
    **dict.fromkeys(("tif", "tiff", "gtiff", "geotiff"), "GeoTIFF"),
}
_OTHERS = re.compile(r"(?i)\.(zarr|zip)(/|$)|\.(npy|parquet|parq|pq|csv|tsv|tab|txt|psv|gz)/?$")
_SIDECAR = re.compile(
    r"(?i).*\.(xml|aux|ovr|rrd|msk|tfw|tifw|wld|prj|hdr|dbf|cpg|qml|qmd|clr|(geo)?json|txt|cdl)"
)
_GLANCE = 100  # files of a folder that tell a table from a cube, however many it has


def cube_at(where: Location | list[Location], wanted: Wanted) -> Cube | None:
    """None for tables, Zarr stores, and a `.npy` matrix of which nothing more is `wanted`."""
    given = where if isinstance(where, list) else [where]
    if len(given) == 1 and ending_of(given[0]) == "npy":
        from streamcluster.sources.cubes.npy import npy_cube

        return None if _is_pattern(given[0]) else npy_cube(given[0], wanted)
    first, inner = _split(given[0])
    name = f"{given[0]} (and {len(given) - 1} more)" if given[1:] else str(given[0])
    places = _files_of(first)
    if not places and not any(map(_kind, given[1:])):
        return None
    for one in given[1:]:
        file, own = _split(one)
        if own != inner:
            raise InputError(f"{given[0]} and {one} must name the same path within their files.")
        places = (places or [first]) + (_files_of(file) or [file])
    kind = _one_kind(places)
    check_distinct(places)
    if kind == "GeoTIFF":
        require("geotiff", name, "rasterio", "pyproj")
        from streamcluster.sources.cubes.geotiff import geotiff_cube

        return geotiff_cube(places, wanted, name)
    from streamcluster.sources.cubes.merging import merged_cube

    return merged_cube(first.together(File, places), inner, wanted, name, str(kind))


def _kind(file: Location) -> str | None:
    return _KINDS.get(ending_of(file))


def _one_kind(files: list[Location]) -> str | None:
    known = next(filter(_kind, files))
    for file in files:
        if _kind(file) != _kind(known):
            raise InputError(
                f"{known} is a {_kind(known)} file and {file} is not. Name files of one kind, "
                f"with a pattern such as *.{ending_of(known)}."
            )
    return _kind(known)


def _is_pattern(where: Location) -> bool:
    return has_magic(without_query(where)) and not where.exists()


def _split(where: Location) -> tuple[Location, str]:
    """The file, and the path of a group or an array within it."""
    path = without_query(where)
    for ending in re.finditer(r"\.(\w+)/", path):
        if _KINDS.get(ending[1].lower()) in ("NetCDF", "HDF5"):
            file = Location(where.fs, path[: ending.end(1)] + where.path[len(path) :])
            is_host = is_web(file) and path.count("/", 0, ending.start()) < 3
            if not is_host and (is_web(file) or not file.is_folder()):
                return file, path[ending.end() :].strip("/")
    return where, ""


def _files_of(where: Location) -> list[Location]:
    """Those that may hold values, in their natural order; none unless one is a cube's."""
    if not _kind(where) and _OTHERS.search(without_query(where)):
        return []
    with reading(where, not where.is_local, lambda e: f"{where} cannot be listed: {e}", OSError):
        if _kind(where) and not _is_pattern(where) and (is_web(where) or not where.is_folder()):
            return [where]
        if not _kind(where) and not any(_kind(Location(where.fs, p)) for p in _glance(where)):
            return []
        paths = sorted(files_below(where)[0], key=natural)
    files = [Location(where.fs, path) for path in paths]
    if any(map(_kind, files)):
        return [f for f in files if not (_SIDECAR.fullmatch(f.name) or NO_ROWS.fullmatch(f.name))]
    if _kind(where) and has_magic(where.path):
        raise InputError(f"No file matches {where}.")
    return []


def _glance(where: Location) -> Iterable[str]:
    """The first few files of a folder, or of the folder in which a pattern starts."""
    if is_web(where) and not where.path.endswith("/"):  # to list a file would be to download it
        return []
    start = re.split(r"[*?\[]", where.path)[0] if _is_pattern(where) else f"{where.path}/"
    folder, _, prefix = start.rpartition("/")
    if where.is_local:
        if any(os.path.exists(f"{folder}/{mark}") for mark in ZARR_MARKS):
            return []
        paths = (f"{at}/{name}" for at, _, names in os.walk(folder) for name in names)
        return [*islice(paths, _GLANCE), *(_local_names(folder, prefix) if prefix else [])]
    with suppress(OSError):  # what opens it as a table or a store will say why
        if "s3" not in where.fs.protocol:
            return Location(where.fs, folder).names()
        bucket, _, key = start.partition("/")
        page = where.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=_GLANCE)
        return [entry["Key"] for entry in page.get("Contents", [])]
    return []


def _local_names(folder: str, prefix: str) -> list[str]:
    return [n for n in os.listdir(folder) if n.startswith(prefix)] if os.path.isdir(folder) else []
