"""SciPy's and PyTorch's matrices as operands whose arrays the library reads in place."""

from typing import Any

from . import _core, _formats
from ._product import Multiplier
from ._sparse import SparseMatrix


def borrow_matrix(a: Any, side: int) -> Multiplier:
    """Blocks are copied, and so are bools, whose duplicates are not to be summed."""
    handle = _formats.own_arrays(a)
    if not _core.can_borrow(handle):
        arrays = _formats.arrays_of(a)
        if arrays.format == _core.BSR or arrays.values.dtype == bool:
            matrix = SparseMatrix(a)
            return matrix._left if side == _core.LEFT else matrix._right
        handle = arrays.format, *arrays.shape, arrays.outer, arrays.inner, arrays.values
    fields = handle, side, handle[1:3], handle[-1].dtype, False, None, None
    return tuple.__new__(Multiplier, fields)  # a third of the constructor's time
