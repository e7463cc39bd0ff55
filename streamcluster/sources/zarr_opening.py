"""Find a Zarr array: in a folder, a bucket, a zip file or a group."""

import os
import re
import zipfile
from collections.abc import Coroutine
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from streamcluster.errors import InputError, raise_if_outage, reading, redact, status_of
from streamcluster.private import base_store, on_zarr_loop
from streamcluster.sources.files import ZARR_MARKS
from streamcluster.sources.groups import inherited, main_array
from streamcluster.sources.listing import without_query
from streamcluster.sources.names import names_in
from streamcluster.storage.arrays import zarr_store
from streamcluster.storage.location import Location


def on_web(node: Any) -> bool:
    """Web servers have no reliable listing."""
    return isinstance(store := base_store(node), FsspecStore) and "http" in store.fs.protocol


def name_of(node: Any) -> str:
    store, url = node.store, str(node.store_path)
    if isinstance(store, FsspecStore):
        url = f"{store.fs.unstrip_protocol(store.path)}/{node.path}".rstrip("/")
    return redact(url.removeprefix("file://"))


def opening(name: Any, remote: bool) -> AbstractContextManager[None]:
    """Turn a failure to read metadata or a listing into one message."""
    return reading(name, remote, lambda error: f"Cannot open the Zarr store {name}: {error}")


def open_zarr(where: Location) -> Any:
    """The array or group at a location."""
    with opening(where, not where.is_local):
        store, path = _in_zip(where) or (zarr_store(_signed_throughout(where), read_only=True), "")
        with suppress(FileNotFoundError):
            return zarr.open(store, path=path, mode="r")
        if not path and not where.exists():
            raise InputError(f"The input {where} does not exist.")
        raise InputError(
            f"{where} is not a Zarr store or a file type that we read. Save it as Zarr first, as "
            "with xarray's to_zarr for GRIB, or AnnData's write_zarr for .h5ad."
        )


def _signed_throughout(where: Location) -> Location:
    """A URL's query, such as a signature for the whole folder, goes with every request."""
    path = without_query(where)
    if path == where.path:
        return where
    query = parse_qsl(where.path[len(path) + 1 :], keep_blank_values=True)
    return Location(type(where.fs)(**{**where.fs.storage_options, "params": query}), path)


def _in_zip(where: Location) -> tuple[ZipStore, str] | None:
    """For `a.zip` or `a.zip/array`: the store, and the path in it."""
    match = re.fullmatch(r"(.*\.zip)(/.*)?", without_query(where), re.IGNORECASE)
    if not match:
        return None
    file = Location(where.fs, match[1]) if match[2] else where
    if not file.exists() or file.is_folder():
        return None
    if not where.is_local:
        raise InputError(f"{where} is zipped, and a zipped Zarr store must be a local file.")
    with zipfile.ZipFile(match[1]) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist()} - {"__MACOSX"}
    path = (match[2] or "").strip("/")
    # Zip tools put the store's own folder at the top.
    if len(tops) == 1 and not tops & {*ZARR_MARKS, path.partition("/")[0]}:
        path = f"{tops.pop()}/{path}".rstrip("/")
    return ZipStore(match[1], mode="r"), path


def _array_at(place: StorePath, like: Any) -> Any:
    return zarr.Array(on_zarr_loop(zarr.AsyncArray.open(place, like.metadata.zarr_format)))


def current(array: Any) -> Any:
    """With its metadata as it is now: an open array's, or a group's consolidated copy, may be old.

    And by an absolute path. From another working folder, Zarr would read fill values instead.
    """
    store = array.store
    if type(store) is LocalStore and not store.root.is_absolute():
        store = LocalStore(store.root.resolve(), read_only=True)
    try:
        return _array_at(StorePath(store, array.path), array)
    except FileNotFoundError:
        if on_web(array):  # some servers hide names that begin with a dot
            return array
        raise InputError(f"{name_of(array)} has been removed or changed.") from None


def arrays_in(group: Any) -> dict[str, Any]:
    """All below a group, by their paths in it."""
    if not on_web(group):
        place, version = group.store_path, group.metadata.zarr_format
        afresh = zarr.AsyncGroup.open(place, version, use_consolidated=False)
        group = zarr.Group(on_zarr_loop(afresh))
    members = group.members(None, use_consolidated_for_children=on_web(group))
    return {path: node for path, node in members if isinstance(node, zarr.Array)}


def array_in(group: Any, arrays: dict[str, Any]) -> Any:
    """The main one of a group's arrays."""
    advice = "Add an array's name to the path."
    if any(array.ndim == 1 for array in arrays.values()):
        advice += " To reshape, or to use 1-D arrays as columns, start from xarray.open_zarr(path)."
    return arrays[main_array(arrays, group.attrs, f"The group {name_of(group)}", advice)]


def dimensions_of(array: Any) -> list[Any]:
    named = getattr(array.metadata, "dimension_names", None)
    return list(named or array.attrs.get("_ARRAY_DIMENSIONS") or ())


def above(place: StorePath) -> StorePath | None:
    store = place.store
    if place.path:
        return StorePath(store, place.path.rpartition("/")[0])
    if isinstance(store, LocalStore):
        root = Path(os.path.abspath(store.root))
        return StorePath(LocalStore(root.parent, read_only=True)) if root.name else None
    if isinstance(store, FsspecStore):
        parent = store.path.rstrip("/").rpartition("/")[0]
        if parent and not parent.endswith(":/"):
            return StorePath(FsspecStore(store.fs, read_only=True, path=parent))
    return None


def _if_there(opened: Coroutine[Any, Any, Any], near: Any) -> Any:
    """Access may be granted to one array alone, and the folder above it may hold anything."""
    try:
        return on_zarr_loop(opened)
    except Exception as error:  # each store has its own kind
        if not isinstance(error, PermissionError) and status_of(error) not in (400, 401, 403):
            raise_if_outage(error, f"the group of {name_of(near)}")
        return None


def group_at(place: StorePath, near: Any) -> Any:
    """With its attributes as they are now, or None."""
    found = _if_there(zarr.AsyncGroup.open(place, near.metadata.zarr_format, False), near)
    return None if found is None else zarr.Group(found)


def beside(array: Any, name: str) -> Any:
    """Another array of its group, or None."""
    folder = above(array.store_path)
    if folder is None or "/" in name or not name.strip("."):
        return None
    found = _if_there(zarr.AsyncArray.open(folder / name, array.metadata.zarr_format), array)
    return None if found is None else zarr.Array(found)


def attrs_around(node: Any) -> dict[str, Any]:
    """Those of a group, or of an array's group, with what they inherit from groups above."""
    is_group, version = isinstance(node, zarr.Group), node.metadata.zarr_format
    place, found = node.store_path if is_group else above(node.store_path), []
    while place is not None:
        if (group := _if_there(zarr.AsyncGroup.open(place, version, False), node)) is None:
            break
        found.append(group.attrs)
        place = above(place)
    own, *others = found or [node.attrs if is_group else {}]
    return {k: v for attrs in others[::-1] for k, v in inherited(attrs).items()} | dict(own)


def names_along(array: Any, axis: int) -> list[str] | None:
    """From the coordinate that xarray writes beside an array."""
    dimensions = dimensions_of(array)
    if len(dimensions) != array.ndim or not (dimension := dimensions[axis]):
        return None
    if (coordinate := beside(array, dimension)) is None:
        return None
    is_time = " since " in str(coordinate.attrs.get("units"))
    is_along = dimensions_of(coordinate) == [dimension] and coordinate.shape == (array.shape[axis],)
    return names_in(coordinate[:]) if is_along and not is_time else None
