"""Fast clustering of data larger than memory, on Zarr and Dask."""

import lazy_loader

__version__ = "0.1.0"

# The names in `__init__.pyi` are imported on first use, so that `--help` and Dask's workers never
# pay for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
