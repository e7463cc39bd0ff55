"""Map the land cover of a scene, and write it as a GeoTIFF too. Needs the geotiff extra.

python pipelines/land_cover.py scene.tif 12 landcover/

Run it again on a later scene, and the classes keep their numbers.
"""

import sys

import rioxarray  # noqa: F401  (adds `.rio`)
import xarray as xr

from streamcluster import run_job

if __name__ == "__main__":
    scene, k, folder = sys.argv[1:]
    summary = run_job(
        {"input": scene, "output": folder, "n_clusters": int(k), "standardize": True, "pca": 0.99}
    )
    classes = xr.open_zarr(f"{folder}/latest/map.zarr", decode_coords="all", mask_and_scale=False)
    classes.label.rio.write_nodata(-1).rio.to_raster(
        f"{folder}/classes.tif", tiled=True, windowed=True, compress="deflate"
    )
    for segment in summary["segments"]:
        print(f"{segment['segment']}: {segment['share']:.1%} of the mapped area")
