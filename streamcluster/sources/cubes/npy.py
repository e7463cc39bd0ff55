"""A `.npy` file of any number of dimensions."""

from streamcluster.errors import InputError
from streamcluster.sources.base import working_dtype
from streamcluster.sources.cubes.cube import Cube, Variable, Wanted, unnamed_dims
from streamcluster.sources.cubes.opened import File
from streamcluster.sources.cubes.raw import RawValues
from streamcluster.sources.floats import is_bfloat16
from streamcluster.sources.npy import Header
from streamcluster.storage.location import Location


def npy_cube(where: Location, wanted: Wanted) -> Cube | None:
    header = Header.at(where)
    if len(header.shape) < (1 if wanted.is_given else 3):
        return None
    if wanted.variables is not None:
        raise InputError(f"{where} is one array, so it has no variables to choose from.")
    if is_bfloat16(header.dtype):
        raise InputError(f"{where} holds bfloat16, which is read only as a matrix. Reshape it.")
    working_dtype(header.dtype, str(where))
    header.check_size(where)
    order = "F" if header.by_column else "C"
    values = RawValues(File(where), header.offset, header.shape, header.dtype, order)
    variables = {"values": Variable(unnamed_dims(len(values.shape)), values)}
    return Cube(str(where), "npy", variables, version=values.stamp())
