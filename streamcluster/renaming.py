"""Columns match by name, whatever its letter case, and through the setting `rename`."""

from collections.abc import Collection, Iterator, Mapping


def name_key(name: str) -> str:
    """Columns match whatever their letter case and surrounding spaces."""
    return name.strip().casefold()


class Renaming:
    """Old names and new ones. A column that was renamed twice has a chain of them."""

    def __init__(self, rename: Mapping[str, str]) -> None:
        pairs = [(name_key(old), name_key(new)) for old, new in rename.items()]
        self._newer = {old: new for old, new in pairs if old != new}
        self._older = {new: old for old, new in self._newer.items()}
        if len(self._older) < sum(old != new for old, new in pairs):
            raise ValueError("rename must give each column one new name of its own.")
        for key in self._newer:
            if key in _chain(key, self._newer):  # nothing would tell a later run if it was done
                raise ValueError(f"rename cannot swap names, but it leads from {key!r} back to it.")

    def names_of(self, name: str) -> list[str]:
        """The keys of a column: this one, its later ones, and its earlier ones."""
        key = name_key(name)
        return [key, *_chain(key, self._newer), *_chain(key, self._older)]

    def latest(self, name: str) -> str:
        return [name_key(name), *_chain(name_key(name), self._newer)][-1]

    def among(self, name: str, present: Collection[str]) -> str:
        """A name in the settings as a table has it; unchanged if it has that name, or none."""
        own, *others = self.names_of(name)
        keys = {name_key(other): other for other in present} if others else {}
        return name if own in keys else next((keys[key] for key in others if key in keys), name)

    def moves(self, known: Collection[str], present: Collection[str]) -> dict[str, str]:
        """Those of a model's `known` columns that a table has under another name.

        A name that the model has for another column is taken, unless that column moves on.
        """
        keys, taken = {name_key(name): name for name in present}, set(map(name_key, known))
        moves = {}
        for name in sorted(known, key=lambda own: len([*_chain(name_key(own), self._newer)])):
            key = name_key(name)
            others = _chain(key, self._newer) if key in keys else self.names_of(name)[1:]
            if free := [other for other in others if other in keys and other not in taken]:
                moves[name] = keys[free[0]]
                taken = taken - {key} | {free[0]}
        return moves


def _chain(key: str, following: dict[str, str]) -> Iterator[str]:
    for _ in following:  # no more steps than pairs, even in a circle
        if key not in following:
            return
        key = following[key]
        yield key
