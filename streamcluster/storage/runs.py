"""The output folder: runs appear in it whole or not at all."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from streamcluster.errors import InputError, StorageError
from streamcluster.storage.checkpoints import clear_checkpoints
from streamcluster.storage.location import Location, locked, writing

RUN_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{6}")


class RunFolder:
    """`CURRENT`, `latest`, `checkpoint/`, `runs/NAME/` and `held/NAME/` under one root."""

    def __init__(self, root: Location) -> None:
        self.root, self.checkpoint, self._pointer = root, root / "checkpoint", root / "CURRENT"
        # The checkpoints of the fit from the earlier centres, and of choosing k.
        self.carried, self.choosing = self.checkpoint / "carried", self.checkpoint / "choosing"
        self._drafts = root / ".drafts"
        self._published: Location | None = None  # a later run may be current by the time we leave

    def current(self) -> Location | None:
        """The folder of the last finished run."""
        if not self._pointer.exists():
            return None
        name = self._pointer.read().decode(errors="replace").strip()
        if (
            not RUN_NAME.fullmatch(name)
            or not (self.root / "runs" / name / "summary.json").exists()
        ):
            raise InputError(
                f"{self._pointer} names no finished run. Restore that run, or remove the file "
                "to start afresh."
            )
        return self.root / "runs" / name

    @contextmanager
    def draft(self) -> Iterator[Location]:
        """A new folder to write a run into, removed unless it is published or held.

        The lock only spares duplicate work: unique names keep overlapping runs apart without it.
        """
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{uuid.uuid4().hex[:6]}"
        if not self.root.is_local:
            # No rename here: the run is written in place, and only CURRENT makes it visible.
            draft = self.root / "runs" / name
            try:
                yield draft
            finally:
                with suppress(OSError, InputError):
                    if self._published != draft and self.current() != draft:
                        draft.remove()
            return
        if self.root.exists() and not self.root.is_folder():
            raise InputError(f"The output {self.root} is a file: name a folder.")
        with locked(self.root, f"Another run is writing to {self.root}."):
            try:
                with writing(self.root):
                    self._discard_drafts()
                    os.makedirs((self._drafts / name).path)
                    os.mkdir((self._drafts / f"{name}.mark").path)
                yield self._drafts / name
            finally:
                self._discard_drafts()

    def _discard_drafts(self) -> None:
        # Renamed first: a run that the lock missed loses its whole draft, mark included, at once.
        with suppress(OSError):
            os.rename(self._drafts.path, (self.root / f".drafts-{uuid.uuid4().hex}").path)
        for name in self.root.names():
            if name.startswith(".drafts-"):
                shutil.rmtree((self.root / name).path, ignore_errors=True)

    def publish(self, draft: Location, after: Location | None) -> Location:
        """Make a complete draft current, provided that `after`, which it builds on, still is."""
        run = self.root / "runs" / draft.name
        overtaken = f"Another run finished first in {self.root}; this one was dropped."
        if self.root.is_local:
            if self.current() != after or not (self._drafts / f"{draft.name}.mark").exists():
                raise StorageError(overtaken)
            draft.move_folder(run)
        if not self._pointer.swap(
            f"{after.name}\n".encode() if after else None, f"{run.name}\n".encode()
        ):
            raise StorageError(overtaken)
        self._published = run
        self.settle()
        return run

    def settle(self) -> None:
        """Do what follows publishing, which a kill may have cut short."""
        if self.root.is_local and (run := self.current()):
            with suppress(OSError):  # not every file system has links
                link = (self._drafts / "latest").path
                os.symlink(f"runs/{run.name}", link, target_is_directory=True)
                os.replace(link, (self.root / "latest").path)
        self._clear_checkpoints()

    def hold(self, draft: Location) -> Location:
        """Keep a run that failed a gate where people can inspect it, and no reader looks."""
        held = self.root / "held" / draft.name
        draft.move_folder(held)
        self._clear_checkpoints()
        return held

    def _clear_checkpoints(self) -> None:
        for folder in (self.carried, self.choosing, self.checkpoint):
            clear_checkpoints(folder)
            if self.root.is_local:
                with suppress(OSError):  # absent, or it holds files that are not ours
                    os.rmdir(folder.path)

    def keep_newest(self, count: int | None) -> None:
        """Delete older runs and held runs: only folders that we wrote, and never the current."""
        if count is None:
            return
        current = self.current()
        for parent in (self.root / "runs", self.root / "held"):
            ours = [parent / name for name in parent.names() if _written_by_us(parent / name)]
            older = [run for run in ours if run != current]
            for run in older[: max(0, len(ours) - count)]:
                if self.root.is_local:  # out of sight in one step
                    os.rename(run.path, (self._drafts / run.name).path)
                else:
                    (run / "summary.json").remove()
                    run.remove()


def _written_by_us(run: Location) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        if RUN_NAME.fullmatch(run.name):
            summary = json.loads((run / "summary.json").read())
            return summary.get("run") == run.name and summary.get("written_by", "").startswith(
                "streamcluster "
            )
    return False
