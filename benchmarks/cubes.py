"""A scene to a written map as whole processes, beside xarray scripts; and memory on large cubes.

python -m benchmarks.cubes FOLDER [--cases scene,workers,dask-ml,large,field] [--repeats N]

The cubes are generated once, in FOLDER. The large scene and the field repeat their chunks by hard
links, so they take little time and disk. They measure memory: their reads come from the page cache.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

from benchmarks.measure import whole_process

BANDS, CLASSES, COMPONENTS, NODATA = 10, 12, 5, -9999
TILES = 12  # chunks along each side of a scene
DAYS = 200  # different fields, which the others repeat
FASTEST_READER = {"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}


def cached(path, sizes, chunks, dtype, fill, chunk_at, distinct):
    """A group of one variable. Along its first row dimension, `distinct` chunks are repeated."""
    if path.exists():
        return path
    draft, axis = path.with_suffix(".new"), int("band" in sizes)
    xr.Dataset(coords={dim: np.arange(n) for dim, n in sizes.items()}).to_zarr(
        draft, mode="w", zarr_format=2, consolidated=False
    )
    array = zarr.open_group(draft).create_array(
        "values",
        shape=tuple(sizes.values()),
        chunks=chunks,
        dtype=dtype,
        fill_value=fill,
        compressors={"id": "zstd", "level": 1},
        attributes={"_ARRAY_DIMENSIONS": list(sizes)},
        config={"write_empty_chunks": True},
    )
    for place in np.ndindex(array.cdata_shape):
        if place[axis] < distinct:
            array.blocks[place] = chunk_at(place)
        else:
            first = (*place[:axis], place[axis] % distinct, *place[axis + 1 :])
            os.link(*(draft / "values" / ".".join(map(str, own)) for own in (first, place)))
    zarr.consolidate_metadata(draft)
    return draft.rename(path)


def scene(folder, side, times=1):
    """Parcels of unequal classes with smooth spectra, mixed and noisy; one corner is nodata."""
    step, plan = side // TILES, np.random.default_rng(0)
    spectra = (3000 + plan.normal(0, 350, (CLASSES, BANDS)).cumsum(axis=1)).astype("f4").T
    shares = plan.dirichlet(np.full(CLASSES, 2))

    def chunk_at(place):
        rng, parcel = np.random.default_rng(place), np.arange(step) // 10
        own, other = rng.choice(CLASSES, (2, parcel[-1] + 1, parcel[-1] + 1), p=shares)
        values, other = (spectra[:, kinds[parcel][:, parcel]] for kinds in (own, other))
        values += 0.4 * rng.random((step, step), "f4") ** 2 * (other - values)
        values *= 1 + 0.05 * rng.standard_normal((step, step), "f4")
        values += 100 * rng.standard_normal(values.shape, "f4")
        y, x = (at * step + np.arange(step) for at in place[1:])
        values[:, y[:, None] + x < side // 3] = NODATA
        return values.astype("i2")

    sizes = {"band": BANDS, "y": step * TILES * times, "x": step * TILES}
    path = folder / f"scene-{side}-{times}.zarr"
    return cached(path, sizes, (BANDS, step, step), "i2", NODATA, chunk_at, TILES)


def field(folder, times, cells):
    """Four regimes among 20 waves, with noise and land; a chunk for each time."""
    rows = round((cells / 2) ** 0.5)
    plan, (y, x) = np.random.default_rng(0), np.ogrid[0 : 1 : rows * 1j, 0 : 1 : 2j * rows]
    waves = np.array([np.sin(a * y + b * x + c) for a, b, c in plan.normal(0, 9, (20, 3))], "f4")
    regimes = plan.normal(size=(4, 20))

    def chunk_at(place):
        rng = np.random.default_rng(place)
        strengths = (regimes[rng.integers(4)] + rng.normal(0, 0.5, 20)).astype("f4")
        values = 280 + np.tensordot(strengths, waves, 1) + rng.standard_normal(waves[0].shape, "f4")
        return np.where(waves[0] > 0.9, np.nan, values)[None]

    sizes, path = {"time": times, "lat": rows, "lon": 2 * rows}, folder / f"{times}-{cells}.zarr"
    return cached(path, sizes, (1, rows, 2 * rows), "f4", np.nan, chunk_at, DAYS)


def script(tool, source, output):
    """As a careful user writes it: float32, the fastest reader, and no index of stacked pixels."""
    with zarr.config.set(FASTEST_READER):
        cube = xr.open_zarr(source, chunks=None, mask_and_scale=False)["values"]
        pixels = cube.values.reshape(BANDS, -1)
    valid = (pixels != NODATA).all(axis=0)
    X = np.ascontiguousarray(pixels[:, valid].T, "f4")
    if tool == "dask-ml":  # from memory, which spares it a read of the store for each pass
        import dask.array as da
        from dask_ml.cluster import KMeans
        from dask_ml.decomposition import PCA
        from dask_ml.preprocessing import StandardScaler

        X = da.from_array(X, (-(-len(X) // (2 * os.cpu_count())), -1), name=False)
        X = PCA(COMPONENTS).fit_transform(StandardScaler().fit_transform(X).persist()).persist()
        model = KMeans(CLASSES, random_state=0).fit(X)
    else:
        from sklearn.cluster import KMeans
        from sklearn.decomposition import PCA
        from sklearn.preprocessing import StandardScaler

        X = PCA(COMPONENTS, copy=False).fit_transform(StandardScaler(copy=False).fit_transform(X))
        model = KMeans(CLASSES, random_state=0, copy_x=False).fit(X)
    labels = np.full(len(valid), -1, "i4")
    labels[valid] = np.asarray(model.labels_)
    result = xr.DataArray(labels.reshape(cube.shape[1:]), {"y": cube.y, "x": cube.x}, name="label")
    with zarr.config.set(FASTEST_READER):
        result.to_zarr(f"{output}/map.zarr", zarr_format=2)


def labels_in(run):
    return zarr.open_array(run / "map.zarr" / "label", mode="r")[:]


def costs(source, maps):
    """Of each map about its classes' means, among exact components, in float64."""
    cube, products = zarr.open_array(source / "values", mode="r"), np.zeros((BANDS, BANDS))
    sums, sizes = np.zeros((len(maps), BANDS, CLASSES)), np.zeros((len(maps), 1, CLASSES))
    for start in range(0, cube.shape[1], cube.chunks[1]):
        rows = slice(start, start + cube.chunks[1])
        pixels = cube[:, rows].reshape(BANDS, -1)
        valid = pixels[0] != NODATA
        pixels = pixels.compress(valid, axis=1).astype("f8")
        products += pixels @ pixels.T
        for i, labels in enumerate(maps):
            labels = labels[rows].ravel()[valid].astype(np.intp)
            sums[i] += [np.bincount(labels, band, CLASSES) for band in pixels]
            sizes[i] += np.bincount(labels, minlength=CLASSES)
    n, total = sizes[0].sum(), sums[0].sum(axis=1)
    covariance = (products - np.outer(total, total) / n) / n
    scale = covariance.diagonal() ** 0.5
    axes = np.linalg.eigh(covariance / np.outer(scale, scale))[1][:, -COMPONENTS:] / scale[:, None]
    within = products - (sums / np.maximum(sizes, 1)) @ sums.transpose(0, 2, 1)
    return np.trace(axes.T @ within @ axes, axis1=1, axis2=2) / n


