"""A path or URL that can be written atomically."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
from filelock import FileLock, Timeout
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from streamcluster.errors import InputError, StorageError, redact

# botocore retries passing errors with exponential back-off.
_S3_SETTINGS = {"retries": {"mode": "standard", "max_attempts": 6}, "max_pool_connections": 64}


@dataclass(frozen=True)
class Location:
    """A file or folder on any fsspec file system. It prints without credentials."""

    fs: Any = field(compare=False)
    path: str

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(where, Location):
            return where
        try:
            url = os.fspath(where)
            # A cached listing would hide what other processes write.
            options: dict[str, Any] = {"use_listings_cache": False}
            if url.startswith(("s3://", "s3a://")):
                if re.match(r"s3a?://[^/]*[:@]", url):
                    raise ValueError("S3 credentials belong in the environment, not in the URL")
                own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
                options["config_kwargs"] = _S3_SETTINGS | own
            return cls(*url_to_fs(url, **options))
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(redact(f"Cannot open {where}: {error}")) from None

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}")

    def __repr__(self) -> str:
        return self.path if self.is_local else redact(self.fs.unstrip_protocol(self.path))

    def exists(self) -> bool:
        return self.fs.exists(self.path)

    def is_folder(self) -> bool:
        return self.fs.isdir(self.path)

    def names(self) -> list[str]:
        """What the folder holds; nothing if there is no such folder."""
        if not self.is_folder():
            return []
        return sorted(Location(self.fs, p).name for p in self.fs.ls(self.path, detail=False))

    def read(self) -> bytes:
        return self.fs.cat_file(self.path)

    def write(self, content: Any, flush: bool = True) -> None:
        """Readers see the old content or all of the new; with `flush`, even after a power cut."""
        with writing(self):
            if not self.is_local:
                self.fs.pipe_file(self.path, bytes(content))
                return
            target = Path(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
            try:
                draft.write_bytes(content)
                if flush:
                    _sync(draft)
                draft.replace(target)
                if flush:
                    _sync(target.parent)
            finally:
                draft.unlink(missing_ok=True)

    def swap(self, expected: bytes | None, content: bytes) -> bool:
        """Write unless the file has stopped holding `expected`. On S3 this is one atomic step."""
        condition: dict[str, Any] = {"mode": "create"}
        with writing(self):
            if self.exists():
                condition = {"IfMatch": self.fs.info(self.path).get("ETag")}
            if (self.read() if self.exists() else None) != expected:
                return False
            if "s3" not in self.fs.protocol:
                self.write(content)
                return True
            try:
                self.fs.pipe_file(self.path, content, **condition)
            except OSError as error:
                if not self.exists() or (found := self.read()) == expected:
                    raise error
                return found == content  # a retry may have met our own first attempt
        return True

    def move_folder(self, target: "Location") -> None:
        """A local folder is flushed to disk, then renamed in one step."""
        with writing(target):
            if not self.is_local:
                files = self.fs.find(self.path)  # object stores have no folders to copy
                self.fs.copy(files, [target.path + file[len(self.path) :] for file in files])
                self.remove()
                return
            paths = [
                Path(at, name) for at, _, files in os.walk(self.path) for name in [*files, "."]
            ]
            with ThreadPoolExecutor(16) as pool:  # flushes that wait together are served together
                list(pool.map(_sync, paths))
            Path(target.path).parent.mkdir(parents=True, exist_ok=True)
            os.rename(self.path, target.path)
            _sync(Path(target.path).parent)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.path, recursive=True)


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(where: Location) -> Iterator[None]:
    """Turn a failed write into one message that names the place and the cause."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(redact(f"Cannot write {where}: {error.strerror or error}")) from None


@contextmanager
def locked(folder: Location, busy: str) -> Iterator[None]:
    """Create a local folder if need be, and hold its lock. A kill releases it."""
    lock = FileLock((folder / ".lock").path, timeout=0)
    with writing(folder):
        os.makedirs(folder.path, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise StorageError(busy) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def new_folder(where: Location) -> Iterator[Location]:
    """A place to build a folder that must not exist yet. Locally it appears in one step."""
    if where.exists():
        raise InputError(f"{where} exists already; remove it or choose another name.")
    if not where.is_local:
        try:
            yield where
        except BaseException:
            with suppress(OSError):
                where.remove()
            raise
        return
    drafts = Path(where.path).with_name(f".{where.name}.tmp")
    with locked(Location.of(drafts), f"Another run is writing {where}."):
        for left in drafts.glob("draft-*"):  # by a killed run
            shutil.rmtree(left, ignore_errors=True)
        try:
            yield (draft := Location.of(drafts / f"draft-{uuid.uuid4().hex}"))
            draft.move_folder(where)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


def version_of(info: dict[str, Any]) -> str | None:
    """What changes in an fsspec listing when a file is rewritten, if it has such a thing."""
    fields = (
        "ETag",
        "etag",
        "generation",
        "mtime",
        "created",
        "ino",
        "LastModified",
        "Last-Modified",
    )
    found = [str(info[key]) for key in fields if info.get(key)]
    # An object's entity tag says it all, and listings round its time differently.
    return f"{info.get('size')} {found[0] if 'ETag' in info else found}" if found else None
