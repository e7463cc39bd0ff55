"""The output folder: runs appear in it whole or not at all, and only our own files ever go."""

import itertools
import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from streamcluster.errors import InputError, StorageError
from streamcluster.storage.checkpoints import clear_checkpoints
from streamcluster.storage.location import Location, tidying, version_of, writing
from streamcluster.storage.locks import lock
from streamcluster.storage.unfinished import Unfinished

log = logging.getLogger(__name__)
RUN_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{6}")
ASSIGNMENTS_PART = re.compile(r"part-\d{13}\.parquet")
IN_ASSIGNMENTS = re.compile(rf"(segment=(-1|\d+)/)?{ASSIGNMENTS_PART.pattern}")
_DRAFTS = re.compile(rf"\.drafts-{RUN_NAME.pattern}(\.old)?")
_IN_EVERY_RUN = r"summary\.json|model\.npz|profile\.csv|report\.html"
_IN_TABLE_RUN = re.compile(rf"{_IN_EVERY_RUN}|assignments/{ASSIGNMENTS_PART.pattern}")
_IN_ARRAY_RUN = re.compile(rf"{_IN_EVERY_RUN}|(labels|distances)\.zarr/(zarr\.json|c/\d+)")
_IN_MAP = r"map\.zarr/(\.zgroup|\.zattrs|\.zmetadata|({})/(\.zarray|\.zattrs|\d+(\.\d+)*))"
_IN_TOP = r"top_(labels|distances)\.zarr/(zarr\.json|c/\d+/0)"
_IN_PROBABILITIES = r"probabilities\.zarr/(zarr\.json|c/\d+)"
_IN_DRAFT = re.compile(
    "|".join(
        [
            _IN_TABLE_RUN.pattern,
            _IN_ARRAY_RUN.pattern,
            _IN_TOP,
            _IN_PROBABILITIES,
            _IN_MAP.format("(top_)?(label|distance)|probability"),
        ]
    )
)
_DRAFT = re.compile(rf"(runs|{_DRAFTS.pattern})/{RUN_NAME.pattern}")
_LABELLING = re.compile(r"labelling-[0-9a-f]{32}\.checkpoint\.npz")


class _UnfinishedDraft(Unfinished):
    """Of a pass that writes into a draft. A later run copies those files into its own.

    It never takes the draft itself, as on S3 nothing tells whether its writer is still alive.
    """

    def __init__(self, folder: "RunFolder", draft: Location, key: Any, kinds: Any) -> None:
        super().__init__(folder.checkpoint, "labelling", key, kinds)
        self._root, self._draft, self._flushed = folder.root, draft, set[str]()

    def _secure(self) -> dict[str, Any]:
        files = self._draft.files()
        self._draft.flush_files([name for name in files if name not in self._flushed])
        self._flushed = set(files)
        return {"draft": "/".join(self._draft.path.split("/")[-2:]), "files": files}

    def _recover(self, content: dict[str, Any]) -> bool:
        ours = map(_IN_DRAFT.fullmatch, content["files"])
        files = [match[0] for match in ours if match]
        if not _DRAFT.fullmatch(content["draft"]):
            return False
        try:
            with writing(self._draft), suppress(FileNotFoundError):
                (self._root / content["draft"]).copy_files(files, self._draft)
                # A writer that is alive changes its files only after removing the checkpoint.
                return version_of(self.where.info()) == self.version
        except StorageError as error:
            log.warning("Ignoring a checkpoint: %s", error)
        return False