def ours(source, scratch, limit, *more):
    """Seconds, peak megabytes and the run."""
    out = Path(tempfile.mkdtemp(dir=scratch))
    shape = ["-k", str(CLASSES), "--standardize", "--pca", str(COMPONENTS)]
    fit = ["-m", "streamcluster", "fit", source, "-o", out, "--memory-limit", f"{limit}MB"]
    return *whole_process(*fit, *shape, *more), out / "latest"


def peer(tool, source, scratch):
    out = Path(tempfile.mkdtemp(dir=scratch))
    return *whole_process("-m", "benchmarks.cubes", "script", tool, source, out), out


def show(name, seconds, peak, run):
    summary = run / "summary.json"
    passes = f", {json.loads(summary.read_text())['n_passes']} passes" if summary.exists() else ""
    print(f"{name}: {seconds:.1f} s, peak {peak:.0f} MB{passes}", flush=True)
    return seconds, run


def compare(tool, source, scratch, limit, repeats):
    ratios = []
    for _ in range(repeats):
        fast, run = show(f"{source.stem}, ours", *ours(source, scratch, limit))
        slow, other = show(f"{source.stem}, {tool}", *peer(tool, source, scratch))
        ratios.append(slow / fast)
    own, theirs = costs(source, [labels_in(run), labels_in(other)])
    print(f"  {np.median(ratios):.1f}x; cost a pixel {own:.4f} against {theirs:.4f}", flush=True)
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", default="scene,workers,dask-ml,large,field")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--side", type=int, default=6000, help="of the scene, in pixels")
    parser.add_argument("--times", type=int, default=3000, help="of the field")
    parser.add_argument("--cells", type=int, default=500_000, help="of the field")
    parser.add_argument("--limit", type=int, default=500, help="memory_limit, in MB")
    parser.add_argument("--generate", action="store_true", help="only write the cubes")
    args = parser.parse_args()
    folder, side, limit, run = args.folder, args.side, args.limit, None
    makers = {
        "scene": lambda: scene(folder, side),
        "workers": lambda: scene(folder, side),
        "dask-ml": lambda: scene(folder, round(side / 10**0.5)),
        "large": lambda: scene(folder, side, 10),
        "field": lambda: field(folder, args.times, args.cells),
    }
    sources = {case: makers[case]() for case in args.cases.split(",")}
    if args.generate:
        return
    print(f"memory_limit {limit} MB", flush=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        ours(scene(folder, 600), scratch, limit)  # compiles the kernels
        for case, source in sources.items():
            if case == "scene":
                run = compare("scikit-learn", source, scratch, limit, args.repeats)
            elif case == "dask-ml":
                compare(case, source, scratch, limit, args.repeats)
            elif case == "workers":
                run = run or ours(source, scratch, limit)[2]
                other = show("two workers", *ours(source, scratch, limit, "--workers", "2"))[1]
                print(f"  {(labels_in(run) != labels_in(other)).sum()} pixels differ", flush=True)
            else:
                regimes = ["--feature-dims", "lat,lon", "-k", "4", "--pca", "10"]
                show(case, *ours(source, scratch, limit, *regimes * (case == "field")))


if __name__ == "__main__":
    script(*sys.argv[2:]) if sys.argv[1:2] == ["script"] else main()
