"""Fast clustering of data larger than memory, on Zarr and Dask."""

from importlib import import_module

import lazy_loader

__version__ = "0.1.0"

# The names in `__init__.pyi` are imported on first use, so that `--help` and Dask's workers never
# pay for scikit-learn.
_stubbed, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    from streamcluster.parameters import ESTIMATORS

    if name not in ESTIMATORS:
        return _stubbed(name)
    family = ESTIMATORS[name]._model.partition(".")[0]
    return getattr(import_module(f"streamcluster.estimators.{family}"), name)
