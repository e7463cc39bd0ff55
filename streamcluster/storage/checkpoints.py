"""The saved state of each stage of one fit."""

import logging
import re
from typing import Any

from streamcluster.errors import InputError
from streamcluster.storage.archive import read_archive, write_archive
from streamcluster.storage.location import Location

log = logging.getLogger(__name__)
_OURS = re.compile(r"\.?[\w-]+\.checkpoint(-[01])?\.npz(\.\w+\.tmp)?")


def clear_checkpoints(folder: Location) -> None:
    """Remove our files from a folder, and nothing else."""
    for name in filter(_OURS.fullmatch, folder.names()):
        (folder / name).remove()


class Checkpoints:
    """A folder of stage states that belong to one `identity`: the data and the parameters.

    Each stage alternates between two files, so a damaged newest state falls back to the one
    before. Every file names its identity, so fits that share a folder never take each other's.
    """

    def __init__(self, folder: Location, identity: dict[str, str], seed: int) -> None:
        self.folder, self.resumed = folder, False
        self._identity = {**identity, "seed": seed}
        self._serials: dict[str, int] = {}
        self._names = set(filter(_OURS.fullmatch, folder.names()))
        header = folder / "fit.checkpoint.npz"
        if self._names:
            try:
                earlier = read_archive(header, "checkpoint")
            except InputError as error:
                log.warning("Starting afresh: %s", error)
            else:
                changed = sorted(
                    name
                    for name in {*identity, *earlier} - {"seed"}
                    if earlier.get(name) != identity.get(name)
                )
                if not changed:
                    self._identity = earlier
                    return
                log.warning(
                    "Starting afresh: the checkpoint in %s was made with other %s.",
                    folder,
                    " and other ".join(changed),
                )
            clear_checkpoints(folder)
            self._names = set()
        write_archive(header, "checkpoint", self._identity)

    @property
    def seed(self) -> Any:
        """The seed of the fit that began these checkpoints."""
        return self._identity["seed"]

    def load(self, stage: str) -> Any:
        """The newest readable state of a stage, or None."""
        saved = []
        for name in sorted({self._name(stage, 0), self._name(stage, 1)} & self._names):
            try:
                saved.append(read_archive(self.folder / name, "checkpoint"))
            except InputError as error:
                log.warning("Ignoring a checkpoint: %s", error)
        saved = [item for item in saved if item["identity"] == self._identity]
        if not saved:
            return None
        newest = max(saved, key=lambda item: item["serial"])
        if not self.resumed:
            log.info("Resuming from the checkpoint in %s.", self.folder)
        self._serials[stage], self.resumed = newest["serial"], True
        return newest["state"]

    def save(self, stage: str, state: Any) -> None:
        serial = self._serials.get(stage, -1) + 1
        content = {"identity": self._identity, "serial": serial, "state": state}
        write_archive(self.folder / self._name(stage, serial), "checkpoint", content)
        self._serials[stage] = serial

    @staticmethod
    def _name(stage: str, serial: int) -> str:
        return f"{stage.replace(' ', '-')}.checkpoint-{serial % 2}.npz"
