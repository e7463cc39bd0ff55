"""Find weather regimes: recurring anomalies of a (time, lat, lon) field. Needs the netcdf extra.

python pipelines/regimes.py heights.nc z500 4 regimes.nc

The anomalies are weighted by area and reduced to their leading modes, as in Michelangeli, Vautard
and Legras (1995), "Weather regimes: recurrence and quasi stationarity".
"""

import sys

import numpy as np
import xarray as xr

from streamcluster import KMeans

MODES = 14  # keep the large scales, and drop local noise

if __name__ == "__main__":
    path, variable, k, output = sys.argv[1:]
    field = xr.open_dataset(path, chunks={"time": "auto"})[variable]
    latitude = field["lat" if "lat" in field.dims else "latitude"]
    usual = field.groupby("time.month").mean().compute().chunk(month=1)
    anomalies = field - usual.sel(month=field.time.dt.month).drop_vars("month")

    space = [dim for dim in field.dims if dim != "time"]
    model = KMeans(int(k), feature_dims=space, pca=MODES, random_state=0)
    model.fit(anomalies, sample_weight=np.cos(np.deg2rad(latitude)).clip(0))

    regime = model.labels_.compute()
    xr.Dataset({"regime": regime, "pattern": model.original_centers_}).to_netcdf(output)
    for number, size in enumerate(model.cluster_sizes_):
        spells = ((regime == number) & (regime.shift(time=1) != number)).sum().item()
        print(f"{number}: {size / len(regime):.0%} of the time, {size / spells:.1f} steps a spell")
