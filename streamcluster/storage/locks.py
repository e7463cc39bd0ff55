"""Local folders that one process holds. A kill releases them."""

import itertools
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from streamcluster.errors import StorageError


def _lock_of(folder: Path) -> FileLock:
    """Locking empties a file, so a name that anything but an empty file has is passed over."""
    paths = (folder / (f".lock-{n}" if n else ".lock") for n in itertools.count())
    return FileLock(next(filter(_is_free, paths)), timeout=0)


def _is_free(path: Path) -> bool:
    if path.is_symlink():
        return False
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def lock(folder: Path, busy: str) -> FileLock:
    """Create a folder if need be, and take its lock."""
    folder.mkdir(parents=True, exist_ok=True)
    held = _lock_of(folder)
    try:
        held.acquire()
    except Timeout:
        raise StorageError(busy) from None
    return held


@contextmanager
def temporary_folder(parent: Path, prefix: str, busy: str | None = None) -> Iterator[Path]:
    """A folder of a unique name. Those of this `prefix` that a kill has left are removed first.

    With `busy`, which is then the error, no other process may have one.
    """
    parent.mkdir(parents=True, exist_ok=True)
    for name in filter(re.compile(rf"{re.escape(prefix)}[0-9a-f]{{32}}").fullmatch, _names(parent)):
        try:
            with _lock_of(parent / name):
                shutil.rmtree(parent / name, ignore_errors=True)
        except Timeout:
            if busy:
                raise StorageError(busy) from None
        except OSError:  # it is another user's
            continue
    while True:  # another process may take the new folder for litter before we hold it
        folder = parent / f"{prefix}{uuid.uuid4().hex}"
        folder.mkdir(0o700 if busy is None else 0o777)  # workers may write to a draft
        with suppress(Timeout, FileNotFoundError):
            (held := _lock_of(folder)).acquire()
            if os.path.exists(held.lock_file):
                break
    try:
        yield folder
    finally:
        held.release()
        shutil.rmtree(folder, ignore_errors=True)


def _names(parent: Path) -> list[str]:
    with os.scandir(parent) as entries:
        return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
