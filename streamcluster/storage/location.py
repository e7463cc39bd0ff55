"""A path or URL that can be written atomically."""

import io
import logging
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
import xxhash
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from streamcluster.errors import (
    PASSING_STATUSES,
    PAUSES,
    InputError,
    StorageError,
    is_from_storage_client,
    raise_if_outage,
    redact,
    require,
    status_of,
)
from streamcluster.storage.locks import temporary_folder

log = logging.getLogger(__name__)
# botocore retries passing errors with exponential back-off.
_S3_SETTINGS = {"retries": {"mode": "standard", "max_attempts": 6}, "max_pool_connections": 64}


@dataclass(frozen=True)
class Location:
    """A file or folder on any fsspec file system. It prints without credentials.

    Its path is literal, never a pattern. Storage that does not answer raises `StorageError`.
    """

    fs: Any = field(compare=False)
    path: str

    @classmethod
    def of(cls, where: str | os.PathLike[str] | Location) -> Location:
        if isinstance(where, Location):
            return where
        try:
            url = os.fspath(where)
            # A cached listing would hide what other processes write.
            options: dict[str, Any] = {"use_listings_cache": False}
            if "\0" in url:
                raise ValueError("it holds a null character")
            if "://" not in url:  # fsspec would take a name with "::" for a chain of URLs
                return cls(LocalFileSystem(), LocalFileSystem._strip_protocol(url))
            if url.startswith(("http://", "https://")):
                from streamcluster.storage.web import WebFileSystem

                return cls(WebFileSystem(**options), url)
            if url.startswith(("s3://", "s3a://")):
                if re.match(r"s3a?://[^/]*[:@]", url):
                    raise ValueError("S3 credentials belong in the environment, not in the URL")
                require("s3", "S3", "s3fs", doing="Using")
                own = fsspec.config.conf.get("s3", {})
                options["config_kwargs"] = _S3_SETTINGS | own.get("config_kwargs", {})
                # With more, s3fs asks for each object's size before it reads that.
                options["max_concurrency"] = own.get("max_concurrency", 1)
            return cls(*url_to_fs(url, **options))
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(redact(f"Cannot open {where}: {error}")) from None

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def real_path(self) -> str:
        """With links followed."""
        return os.path.realpath(self.path) if self.is_local else self.path

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}")

    def __repr__(self) -> str:
        return self.path if self.is_local else redact(self.fs.unstrip_protocol(self.path))

    def _ask(self, request: Callable[..., Any], **options: Any) -> Any:
        """One question about this path. The clients of S3 and the web do their own retries."""
        if self.is_local:
            return request(self.path, **options)
        pauses = iter(PAUSES)
        while True:
            try:
                return request(self.path, **options)
            except Exception as error:
                retried = type(error).__module__.startswith(("aiohttp", "botocore"))
                passing = status_of(error) in PASSING_STATUSES and not retried
                if passing and (pause := next(pauses, None)) is not None:
                    time.sleep(pause)
                    continue
                raise_if_outage(error, self)
                if status_of(error) in (404, 410):
                    raise FileNotFoundError(str(self)) from None
                raise

    def info(self) -> dict[str, Any]:
        """Its size, type and version, as fsspec gives them; or `FileNotFoundError`."""
        return self._ask(self.fs.info)

    def exists(self) -> bool:
        if self.is_local:
            return os.path.exists(self.path)
        try:
            self.info()  # fsspec's `exists` says no to every failure
        except FileNotFoundError:
            return False
        return True

    def is_folder(self) -> bool:
        if self.is_local:
            return os.path.isdir(self.path)
        try:
            return self._ask(self.fs.isdir) or self.info()["type"] == "directory"
        except FileNotFoundError:
            return False

    def is_link(self) -> bool:
        return self.is_local and os.path.islink(self.path)

    def names(self) -> list[str]:
        """What the folder holds; nothing if there is no such folder."""
        if "s3" in self.fs.protocol:  # where asking first would be another listing
            with suppress(FileNotFoundError):
                start, paths = self.path.rstrip("/") + "/", self._ask(self.fs.ls, detail=False)
                return sorted(filter(None, (p[len(start) :].rstrip("/") for p in paths)))
            return []
        if not self.is_folder():
            return []
        paths = self._ask(self.fs.ls, detail=False)
        return sorted(Location(self.fs, path).name for path in paths)

    def files(self) -> list[str]:
        """All that is below the folder, as paths within it. Links are listed, not followed."""
        if not self.is_local:
            start = self.path.rstrip("/") + "/"
            return [p[len(start) :] for p in self._ask(self.fs.find) if p.startswith(start)]
        paths = [
            Path(at, name)
            for at, folders, files in os.walk(self.path)
            for name in [*files, *(name for name in folders if Path(at, name).is_symlink())]
        ]
        return sorted(path.relative_to(self.path).as_posix() for path in paths)

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        try:
            return self._ask(self.fs.cat_file, start=start, end=end)
        except ValueError as error:
            if "range requests" not in str(error):
                raise
            return self.read()[start:end]  # Python's own web server, for one, ignores ranges

    def head(self, size: int) -> bytes:
        """The first bytes, even of a shorter file, or from a server that ignores ranges."""

        def request(path: str) -> bytes:
            with self.fs.open(path, "rb", cache_type="none") as file:
                return file.read(size)[:size]

        return self._ask(request)

    def write(self, content: Any, flush: bool = True) -> None:
        """Readers see the old content or all of the new; with `flush`, even after a power cut.

        `content` is bytes, or a function that writes them to a file.
        """
        with writing(self):
            if not self.is_local:
                if callable(content):
                    content(buffer := io.BytesIO())
                    content = buffer.getvalue()
                self.fs.pipe_file(self.path, bytes(content))
                return
            target = Path(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
            try:
                with draft.open("wb") as file:
                    content(file) if callable(content) else file.write(content)
                if flush:
                    _sync(draft)
                draft.replace(target)
                if flush:
                    _sync(target.parent)
            finally:
                draft.unlink(missing_ok=True)

    def swap(self, expected: bytes | None, content: bytes) -> bool:
        """Write unless the file has stopped holding `expected`. On S3 this is one atomic step.

        White space around what the file holds does not count.
        """
        condition: dict[str, Any] = {"mode": "create"}
        with writing(self):
            if found := self.exists():
                condition = {"IfMatch": self.info().get("ETag")}
            if (self.read().strip() if found else None) != expected:
                return False
            if "s3" not in self.fs.protocol:
                self.write(content)
                return True
            try:
                self.fs.pipe_file(self.path, content, **condition)
            except OSError as error:
                if not self.exists() or (now := self.read()).strip() == expected:
                    raise error
                return now == content  # a retry may have met our own first attempt
        return True

    def check_swapping(self) -> None:
        """Refuse a folder on an S3 server that rejects or ignores the conditions of `swap`."""
        if "s3" not in self.fs.protocol:
            return
        probe = self / f".probe-{uuid.uuid4().hex}"

        def status(**condition: Any) -> int | None:
            try:
                self.fs.pipe_file(probe.path, b"probe", **condition)
            except OSError as error:
                if (found := status_of(error.__cause__)) not in (400, 409, 412, 501):
                    raise
                return found
            return 200

        with writing(self):
            self.fs.pipe_file(probe.path, b"probe")
            try:
                conditions = {"mode": "create"}, {"IfMatch": f'"{"0" * 32}"'}
                answers = set(self.together(lambda own: status(**own), conditions))
            finally:
                with tidying():
                    probe._remove_file()
        if not answers <= {409, 412}:
            raise InputError(
                f"The server of {self} has no conditional writes (If-Match and If-None-Match), "
                "which publishing a run needs. Upgrade it, or write to a local folder."
            )

    def together(self, request: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Each item's result. Requests to a server wait at the same time."""
        return list(map(request, items)) if self.is_local else _each(request, items)

    def copy_files(self, names: list[str], target: Location) -> None:
        """Of this folder, to the same names in another."""

        def copy(name: str) -> None:
            if self.is_local:
                Path((target / name).path).parent.mkdir(parents=True, exist_ok=True)
            self.fs.cp_file((self / name).path, (target / name).path)

        _each(copy, names)

    def flush_files(self, names: list[str]) -> None:
        """So that these files of the folder outlast a power cut."""
        if self.is_local:
            files = [Path(self.path, name) for name in names]
            _each(_sync, [*files, *{file.parent for file in files}])

    def move_folder(self, target: Location) -> None:
        """A local folder is flushed to disk, then renamed in one step."""
        with writing(target):
            if not self.is_local:
                # Object stores have no folders to rename, and fsspec's `copy` expands patterns.
                self.copy_files(self.files(), target)
                with tidying():
                    self.remove()
                return
            tree = os.walk(self.path)
            _each(_sync, [Path(at, name) for at, _, files in tree for name in [*files, "."]])
            Path(target.path).parent.mkdir(parents=True, exist_ok=True)
            os.rename(self.path, target.path)
            _sync(Path(target.path).parent)

    def remove(self) -> None:
        """Delete a file, or a folder with all that it holds."""
        if self.is_local and self.is_folder() and not self.is_link():
            with writing(self, "delete"):
                shutil.rmtree(self.path)
        elif not self.is_local and (names := self.files()):
            self.remove_files(names)
        else:
            self._remove_file()

    def remove_files(self, names: list[str]) -> None:
        """Delete these files of the folder, and nothing else."""
        _each(lambda name: (self / name)._remove_file(), names)

    def _remove_file(self) -> None:
        # fsspec's `rm` expands patterns, and on S3 it passes over deletes that are denied.
        with writing(self, "delete"), suppress(FileNotFoundError):
            self.fs.rm_file(self.path)


def _each(request: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(16) as pool:  # requests that wait together are served together
        return list(pool.map(request, items))


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(where: Location, verb: str = "write") -> Iterator[None]:
    """Turn a failed write into one message that names the place and the cause."""
    try:
        yield
    except StorageError:
        raise
    except Exception as error:
        if not isinstance(error, OSError) and not is_from_storage_client(error):
            raise
        reason = getattr(error, "strerror", None) or error
        raise StorageError(redact(f"Cannot {verb} {where}: {reason}")) from None


@contextmanager
def tidying() -> Iterator[None]:
    """A delete that fails is reported, and neither fails finished work nor hides another error."""
    try:
        yield
    except OSError as error:
        log.warning("Old files remain. %s", redact(str(error)))


@contextmanager
def new_folder(where: Location) -> Iterator[Location]:
    """A place to build a folder that must not exist yet. Locally it appears in one step."""
    if where.exists() or where.is_link():
        raise InputError(f"{where} exists already; remove it or choose another name.")
    if not where.is_local:
        try:
            yield where
        except BaseException:
            with tidying():
                where.remove()
            raise
        return
    with ExitStack() as leaving:
        with writing(where):
            busy, parent = f"Another run is writing {where}.", Path(where.path).parent
            drafts = leaving.enter_context(temporary_folder(parent, f".{where.name}.tmp-", busy))
        yield (draft := Location(where.fs, (drafts / "draft").as_posix()))
        draft.move_folder(where)


def version_of(info: dict[str, Any]) -> str | None:
    """What changes in an fsspec listing when a file is rewritten, if it has such a thing."""
    tags, local = ("ETag", "etag", "generation"), ("mtime", "created", "ino")
    fields = (*tags, *local, "LastModified", "Last-Modified")
    found = [str(info[key]) for key in fields if info.get(key)]
    # An object's entity tag says it all, and listings round its time differently.
    return f"{info.get('size')} {found[0] if 'ETag' in info else found}" if found else None


def digest(*parts: Any) -> str:
    """A stamp made of paths, versions and the like."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())
