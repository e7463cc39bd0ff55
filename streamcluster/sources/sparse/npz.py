"""A sparse matrix as `scipy.sparse.save_npz` writes it. A zip file can only be read whole."""

import io
import zipfile
from collections.abc import Callable
from typing import Any

from streamcluster.errors import InputError, reading, redact
from streamcluster.sources.base import changed
from streamcluster.sources.sparse.compressed import SparseMatrix
from streamcluster.storage.location import Location, digest, version_of


def _info(where: Location) -> dict[str, Any]:
    with reading(where, not where.is_local, lambda error: f"Cannot read {where}: {error}"):
        if not where.exists():
            raise InputError(f"The input {where} does not exist.")
        return where.info()


def npz_stamp(where: Location) -> str | None:
    version = version_of(info := _info(where))
    return version and digest(str(where), info["size"], version)


def _check_room(nbytes: int, where: Location, limit: Callable[[], int] | None) -> None:
    if limit is not None and nbytes > limit():
        raise InputError(
            f"{where} must be read whole, which takes {nbytes / 1e9:.3g} GB, but memory_limit is "
            f"{limit() / 1e9:.3g} GB. Raise it, or ingest the file once on a larger machine."
        )


def _load(where: Location, limit: Callable[[], int] | None) -> Any:
    from scipy.sparse import load_npz

    _check_room(_info(where)["size"] or 0, where, limit)
    with reading(where, not where.is_local, lambda error: f"Cannot read {where}: {error}"):
        file: Any = where.path if where.is_local else io.BytesIO(where.read())
    try:
        with zipfile.ZipFile(file) as archive:
            _check_room(sum(member.file_size for member in archive.infolist()), where, limit)
        if not where.is_local:
            file.seek(0)
        return load_npz(file)
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and SciPy each have their own kinds
        problem = "is damaged, or is not a sparse matrix from scipy.sparse.save_npz"
        raise InputError(redact(f"{where} {problem} ({error}).")) from None


class NpzSource(SparseMatrix):
    def __init__(self, where: Location, limit: Callable[[], int] | None) -> None:
        self._stamp = npz_stamp(where)
        super().__init__(_load(where, limit), str(where))
        if npz_stamp(where) != self._stamp:
            raise changed(self.name)

    def provenance(self) -> dict[str, Any]:
        return {"format": "npz", "version": self._stamp}

    def stamp(self) -> str | None:
        return self._stamp
