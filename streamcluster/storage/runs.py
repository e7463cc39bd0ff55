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
from streamcluster.storage.history import RUN_NAME, StoredRun, own_summary, stored_runs
from streamcluster.storage.location import Location, tidying, version_of, writing
from streamcluster.storage.locks import lock
from streamcluster.storage.unfinished import Unfinished

log = logging.getLogger(__name__)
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

    def __init__(self, folder: RunFolder, draft: Location, key: Any, kinds: Any) -> None:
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
        name = self._named()
        run = self.root / "runs" / name
        if not RUN_NAME.fullmatch(name) or not (run / "summary.json").exists():
            raise InputError(
                f"{self._pointer} names no finished run. Restore that run, move the file away "
                "to start afresh, or choose another output."
            )
        return run

    def _named(self) -> str:
        with suppress(FileNotFoundError, IsADirectoryError):
            if self._pointer.info()["type"] != "directory":
                return self._pointer.head(200).decode(errors="replace").strip()
        return ""

    def stored(self) -> list[StoredRun]:
        return stored_runs(self.root, self.current())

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
        self._forget_held(after)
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

    def store(self, draft: Location) -> Location:
        """Keep a backfill among the runs, without making it current."""
        self._kept = run = self.root / "runs" / draft.name
        if self.root.is_local:
            draft.move_folder(run)
        self._clear_checkpoints()
        return run

    def promote(
        self, chosen: Location, summary: dict[str, Any], draft: Location, after: Location | None
    ) -> Location:
        """Make a stored run current, provided that `after` still is.

        A held run is copied, and leaves `held/` last, so that after a kill it is held or current.
        """
        run = self.root / "runs" / chosen.name
        if own_summary(run) is None:
            copy = draft if self.root.is_local else run
            ours = set(filter(_own_files(summary).fullmatch, chosen.files()))
            with writing(run):
                chosen.copy_files(sorted(ours - {"summary.json"}), copy)
                chosen.copy_files(["summary.json"], copy)
            if self.root.is_local:
                draft.move_folder(run)
        self._forget_held(after)
        expected = after.name.encode() if after else None
        if not self._pointer.swap(expected, f"{run.name}\n".encode()):
            raise StorageError(f"Another run finished first in {self.root}; nothing was promoted.")
        if after and not (run / "summary.json").exists():  # object stores have no lock
            self._pointer.swap(run.name.encode(), f"{after.name}\n".encode())
            raise StorageError(f"Another job's keep_runs deleted {run}; nothing was promoted.")
        self._follow_pointer()
        return run

    def _forget_held(self, current: Location | None) -> None:
        if current:
            with tidying():
                self._delete(self.root / "held" / current.name)

    def settle(self) -> None:
        """Do what follows publishing, which a kill may have cut short."""
        self._follow_pointer()
        self._clear_checkpoints()

    def _follow_pointer(self) -> None:
        self._forget_held(run := self.current())
        if self.root.is_local and run:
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
        """Delete older runs, and of those only the files that we wrote.

        Backfills and held runs are each counted apart, so that they displace no other run. The
        current run stays, as does one that holds a path `in_use` or a kept run's model.
        """
        if count is None:
            return
        with tidying():
            runs, old = self.stored(), []
            for states in (("current", "past"), ("backfill",), ("held",)):
                alike = [run for run in runs if run.state in states]
                # The newest stays even if an older one is current: it knows which numbers are used.
                spare = [run for run in alike[:-1] if run.state != "current"]
                old += spare[: max(0, len(alike) - count)]
            needed = {name for place in in_use for name in RUN_NAME.findall(place.real_path)}
            needed |= {run.model_run for run in set(runs) - set(old)}
            for run in old:
                if (name := run.folder.name) not in needed:
                    if run.state == "held":
                        self._delete(self.root / "runs" / name)  # of a promotion that was killed
                    self._delete(run.folder)

    def _delete(self, run: Location) -> None:
        if (summary := own_summary(run)) is None:
            return
        files, pattern = run.files(), _own_files(summary)
        ours = [name for name in files if pattern.fullmatch(name) and not (run / name).is_link()]
        if run.is_local and ours == files:  # out of sight in one step
            with writing(run, "delete"):
                os.rename(run.path, (self._drafts / f"{run.name}-{uuid.uuid4().hex}").path)
            return
        run.remove_files(["summary.json"])  # first, so that the rest cannot pass for a run
        # `promote` looks in the opposite order, so one of the two sees what the other has done.
        if self._pointer.exists() and self.root / "runs" / self._named() == run:
            (run / "summary.json").write(json.dumps(summary, indent=2).encode())
            return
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
    query = ["score.sql"] if summary.get("score_sql") is True else []  # else it is a reason
    return [name for key, name in files.items() if summary.get(key)] + query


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
