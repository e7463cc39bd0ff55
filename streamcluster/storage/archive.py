"""The one file format of models and checkpoints: arrays and JSON in an `.npz`, never a pickle."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from streamcluster.errors import InputError, raise_if_outage, redact
from streamcluster.storage.location import Location

FORMAT = 1


def write_archive(where: Location, kind: str, content: dict[str, Any]) -> None:
    """Atomically store nested dicts, sequences, JSON scalars and arrays."""
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise InputError(f"Cannot store a {type(value).__name__} in {where}.")
        known = (key for key, other in (content | arrays).items() if other is value)
        name = next(known, f"array{len(arrays)}")
        arrays[name] = value
        return {"$array": name}

    header = json.dumps({"format": FORMAT, "kind": kind, "content": content}, default=encode)
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, header=np.array(header.encode()), **arrays)
    where.write(buffer.getvalue())


def read_archive(where: Location, kind: str) -> dict[str, Any]:
    """What `write_archive` stored, with lists for sequences. Checksums catch damage."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(where.read()), allow_pickle=False) as file:
            header = json.loads(
                file["header"].item(),
                object_hook=lambda item: file[item["$array"]] if "$array" in item else item,
            )
        version, found, content = header["format"], header["kind"], header["content"]
    except FileNotFoundError:
        raise InputError(f"There is no {kind} at {where}.") from None
    except (OSError, zipfile.BadZipFile, EOFError, KeyError, ValueError, RuntimeError) as error:
        if not where.is_local:
            raise_if_outage(error, where)
        message = f"{where} is damaged or is not a streamcluster {kind} ({error})."
        raise InputError(redact(message)) from None
    if version > FORMAT:
        raise InputError(f"{where} has format {version}, above {FORMAT}: upgrade streamcluster.")
    if found != kind:
        raise InputError(f"{where} holds a {found}, not a {kind}.")
    return content
