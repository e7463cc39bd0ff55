"""The output folder: runs appear in it whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from filelock import FileLock, Timeout

from streamcluster.errors import InputError, StorageError
from streamcluster.storage.checkpoints import clear_checkpoints
from streamcluster.storage.location import Location, writing


class RunFolder:
    """`CURRENT`, `latest`, `checkpoint/` and `runs/NAME/` under one root."""

    def __init__(self, root: Location) -> None:
        self.root, self.checkpoint = root, root / "checkpoint"
        self._drafts = root / ".drafts"

    def current(self) -> Location | None:
        """The folder of the last finished run."""
        pointer = self.root / "CURRENT"
        return self.root / "runs" / pointer.read().decode().strip() if pointer.exists() else None

    @contextmanager
    def draft(self) -> Iterator[Location]:
        """A new folder to write a run into, removed unless it is published.

        The lock only spares duplicate work: unique names keep overlapping runs apart without it.
        """
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{uuid.uuid4().hex[:6]}"
        if not self.root.is_local:
            # No rename here: the run is written in place, and only CURRENT makes it visible.
            draft = self.root / "runs" / name
            try:
                yield draft
            finally:
                with suppress(OSError):
                    if not (draft / "summary.json").exists():
                        draft.remove()
            return
        if self.root.exists() and not self.root.is_folder():
            raise InputError(f"The output {self.root} is a file: name a folder.")
        with ExitStack() as stack:
            with writing(self.root):
                os.makedirs(self.root.path, exist_ok=True)
                try:
                    stack.enter_context(FileLock((self.root / ".lock").path, timeout=0))
                except Timeout:
                    raise StorageError(f"Another run is writing to {self.root}.") from None
                self._discard_drafts()
                os.makedirs((self._drafts / name).path)
                os.mkdir((self._drafts / f"{name}.mark").path)
            stack.callback(self._discard_drafts)
            yield self._drafts / name

    def _discard_drafts(self) -> None:
        # Renamed first: a run that the lock missed loses its whole draft, mark included, at once.
        with suppress(OSError):
            os.rename(self._drafts.path, (self.root / f".drafts-{uuid.uuid4().hex}").path)
        for name in self.root.names():
            if name.startswith(".drafts-"):
                shutil.rmtree((self.root / name).path, ignore_errors=True)

    def publish(self, draft: Location) -> Location:
        """Make a complete draft the current run."""
        run, mark = self.root / "runs" / draft.name, self._drafts / f"{draft.name}.mark"
        if self.root.is_local:
            if not mark.exists():
                raise StorageError(f"Another run took over {self.root}; nothing was published.")
            draft.move_folder(run)
        (self.root / "CURRENT").write(f"{run.name}\n".encode())
        if self.root.is_local:
            with suppress(OSError):  # not every file system has links
                link = (self._drafts / "latest").path
                os.symlink(f"runs/{run.name}", link, target_is_directory=True)
                os.replace(link, (self.root / "latest").path)
        return run

    def clear_checkpoint(self) -> None:
        clear_checkpoints(self.checkpoint)
        if self.root.is_local:
            with suppress(OSError):  # absent, or it holds files that are not ours
                os.rmdir(self.checkpoint.path)
