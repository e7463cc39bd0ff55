"""Check that a Zarr array's stored objects are all there, and stamp their versions.

Zarr reads an absent chunk as the fill value without a word, and its metadata stays the same when
the data is rewritten. Only a listing shows either.
"""

import asyncio
import itertools
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore, ZipStore

from streamcluster.errors import InputError, raise_if_outage
from streamcluster.private import base_store, on_zarr_loop
from streamcluster.sources.base import CHUNK_BYTES, rows_within
from streamcluster.sources.zarr_opening import current, name_of, on_web, opening
from streamcluster.storage.location import Location, digest, version_of

_AT_ONCE = 64  # requests; as many as there are connections to S3
Entry = tuple[int | None, str | None] | None  # size and version, where known; None if absent


def stored_objects(array: Any) -> dict[str, tuple[int, ...]]:
    """The key and grid position of each chunk or shard."""
    sizes = zip(array.shape, array.shards or array.chunks, strict=True)
    grid = [range(-(-n // size)) for n, size in sizes]
    return {array.metadata.encode_chunk_key(at): at for at in itertools.product(*grid)}


def corner_of(array: Any, at: tuple[int, ...]) -> str:
    """Where a stored object begins, for messages."""
    first = [i * n for i, n in zip(at, array.shards or array.chunks, strict=True)]
    return f"row {first[0]}" if array.ndim in (1, 2) else f"index {first}"


def locations_of(array: Any) -> list[Location]:
    """Its metadata, by the path that a worker would use; nothing for a store in memory."""
    store, name = base_store(array), {2: ".zarray", 3: "zarr.json"}[array.metadata.zarr_format]
    if isinstance(store, LocalStore):
        root = Location(LocalFileSystem(), store.root.as_posix())
    elif isinstance(store, FsspecStore) and "memory" not in store.fs.protocol:
        fs, options = store.fs, {**store.fs.storage_options, "asynchronous": False}
        root = Location(fs.sync_fs if hasattr(fs, "sync_fs") else type(fs)(**options), store.path)
    else:
        return []
    return [root / f"{array.path}/{name}".lstrip("/")]


def _each(request: Callable[[str], Awaitable[Any]], keys: list[str]) -> list[Any]:
    async def run() -> list[Any]:
        results = []
        for start in range(0, len(keys), _AT_ONCE):
            results += await asyncio.gather(*map(request, keys[start : start + _AT_ONCE]))
        return results

    return on_zarr_loop(run())


def _stat(path: str) -> Entry:
    try:
        status = os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    return status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _entries(array: Any, keys: list[str]) -> list[Entry]:
    store, prefix = base_store(array), f"{array.path}/" if array.path else ""
    if isinstance(store, LocalStore):
        return [_stat(f"{store.root}/{prefix}{key}") for key in keys]
    if not isinstance(store, FsspecStore):
        found = _each(lambda key: store.exists(prefix + key), keys)
        archive = _stat(str(store.path)) if isinstance(store, ZipStore) else None
        return [(None, archive and str(archive)) if there else None for there in found]
    root = f"{store.path.rstrip('/')}/{prefix}"

    async def ask(key: str) -> Any:
        try:
            return await store.fs._info(root + key)
        except FileNotFoundError as error:
            raise_if_outage(error, root + key)
            return None

    if on_web(array):
        infos = _each(ask, keys)
    else:
        store.fs.invalidate_cache()
        listing = on_zarr_loop(store.fs._find(root, detail=True))
        infos = [listing.get(root + key) for key in keys]
    return [info and (info["size"], version_of(info)) for info in infos]


def _stamp(array: Any, entries: list[Entry]) -> str | None:
    if any(entry and entry[1] is None for entry in entries):
        return None
    documents = array.metadata.to_buffer_dict(default_buffer_prototype())
    layout = array.path, [document.to_bytes() for document in documents.values()]
    return digest(layout, entries)


def stamp_of(array: Any) -> str | None:
    """A digest of the present metadata and the stored objects' versions; None without versions."""
    with opening(name_of(array), isinstance(base_store(array), FsspecStore)):
        return check_complete(current(array), name_of(array), allow_missing=True)


def check_complete(array: Any, name: str, allow_missing: bool) -> str | None:
    """Refuse empty objects and, unless allowed, missing chunks. Return `stamp_of(array)`."""
    objects = stored_objects(array)
    entries = _entries(array, list(objects))
    for key, entry in zip(objects, entries, strict=True):
        if entry and entry[0] == 0:
            raise InputError(f"{name}: chunk {key} is truncated to zero bytes.")
    if not allow_missing:
        missing = [key for key, entry in zip(objects, entries, strict=True) if not entry]
        what = "chunk"
        if not missing:
            missing = _shards_with_gaps(array, objects, name)
            what = "a chunk inside shard"
        if missing:
            corner = corner_of(array, objects[missing[0]])
            raise InputError(
                f"{name}: {what} {missing[0]} (from {corner}) is missing; {len(missing)} of "
                f"{len(objects)} are affected. Zarr also leaves out chunks that hold only the fill "
                f"value, {array.fill_value}. If that is the reason, pass missing_chunks='fill' "
                "(--missing-chunks fill)."
            )
    return _stamp(array, entries)


def _shards_with_gaps(array: Any, objects: dict[str, tuple[int, ...]], name: str) -> list[str]:
    codecs = [codec.to_dict() for codec in getattr(array.metadata, "codecs", ())]
    layers = repr(codecs).count("'sharding_indexed'")
    if not layers:
        return []
    codec = codecs[0].get("configuration", {})
    index = {step["name"] for step in codec.get("index_codecs", ())}
    if layers == len(codecs) == 1 and index <= {"bytes", "crc32c"}:
        return _gaps_in_indexes(array, objects, name, codec)
    return _gaps_in_values(array, objects, name)


def _gaps_in_values(array: Any, objects: dict[str, tuple[int, ...]], name: str) -> list[str]:
    """For indexes behind other codecs: a value that follows the fill value was never stored."""
    readers = [
        zarr.Array(zarr.AsyncArray(replace(array.metadata, fill_value=fill), array.store_path))
        for fill in np.array([0, 1], array.dtype)
    ]
    shape, inner = array.shards or array.chunks, array.chunks[0]
    row_bytes = int(np.prod(shape[1:])) * array.dtype.itemsize
    step = inner * max(1, rows_within(CHUNK_BYTES, row_bytes) // inner)

    def has_gap(key: str) -> bool:
        corner = zip(objects[key], shape, strict=True)
        rows, *columns = (slice(i * n, (i + 1) * n) for i, n in corner)
        with opening(f"{name} at shard {key}", isinstance(base_store(array), FsspecStore)):
            for start in range(rows.start, min(rows.stop, array.shape[0]), step):
                band = (slice(start, min(start + step, rows.stop)), *columns)
                if not np.array_equal(readers[0][band], readers[1][band], equal_nan=True):
                    return True
        return False

    return list(filter(has_gap, objects))


def _gaps_in_indexes(
    array: Any, objects: dict[str, tuple[int, ...]], name: str, codec: dict[str, Any]
) -> list[str]:
    grid = [s // c for s, c in zip(array.shards, array.chunks, strict=True)]
    size = 16 * int(np.prod(grid))
    checksum = 4 * any(step["name"] == "crc32c" for step in codec["index_codecs"])
    at_end = codec["index_location"] == "end"
    request = SuffixByteRequest(size + checksum) if at_end else RangeByteRequest(0, size)

    async def has_gap(key: str) -> bool:
        content = await (array.store_path / key).get(default_buffer_prototype(), request)
        if content is None or len(content) < size:
            raise InputError(f"{name}: shard {key} is truncated.")
        index = content.to_bytes()[-size - checksum if at_end else 0 :]  # servers may send it all
        offsets = np.frombuffer(index[:size], "i8").reshape(*grid, 2)[..., 0]
        axes = zip(array.shape, objects[key], array.shards, array.chunks, strict=True)
        inside = [slice(-(-(n - at * shard) // chunk)) for n, at, shard, chunk in axes]
        return bool((offsets[tuple(inside)] == -1).any())

    return list(itertools.compress(objects, _each(has_gap, list(objects))))
