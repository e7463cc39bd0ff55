"""The saved state of each stage of one fit."""

import itertools
import logging
import re
from functools import partial
from typing import Any

from streamcluster.errors import InputError
from streamcluster.storage.archive import is_archive, read_archive, write_archive
from streamcluster.storage.location import Location, tidying
from streamcluster.storage.unfinished import Unfinished

log = logging.getLogger(__name__)
_NAME = re.compile(r"[\w-]+\.checkpoint(-\d+)?\.npz")
_UNFINISHED = re.compile(rf"\.{_NAME.pattern}\.[0-9a-f]{{32}}\.tmp")  # of `Location.write`


def _is_ours(folder: Location, name: str) -> bool:
    """Other programs name their files so too, which is why we look inside."""
    if _NAME.fullmatch(name):
        return is_archive(folder / name, "checkpoint")
    return bool(_UNFINISHED.fullmatch(name))


def _ours(folder: Location, names: list[str]) -> list[str]:
    return list(itertools.compress(names, folder.together(partial(_is_ours, folder), names)))


def clear_checkpoints(folder: Location) -> bool:
    """Remove our files from a folder, and nothing else. Says whether there were any."""
    ours = _ours(folder, folder.names())
    folder.remove_files(ours)
    return bool(ours)


def _agreeing(earlier: dict[str, Any], identity: dict[str, str], folder: Location) -> Any:
    """The earlier identity, if only its seed is new to us."""
    names = sorted({*identity, *earlier} - {"seed"})
    changed = [name for name in names if repr(earlier.get(name)) != repr(identity.get(name))]
    if not isinstance(earlier.get("seed"), int) or earlier["seed"] < 0:
        changed.append("seed")
    if others := " and other ".join(changed):
        raise InputError(f"the checkpoint in {folder} was made with other {others}.")
    return earlier


class Checkpoints:
    """A folder of stage states that belong to one `identity`: the data and the parameters.

    Each stage alternates between two files, so a damaged newest state falls back to the one
    before. Every file names its identity, so fits that share a folder never take each other's.
    A name that somebody else's file has is passed over for the next number.
    """

    def __init__(self, folder: Location, identity: dict[str, str], seed: int) -> None:
        self.folder, self.resumed = folder, False
        self._identity = {**identity, "seed": seed}
        self._serials: dict[str, int] = {}
        self._names = set(_ours(folder, names := folder.names()))
        self._foreign = set(names) - self._names
        first = "fit.checkpoint.npz"
        header = folder / (self._name("fit header", 0) if first in self._foreign else first)
        if self._names:
            try:
                self._identity = _agreeing(read_archive(header, "checkpoint"), identity, folder)
                return
            except InputError as error:
                log.warning("Starting afresh: %s", error)
            with tidying():
                folder.remove_files(sorted(self._names))
            self._names = set()
        write_archive(header, "checkpoint", self._identity, sealed=True, free=True)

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
        saved = [item for item in saved if self._continues(item)]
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
        file = self.folder / self._name(stage, serial)
        write_archive(file, "checkpoint", content, sealed=True, free=True)
        self._serials[stage] = serial

    def unfinished(self, key: Any, kinds: tuple[Any, ...]) -> Unfinished:
        """For a long pass of this fit."""
        key = sorted(self._identity.items()), key
        found = Unfinished(self.folder, "pass", key, kinds).load(self._names)
        self._names.discard(found.where.name)
        self.resumed |= found.state is not None
        return found

    def _continues(self, item: dict[str, Any]) -> bool:
        whole = "state" in item and isinstance(item.get("serial"), int)
        return whole and item.get("identity") == self._identity

    def _name(self, stage: str, serial: int) -> str:
        names = (f"{stage.replace(' ', '-')}.checkpoint-{n}.npz" for n in itertools.count())
        free = (name for name in names if name not in self._foreign)
        return next(itertools.islice(free, serial % 2, None))