class RunFolder:
    """`CURRENT`, `latest`, `checkpoint/`, `runs/NAME/` and `held/NAME/` under one root."""

    def __init__(self, root: Location) -> None:
        self.root, self._pointer = root, root / "CURRENT"
        self._kept: Location | None = None  # a finished run, which no later failure may remove

    @cached_property
    def checkpoint(self) -> Location:
        return _free_folder(self.root, "checkpoint")

    @cached_property
    def carried(self) -> Location:
        """The checkpoints of the fit from the earlier centres."""
        return _free_folder(self.checkpoint, "carried")

    @cached_property
    def choosing(self) -> Location:
        """The checkpoints of choosing k."""
        return _free_folder(self.checkpoint, "choosing")

    def labelling(self, draft: Location, key: Any, kinds: tuple[Any, ...]) -> Unfinished:
        """How far the labelling that `key` identifies has come. Its files are now in `draft`."""
        return _UnfinishedDraft(self, draft, key, kinds).load()

    def _is_labelling(self) -> bool:
        """Whether a later run may want what is in a draft."""
        with suppress(OSError):
            return any(map(_LABELLING.fullmatch, self.checkpoint.names()))
        return False

    def _discard_unwanted(self, drafts: list[Location]) -> None:
        wanted = self._is_labelling()
        for folder in drafts:
            if not wanted:
                _discard(folder.path)
            with suppress(OSError):  # without which its run, if the lock missed it, cannot publish
                os.rmdir((folder / "mark").path)

    def current(self) -> Location | None:
        """The folder of the last finished run."""
        if not self._pointer.exists() and not self._pointer.is_link():
            return None
        name = ""
        with suppress(FileNotFoundError, IsADirectoryError):
            if self._pointer.info()["type"] != "directory":
                name = self._pointer.head(200).decode(errors="replace").strip()
        run = self.root / "runs" / name
        if not RUN_NAME.fullmatch(name) or not (run / "summary.json").exists():
            raise InputError(
                f"{self._pointer} names no finished run. Restore that run, move the file away "
                "to start afresh, or choose another output."
            )
        return run

    @contextmanager
    def draft(self) -> Iterator[Location]:
        """A new folder to write a run into, removed unless it is published, held or half labelled.

        The lock only spares duplicate work: unique names keep overlapping runs apart without it.
        """
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{uuid.uuid4().hex[:6]}"
        if not self.root.is_local:
            # No rename here: the run is written in place, and only CURRENT makes it visible.
            draft = self.root / "runs" / name
            try:
                yield draft
            finally:
                if self._kept != draft and not self._is_labelling():
                    with tidying():
                        draft.remove()
            return
        for folder in (self.root, self.root / "runs", self.root / "held"):
            if _is_taken(folder):
                raise InputError(
                    f"{folder} is a file, where the output needs a folder. Choose another output."
                )
        self._drafts = self.root / f".drafts-{name}"
        with ExitStack() as leaving:
            with writing(self.root):
                held = lock(Path(self.root.path), f"Another run is writing to {self.root}.")
                leaving.callback(held.release)
                left = [self.root / own for own in filter(_DRAFTS.fullmatch, self.root.names())]
                self._discard_unwanted(left)
                leaving.callback(self._discard_unwanted, [*left, self._drafts])
                os.makedirs((self._drafts / name).path)
                os.mkdir((self._drafts / "mark").path)
            yield self._drafts / name

    def publish(self, draft: Location, after: Location | None) -> Location:
        """Make a complete draft current, provided that `after`, which it builds on, still is."""
        run = self.root / "runs" / draft.name
        overtaken = f"Another run finished first in {self.root}; this one was dropped."
        if self.root.is_local:
            if self.current() != after or not (self._drafts / "mark").exists():
                raise StorageError(overtaken)
            draft.move_folder(run)
        self._kept = run
        expected = after.name.encode() if after else None
        try:
            swapped = self._pointer.swap(expected, f"{run.name}\n".encode())
        except StorageError as error:
            raise StorageError(f"{error} The finished run is in {run}.") from None
        if not swapped:
            self._kept = None
            raise StorageError(overtaken)
        self.settle()
        return run

    def settle(self) -> None:
        """Do what follows publishing, which a kill may have cut short."""
        if self.root.is_local and (run := self.current()):
            latest = self.root / "latest"
            target = Path(os.readlink(latest.path)).as_posix() if latest.is_link() else ""
            ours = re.fullmatch(f"runs/{RUN_NAME.pattern}", target)
            if os.path.lexists(latest.path) and not ours:
                log.warning("%s is not our link, so it stays. CURRENT names the run.", latest)
            else:
                with suppress(OSError):  # not every file system has links
                    link = (self._drafts / "latest").path
                    os.symlink(f"runs/{run.name}", link, target_is_directory=True)
                    os.replace(link, latest.path)
        self._clear_checkpoints()

    def hold(self, draft: Location) -> Location:
        """Keep a run that failed a gate where people can inspect it, and no reader looks."""
        held = self.root / "held" / draft.name
        draft.move_folder(held)
        self._clear_checkpoints()
        return held

    def _clear_checkpoints(self) -> None:
        cleared, names = False, list[str]()
        with tidying():
            names = self.checkpoint.names()
        inner = [folder for folder in (self.carried, self.choosing) if folder.name in names]
        for folder in (*inner, self.checkpoint):
            with tidying():
                own = clear_checkpoints(folder)
                cleared |= own
                if self.root.is_local and (own or (cleared and folder == self.checkpoint)):
                    with suppress(OSError):  # it holds files that are not ours
                        os.rmdir(folder.path)

    def keep_newest(self, count: int | None, in_use: Iterable[Location] = ()) -> None:
        """Delete older runs and held runs, and of those only the files that we wrote.

        The current run stays, as does one that holds a path `in_use` or a kept run's model.
        """
        if count is None:
            return
        with tidying():
            current, old = self.current(), {}
            needed = {name for place in in_use for name in RUN_NAME.findall(place.real_path)}
            for parent in (self.root / "runs", self.root / "held"):
                found = {parent / name: _own_summary(parent / name) for name in parent.names()}
                ours = {run: summary for run, summary in found.items() if summary}
                for run in [run for run in ours if run != current][: max(0, len(ours) - count)]:
                    old[run] = ours.pop(run)
                needed |= {str(summary.get("model_run")) for summary in ours.values()}
            for run, summary in old.items():
                if run.name not in needed:
                    self._delete(run, _own_files(summary))

    def _delete(self, run: Location, pattern: re.Pattern[str]) -> None:
        files = run.files()
        ours = [name for name in files if pattern.fullmatch(name) and not (run / name).is_link()]
        if run.is_local and ours == files:  # out of sight in one step
            with writing(run, "delete"):
                os.rename(run.path, (self._drafts / run.name).path)
            return
        run.remove_files(["summary.json"])  # first, so that the rest cannot pass for a run
        run.remove_files(ours)
        if ours != files:
            log.warning("%s stays, with only the files that are not ours.", run)


