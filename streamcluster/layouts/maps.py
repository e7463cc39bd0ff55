"""A job's results for a cube: `map.zarr`, with `label` and `distance` on the row dimensions."""

import re
import unicodedata
from functools import cached_property
from typing import Any

import numpy as np

from streamcluster.engine.rows import Rows
from streamcluster.layouts.arrays import Stores
from streamcluster.layouts.base import TOP_VALUES, Layout, Writer
from streamcluster.layouts.georeferencing import georeference
from streamcluster.layouts.overviews import Plane, overview
from streamcluster.sources.base import CHUNK_ROWS
from streamcluster.sources.cubes.cube import Variable
from streamcluster.sources.packing import Packing
from streamcluster.storage.location import Location, writing
from streamcluster.storage.slabs import Slabs

_RESULTS = {  # by the field of `RowResults`: the array's name, and its meaning
    "labels": ("label", "segment"),
    "distances": ("distance", "distance to the segment's centre"),
    "probabilities": ("probability", "probability of belonging to the segment"),
    "top_labels": ("top_label", "nearest segments"),
    "top_distances": ("top_distance", "distances to their centres"),
}
_TAKEN = ("top_rank", *(name for name, _ in _RESULTS.values()))
# Half of a task's rows at most, so that tasks write most chunks and leave few to their merging.
CHUNK_POSITIONS = CHUNK_ROWS // 2
_LABEL = np.dtype(np.int32)
_LINKS = ("bounds", "climatology")  # attributes that name a coordinate's cell edges
_STALE = ("_FillValue", "_ARRAY_DIMENSIONS", "coordinates", "grid_mapping", "formula_terms")
_COPIED = 1 << 20  # values of a coordinate at a time, and in each of its chunks


