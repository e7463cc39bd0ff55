"""The one file format of models and checkpoints: arrays and JSON in an `.npz`, never a pickle."""

import io
import json
import re
from functools import partial
from typing import Any

import numpy as np
import xxhash

from streamcluster.errors import InputError, redact
from streamcluster.storage.location import Location

FORMAT = 2
_START = rb'PK\x03\x04.{26}header\.npy.*?\{"format": \d+, "kind": "%b"'
_LARGE = 16 << 20  # bytes from which a file must start like ours to be read whole


def _checksum(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="replace"))


def is_archive(where: Location, kind: str) -> bool:
    """Whether we wrote this file, by its first bytes. The rest may be damaged."""
    try:
        head = b"" if where.info()["type"] == "directory" else where.head(512)
    except FileNotFoundError, NotADirectoryError, IsADirectoryError:
        return False
    return bool(re.match(_START % kind.encode(), head, re.DOTALL))


def write_archive(
    where: Location, kind: str, content: dict[str, Any], sealed: bool = False, free: bool = False
) -> None:
    """Atomically store nested dicts, sequences, JSON scalars and arrays.

    Only an archive of the same kind is replaced, or an empty file, such as `tempfile` makes.
    A `sealed` header is refused once it has been edited, for content that nobody else checks.
    A name that is known to be `free`, or ours, spares a server the questions.
    """
    foreign = (where.is_local or not free) and where.exists() and not is_archive(where, kind)
    if foreign and (where.info()["type"] == "directory" or where.head(1)):
        raise InputError(f"{where} exists and is not a streamcluster {kind}; choose another name.")
    arrays: dict[str, Any] = {}
    names = {id(value): name for name, value in reversed(content.items())}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise InputError(f"Cannot store a {type(value).__name__} in {where}.")
        name = names.setdefault(id(value), f"array{len(arrays)}")
        arrays[name] = value
        return {"$array": name}

    header = json.dumps({"format": FORMAT, "kind": kind, "content": content}, default=encode)
    header = f'{header[:-1]}, "checksum": "{_checksum(header)}"}}' if sealed else header
    where.write(partial(np.savez, allow_pickle=False, header=np.array(header.encode()), **arrays))


def read_archive(where: Location, kind: str) -> dict[str, Any]:
    """What `write_archive` stored, with lists for sequences. Checksums catch damage."""
    foreign = f"{where} is damaged or is not a streamcluster {kind}"
    try:
        if (where.info()["size"] or 0) > _LARGE and not is_archive(where, kind):
            raise InputError(f"{where} is not a streamcluster {kind}.")
        stored = where.read()
    except FileNotFoundError, NotADirectoryError, IsADirectoryError:
        raise InputError(f"There is no {kind} at {where}.") from None
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(stored), allow_pickle=False) as file:
            text = file["header"].item()
            header = json.loads(
                text, object_hook=lambda item: file[item["$array"]] if "$array" in item else item
            )
        version, found, content = header["format"], header["kind"], header["content"]
    except Exception as error:  # the bytes are in memory, so whatever fails is their fault
        raise InputError(redact(f"{foreign} ({error}).")) from None
    if not (isinstance(version, int) and isinstance(found, str) and isinstance(content, dict)):
        raise InputError(f"{foreign}.")
    if version > FORMAT:
        raise InputError(f"{where} has format {version}, above {FORMAT}: upgrade streamcluster.")
    if "checksum" in header:
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        if str(header["checksum"]) != _checksum(text.rpartition(', "checksum"')[0] + "}"):
            raise InputError(f"{foreign} (its header was changed).")
    if found != kind:
        raise InputError(f"{where} holds a {found}, not a {kind}.")
    return content