def map_arrays(summary: dict[str, Any]) -> list[str]:
    """Those that the run wrote into its map, to which people may have added others."""
    with suppress(LookupError, TypeError):
        return [str(name) for name in summary["map"]["arrays"]]
    return []


def optional_files(summary: dict[str, Any]) -> list[str]:
    """Those that the run wrote. In a run without them, such a name is somebody else's."""
    files = {"centers": "centers.npy", "exemplars": "exemplars.parquet"}
    return [name for key, name in files.items() if summary.get(key)]


def _own_files(summary: dict[str, Any]) -> re.Pattern[str]:
    patterns = [_usual_files(summary).pattern, *map(re.escape, optional_files(summary))]
    if not summary.keys() & {"map", "columns"}:
        stores = {"top": _IN_TOP, "probabilities": _IN_PROBABILITIES}
        patterns += [pattern for key, pattern in stores.items() if summary.get(key)]
    return re.compile("|".join(patterns))


def _usual_files(summary: dict[str, Any]) -> re.Pattern[str]:
    if "map" in summary:
        arrays = "|".join(map(re.escape, map_arrays(summary)))
        return re.compile(f"{_IN_EVERY_RUN}|{_IN_MAP.format(arrays)}")
    if "partition_files" in summary:
        others = _IN_EVERY_RUN if "columns" in summary else _IN_ARRAY_RUN.pattern
        return re.compile(f"{others}|assignments/{IN_ASSIGNMENTS.pattern}")
    return _IN_TABLE_RUN if "columns" in summary else _IN_ARRAY_RUN


def _is_taken(folder: Location) -> bool:
    """By a file. An object store can have a file and a folder of one name."""
    return folder.is_local and os.path.lexists(folder.path) and not folder.is_folder()


def _free_folder(parent: Location, name: str) -> Location:
    folders = (parent / (f"{name}-{n}" if n else name) for n in itertools.count())
    return next(folder for folder in folders if not _is_taken(folder))


def _discard(drafts: str) -> None:
    # Renamed first: a run that the lock missed loses its whole draft, mark included, at once.
    old = drafts.removesuffix(".old") + ".old"
    with suppress(OSError):
        os.rename(drafts, old)
    shutil.rmtree(old, ignore_errors=True)


def _own_summary(run: Location) -> dict[str, Any] | None:
    if not RUN_NAME.fullmatch(run.name) or run.is_link():
        return None
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        summary = json.loads((run / "summary.json").read())
        if isinstance(summary, dict) and summary.get("run") == run.name:
            return summary if str(summary.get("written_by")).startswith("streamcluster ") else None
    return None