class MapLayout(Layout):
    def writer(self, folder: Location, names: dict[int, str], resumed: bool = False) -> Writer:
        """Of the results alone. `finish` makes a group of them."""
        from streamcluster.storage.arrays import SlabWriter, reopened  # only a job needs Zarr here
        from streamcluster.storage.maps import Chunks, create_array

        slabs = self._slabs

        def kind(name: str) -> tuple[np.dtype, Any]:
            return (_LABEL, -1) if name.endswith("label") else (np.dtype(self.rows.dtype), np.nan)

        def top_writer(name: str) -> SlabWriter:
            where, (dtype, fill) = folder / "map.zarr" / name, kind(name)
            n = self.extras.top
            own = Slabs.within(slabs.shape, max(1, min(CHUNK_POSITIONS, TOP_VALUES // n)))
            if not resumed:
                sizes = _sizes(self.rows) | {"top_rank": n}
                create_array(where, sizes, (*own.chunks, n), dtype, fill, {})
            return SlabWriter(where, reopened(where), own)

        def writer(name: str) -> SlabWriter:
            if name.startswith("top_"):
                return top_writer(name)
            where, (dtype, fill) = folder / "map.zarr" / name, kind(name)
            if not resumed:
                create_array(where, _sizes(self.rows), slabs.chunks, dtype, fill, {})
            return SlabWriter(where, Chunks(where, slabs, dtype), slabs)

        return Stores(folder, self.extras.arrays, folder.together(writer, self._results))

    @property
    def _results(self) -> dict[str, str]:
        return dict(_RESULTS[field] for field in self.extras.arrays)

    @property
    def _slabs(self) -> Slabs:
        """The results' chunks: the same whatever the memory and the input's chunks."""
        return Slabs.within(self.rows.origin.cube().shape, CHUNK_POSITIONS)

    def renumber(self, folder: Location, numbers: np.ndarray) -> None:
        from streamcluster.storage.arrays import renumber
        from streamcluster.storage.maps import Chunks

        if self.extras.top:
            renumber(folder / "map.zarr" / "top_label", numbers)
        Chunks(folder / "map.zarr" / "label", self._slabs, _LABEL).renumber(numbers)

    def finish(self, folder: Location, ids: np.ndarray, names: dict[int, str]) -> dict[str, Any]:
        from streamcluster.storage.maps import add_attributes, close_group

        where, frame, values = folder / "map.zarr", _Frame(self.rows), sorted(ids.tolist())
        for name, variable in frame.coords.items():
            _copy(variable, where / name)
        flags = {"flag_values": values, "flag_meanings": " ".join(flag_words(values, names))}
        for name, meaning in self._results.items():
            own = {"long_name": meaning} | (flags if name == "label" else {})
            add_attributes(where / name, own | frame.attrs)
        arrays = [*self._results, *frame.coords]
        close_group(where, arrays, {"Conventions": "CF-1.11", **frame.place.attrs})
        return {"map": {"sizes": frame.sizes, "arrays": arrays}}

    def overview(self, folder: Location, summary: dict[str, Any]) -> Plane:
        return overview(folder / "map.zarr", **summary["map"], has_noise=summary["n_noise"] > 0)


class _Frame:
    """All that is in a map besides the results, under the names that it has there."""

    def __init__(self, rows: Rows) -> None:
        self.source, self.sizes = rows.origin.cube(), _sizes(rows)
        given = dict(zip(self.source.row_dims, self.source.shape, strict=True))
        self.place = georeference(self.source.of, given)
        self._all = self.source.of.coords | self.place.added
        self._own = [name for name, own in self._all.items() if set(own.dims) <= set(given)]

    @cached_property
    def coords(self) -> dict[str, Variable]:
        linked = (str(self._all[name].attrs.get(key)) for name in self._own for key in _LINKS)
        names = [*self._own, *(name for name in linked if name in self._all)]
        return {_stored_name(name): self._renamed(self._all[name]) for name in names}

    @property
    def attrs(self) -> dict[str, Any]:
        """Of each result."""
        edges = {str(own.attrs.get(key)) for own in self._all.values() for key in _LINKS}
        others = [n for n in self._own if self._all[n].dims != (n,) and n not in edges]
        links = {
            "coordinates": " ".join(map(_stored_name, others)),
            "grid_mapping": _stored_name(self.place.grid_mapping or ""),
        }
        return self.place.attrs | {key: value for key, value in links.items() if value}

    def _renamed(self, variable: Variable) -> Variable:
        attrs = {key: value for key, value in variable.attrs.items() if key not in _LINKS}
        for key in _LINKS:
            if (name := str(variable.attrs.get(key))) in self._all:
                attrs[key] = _stored_name(name)
        return variable._replace(dims=tuple(map(_stored_name, variable.dims)), attrs=attrs)


def _sizes(rows: Rows) -> dict[str, int]:
    source = rows.origin.cube()
    return dict(zip(map(_stored_name, source.row_dims), map(int, source.shape), strict=True))


def _stored_name(name: str) -> str:
    """One that is no result's, and can be a folder's and a word of `coordinates`."""
    name = re.sub(r'^\.|[\s/\\:*?"<>|]', "_", name)
    return f"input_{name}" if name.lower() in _TAKEN else name


def _copy(variable: Variable, where: Location) -> None:
    """As it is stored: times stay numbers with units, and packed values stay packed."""
    from streamcluster.storage.maps import create_array

    values, dtype = variable.values, np.dtype(variable.values.dtype)
    fill: Any = np.nan if dtype.kind == "f" else None
    if dtype.kind in "iuf":
        declared = Packing.of({"_FillValue": variable.attrs.get("_FillValue")}, dtype, where.name)
        fill = np.array(declared.nodata[0]).astype(dtype) if declared.nodata else fill
        if isinstance(exact := variable.attrs.get("_FillValue"), int | np.integer):
            fill = np.array(exact).astype(dtype)  # a float cannot hold every int64
        if not declared.nodata and "missing_value" in variable.attrs:
            fill = None  # xarray warns of two
    slabs = Slabs.within(values.shape, _COPIED) if values.shape else None
    attrs = {key: value for key, value in variable.attrs.items() if key not in _STALE}
    fill = fill.item() if isinstance(fill, np.ndarray) else fill
    array = create_array(where, variable.sizes, slabs.chunks if slabs else (), dtype, fill, attrs)
    for box in slabs.boxes() if slabs else [()]:
        part = np.ma.filled(values.read(box), fill)
        with writing(where):
            array[box] = part.astype(str) if dtype.kind == "O" else part


def flag_words(ids: list[int], names: dict[int, str]) -> list[str]:
    """A different word for each segment, of the characters that CF allows and any letters."""
    words: dict[str, None] = {}
    for segment in ids:
        name = unicodedata.normalize("NFC", names.get(segment) or "")
        word = re.sub(r"[^\w.+@-]+", "_", name).strip("_") or f"segment_{segment}"
        while word in words:
            word += f"_{segment}"
        words[word] = None
    return list(words)
