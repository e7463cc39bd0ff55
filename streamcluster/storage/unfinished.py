"""What a long pass has found so far, in a file that is named after all that shapes it."""

import json
import logging
from collections.abc import Container
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import xxhash

from streamcluster import __version__
from streamcluster.errors import InputError, StorageError
from streamcluster.storage.archive import read_archive, write_archive
from streamcluster.storage.location import Location, version_of

log = logging.getLogger(__name__)


def content_digest(*values: Any) -> str:
    """Of what JSON can hold, and arrays."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, default=_plain).encode())


def _plain(value: Any) -> Any:
    if (array := np.asarray(value)).dtype.hasobject:
        return repr(array.tolist())
    return [array.shape, xxhash.xxh3_128_hexdigest(array.tobytes())]


def _flattened(value: Any) -> Any:
    """A tuple, a dataclass or an Arrow table becomes a dict that names its type."""
    if isinstance(value, tuple):
        return {type(value).__name__: list(map(_flattened, value))}
    if isinstance(value, list):
        return list(map(_flattened, value))
    if is_dataclass(value):
        return {type(value).__name__: [getattr(value, own.name) for own in fields(value)]}
    if not hasattr(value, "__arrow_c_stream__"):
        return value
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), value.schema) as writer:
        writer.write_table(value)
    return {"arrow": np.frombuffer(sink.getvalue(), np.uint8)}


def _made(kind: Any, items: list[Any]) -> Any:
    return kind(*items)


def _restored(value: Any, kinds: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_restored(item, kinds) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, items),) = value.items()
    if name != "arrow":
        return kinds[name](_restored(items, kinds))
    import pyarrow as pa

    return pa.ipc.open_stream(pa.py_buffer(items)).read_all()


class Unfinished:
    """A state of lists, tuples, arrays, Arrow tables, and records of the given `kinds`.

    If it is `lasting`, a long pass saves its end too, since no later checkpoint holds that.
    """

    def __init__(
        self, folder: Location, name: str, key: Any, kinds: tuple[Any, ...], lasting: bool = False
    ) -> None:
        self.where = folder / f"{name}-{content_digest(key, __version__)}.checkpoint.npz"
        self._kinds = {"tuple": tuple} | {kind.__name__: partial(_made, kind) for kind in kinds}
        self.lasting, self.is_stored = lasting, False
        self.state: Any = None
        self.version: str | None = None  # of the file that was loaded

    def load(self, names: Container[str] | None = None) -> Unfinished:
        """Set `state`, if one was saved. The folder's `names` spare a request."""
        self.is_stored = self.where.exists() if names is None else self.where.name in names
        if not self.is_stored:
            return self
        try:
            self.version = version_of(self.where.info())
            content = read_archive(self.where, "checkpoint")
        except (InputError, FileNotFoundError) as error:
            log.warning("Ignoring a checkpoint: %s", error)
        else:
            if content.get("name") == self.where.name and self._recover(content):
                log.info("Resuming a pass from %s.", self.where)
                self.state = _restored(content["state"], self._kinds)
        return self

    def save(self, state: Any) -> None:
        content = {"name": self.where.name, "state": _flattened(state), **self._secure()}
        write_archive(self.where, "checkpoint", content, sealed=True, free=True)
        self.is_stored = True

    def clear(self) -> None:
        if self.is_stored:
            try:
                self.where.remove()
            except StorageError:  # a bucket may deny deletes
                write_archive(self.where, "checkpoint", {})
            self.is_stored = False

    def _secure(self) -> dict[str, Any]:
        """Make what the pass has written last, and describe it for `_recover`."""
        return {}

    def _recover(self, content: dict[str, Any]) -> bool:
        """Bring back what the pass had written, and say whether all of it was there."""
        return True
