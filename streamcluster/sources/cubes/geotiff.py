"""GeoTIFF files as the bands of one cube, with the coordinates that rioxarray would give it."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyproj
import rasterio
from rasterio.enums import ColorInterp, Interleaving, MaskFlags

from streamcluster.errors import InputError, reading, suggestion
from streamcluster.sources.cubes.cube import Cube, InMemory, Values, Variable, Wanted
from streamcluster.sources.cubes.opened import File, FileValues, Stream, alone, stamp_of
from streamcluster.sources.listing import is_web, without_query
from streamcluster.sources.packing import Packing
from streamcluster.storage.location import Location
from streamcluster.storage.slabs import Box, shape_of

_SHIFT = 1e-3  # of a pixel: rounding in a transform moves a corner by less, a new grid by more


class _Tiff(File):
    """With the files beside it that GDAL reads too: a mask, metadata and a transform."""

    def __init__(self, where: Location) -> None:
        super().__init__(where)
        self.beside: dict[str, File] = {}
        for ending in () if is_web(where) else (".tif.msk", ".tif.aux.xml", ".tfw"):
            stem, own = posixpath.splitext(where.path)
            path = stem + ending.replace(".tif", own)
            # Without the right to list a bucket, asking for what it lacks is denied.
            with (
                reading(where, not where.is_local, str, ()),
                suppress(FileNotFoundError, PermissionError),
            ):
                where.fs.info(path)
                self.beside[ending] = File(Location(where.fs, path))


class _Band(NamedTuple):
    file: _Tiff
    number: int  # from 1
    dtype: np.dtype
    packing: Packing
    chunks: tuple[int, ...]
    alpha: int | None  # the number of a band that is 0 where there is no data
    has_mask: bool
    is_placed: bool


class _Scene(NamedTuple):
    file: File
    shape: tuple[int, int]
    transform: Any
    crs: Any
    points: list[Any]  # of ground control, which stand in for a transform
    bands: dict[str, _Band]  # by description, or else by number


@contextmanager
def _opened(file: _Tiff, quietly: bool) -> Iterator[Any]:
    """rasterio warns of a file that has no transform."""
    with file.opened("GeoTIFF") as handle, rasterio.Env():
        path, options = handle, {}
        if isinstance(handle, Stream):

            def opener(name: str, mode: str = "rb") -> Stream:
                found = file if name == path else file.beside.get(name.removeprefix("remote"))
                if found is None:
                    raise FileNotFoundError(name)
                return Stream(found, handle.failures)

            path, options = "remote.tif", {"opener": opener}
        with alone() if quietly else nullcontext():
            raster = rasterio.open(path, driver="GTiff", **options)
        with raster:
            yield raster


class _Bands(FileValues):
    """Raw if one `packing` decodes them all. Otherwise they are decoded here, with NaN for gaps."""

    def __init__(self, bands: list[_Band], shape: tuple[int, ...], wanted: Wanted) -> None:
        images = list(dict.fromkeys(band.file for band in bands))
        # Viewers rewrite the metadata beside an image, so only what that says counts as a change.
        files = [*images, *filter(None, (own.beside.get(".tif.msk") for own in images))]
        super().__init__(files, [(band.number, band.packing, band.has_mask) for band in bands])
        self._bands, self._marks, self.shape = bands, wanted.marks, shape
        steps = np.max([band.chunks for band in bands], axis=0)[-len(shape) :]
        self.chunks = tuple(map(int, np.minimum(steps, shape)))
        masked = any(band.alpha or band.has_mask for band in bands)
        self._raw = not masked and len({(band.dtype, band.packing) for band in bands}) == 1
        decoded = [band.packing.dtype(band.dtype, str(band.file.where)) for band in bands]
        self.dtype = bands[0].dtype if self._raw else np.result_type(*set(decoded))
        self.packing = bands[0].packing if self._raw else Packing()

    def read(self, box: Box) -> np.ndarray:
        full = box if len(box) == 3 else (slice(0, 1), *box)
        out, at = np.empty(shape_of(full), self.dtype), 0
        window = tuple((int(own.start), int(own.stop)) for own in box[-2:])
        for _, run in groupby(self._bands[full[0]] if out.size else [], lambda band: band.file):
            bands = list(run)
            self._fill(out[at : (at := at + len(bands))], bands, window)
        return out.reshape(shape_of(box))

    def _fill(self, out: np.ndarray, bands: list[_Band], window: Any) -> None:
        """One request for all the bands of a file, so that each block is decoded once."""
        first, numbers = bands[0], [band.number for band in bands]
        with _opened(first.file, not first.is_placed) as raster:
            if self._raw:
                raster.read(numbers, window=window, out=out)
                return
            stored = raster.read(numbers + [first.alpha] * bool(first.alpha), window=window)
            masks = [raster.read_masks(first.number, window=window)] if first.has_mask else []
        for i, band in enumerate(bands):
            out[i] = band.packing.filled(stored[i], self.dtype, self._marks)
        for mask in [*masks, *stored[len(bands) :]]:
            np.copyto(out, np.nan, where=mask == 0)


class _Centers(Values):
    """x or y of each pixel of a rotated grid."""

    def __init__(self, scene: _Scene, axis: int) -> None:
        self.shape, self.dtype, self.chunks = scene.shape, np.dtype("f8"), (1, 1)
        self._terms = _centered(scene)[3 * axis :][:3]

    def read(self, box: Box) -> np.ndarray:
        (a, b, c), (rows, columns) = self._terms, np.ogrid[box]
        return columns * a + rows * b + c


def geotiff_cube(places: list[Location], wanted: Wanted, name: str) -> Cube:
    files = places[0].together(_Tiff, places)
    scenes = [_scene(file, wanted) for file in files]
    for scene in scenes[1:]:
        if difference := _difference(scenes[0], scene):
            raise InputError(
                f"{files[0].where} and {scene.file.where} are on unlike grids: {difference}. "
                "Several files are read as the bands of one scene. Bring them to one grid, or "
                "join tiles, with gdalwarp."
            )
    known, shape, coords = _named(scenes), scenes[0].shape, _coordinates(scenes[0])
    if (weight := wanted.weight_name) in known:
        values = _Bands([known[weight]], shape, wanted._replace(marks=()))
        coords[weight] = Variable(("y", "x"), values, {}, values.packing)
    usual = [key for key, band in known.items() if band.number != band.alpha and key != weight]
    names = list(wanted.variables or usual)
    for key in names:
        if key not in known:
            listed = f" It has {', '.join([*known][:20])}{', ...' * (len(known) > 20)}."
            raise InputError(f"{name} has no band {key!r}.{suggestion(key, known) or listed}")
    if not names:
        raise InputError(f"{name} has no band but the weight, {weight}.")
    numbered = [*known] == [str(band.number) for band in known.values()] and not files[1:]
    coords["band"] = Variable(("band",), InMemory(np.array(names, int if numbered else str)))
    values = _Bands([known[key] for key in names], (len(names), *shape), wanted)
    bands = Variable(("band", "y", "x"), values, {"grid_mapping": "spatial_ref"}, values.packing)
    ignored = tuple(key for key in known if key not in (*names, weight))
    version = stamp_of(files, names, coords["spatial_ref"].attrs)
    return Cube(name, "geotiff", {"bands": bands}, coords, ignored=ignored, version=version)


def _scene(file: _Tiff, wanted: Wanted) -> _Scene:
    with _opened(file, True) as raster:
        if raster.subdatasets:
            raise InputError(
                f"{file.where} holds {len(raster.subdatasets)} images as pages. Save them as "
                "bands, or as a file each."
            )
        if raster.dtypes[0].startswith("complex"):
            raise InputError(f"{file.where} holds complex numbers. Take their amplitude first.")
        names = raster.descriptions
        if not all(names) or len(set(names)) < len(names):
            names = list(map(str, raster.indexes))
        alpha, dtype, bands = _alpha(raster), np.dtype(raster.dtypes[0]), {}
        if alpha and names[alpha - 1] in (wanted.variables or ()):
            alpha = None
        together = raster.count if raster.interleaving == Interleaving.pixel else 1
        chunks, is_placed = (together, *raster.block_shapes[0]), not raster.transform.is_identity
        has_mask = raster.mask_flag_enums[0] == [MaskFlags.per_dataset]
        declared = zip(names, raster.nodatavals, raster.scales, raster.offsets, strict=True)
        for number, (key, nodata, scale, offset) in enumerate(declared, 1):
            attrs = {"nodata": nodata, "scale_factor": scale, "add_offset": offset}
            packing = Packing.of(attrs, dtype, f"Band {key} of {file.where}")
            bands[key] = _Band(file, number, dtype, packing, chunks, alpha, has_mask, is_placed)
        points = [(own.row, own.col, own.x, own.y) for own in raster.gcps[0]]
        return _Scene(file, raster.shape, raster.transform, raster.crs, points, bands)


def _alpha(raster: Any) -> int | None:
    """GDAL calls the last of any four bands of bytes alpha, be it near infrared. A true one is
    mostly clear or opaque, which three rows are enough to show.
    """
    if ColorInterp.alpha not in raster.colorinterp or raster.count == 1:
        return None
    number = raster.colorinterp.index(ColorInterp.alpha) + 1
    rows = (raster.height * quarter // 4 for quarter in (1, 2, 3))
    seen = np.array([raster.read(number, window=((r, r + 1), (0, raster.width))) for r in rows])
    shown = seen[seen != 0]
    return number if 2 * np.count_nonzero(shown == seen.max()) >= shown.size else None


def _difference(a: _Scene, b: _Scene) -> str | None:
    if a.crs != b.crs:
        one, other = (_crs_name(own.crs) for own in (a, b))
        return f"their reference systems are {one} and {other if other != one else 'a variant'}"
    if a.shape != b.shape:
        return "they have {} x {} and {} x {} pixels".format(*a.shape, *b.shape)
    (height, width), (s, t) = a.shape, (np.reshape(own.transform[:6], (2, 3)) for own in (a, b))
    shifts = (s - t) @ [[0, width, 0], [0, 0, height], [1, 1, 1]]
    if abs(shifts).max() > _SHIFT * abs(s[:, :2]).max():
        return f"their transforms are {a.transform[:6]} and {b.transform[:6]}"
    return "their ground control points differ" if a.points != b.points else None


def _crs_name(crs: Any) -> str:
    if not crs:
        return "none"
    return ":".join(crs.to_authority() or ()) or crs.to_proj4() or crs.to_wkt()


def _named(scenes: Sequence[_Scene]) -> dict[str, _Band]:
    """After their files, with as many folders as tell those apart."""
    if len(scenes) == 1:
        return scenes[0].bands
    paths = [posixpath.splitext(without_query(own.file.where))[0].split("/") for own in scenes]
    for depth in range(1, max(map(len, paths)) + 1):
        bands = {
            "/".join(path[-depth:]) + f"_{key}" * (len(scene.bands) > 1 + bool(band.alpha)): band
            for path, scene in zip(paths, scenes, strict=True)
            for key, band in scene.bands.items()
            if band.number != band.alpha
        }
        if len(bands) == sum(b.number != b.alpha for own in scenes for b in own.bands.values()):
            return bands
    raise InputError(f"Two of the files from {scenes[0].file.where} on give a band the same name.")


def _centered(scene: _Scene) -> tuple[float, ...]:
    a, b, c, d, e, f = scene.transform[:6]
    return a, b, a / 2 + b / 2 + c, d, e, d / 2 + e / 2 + f


def _coordinates(scene: _Scene) -> dict[str, Variable]:
    attrs: dict[str, Any] = {}
    if scene.crs:
        text = scene.crs.to_wkt()
        attrs = pyproj.CRS.from_wkt(text).to_cf() | {"crs_wkt": text, "spatial_ref": text}
    attrs["GeoTransform"] = " ".join(map(str, scene.transform.to_gdal()))
    mapping = {"spatial_ref": Variable((), InMemory(np.zeros((), np.int64)), attrs)}
    a, b, c, d, e, f = _centered(scene)
    if b or d:
        xc, yc = (Variable(("y", "x"), _Centers(scene, axis)) for axis in (0, 1))
        return {"xc": xc, "yc": yc} | mapping
    y, x = np.arange(scene.shape[0]) * e + f, np.arange(scene.shape[1]) * a + c
    return {"y": Variable(("y",), InMemory(y)), "x": Variable(("x",), InMemory(x))} | mapping
