"""SciPy's and PyTorch's matrices as operands whose arrays the library reads in place."""

import sys
from typing import Any

from . import _core, _formats
from ._dense import detached, is_tensor, view_tensor
from ._product import Multiplier
from ._sparse import SparseMatrix


def _own_arrays(a: Any) -> tuple[Any, ...]:
    """Those of the usual formats, found in a microsecond or two. The others give ()."""
    if not is_tensor(a):
        format = a.format
        if format == "csr" or format == "csc":
            return _formats.FORMATS[format], *a.shape, a.indptr, a.indices, a.data
        return (
            (_core.COO, *a.shape, a.row, a.col, a.data) if format == "coo" and a.ndim == 2 else ()
        )
    torch, a = sys.modules["torch"], detached(a, "the matrix")
    if type(a) is not torch.Tensor or not a.is_floating_point() or a.is_neg():
        return ()
    if a.layout is torch.sparse_csr:
        code, tensors = _core.CSR, (a.crow_indices(), a.col_indices(), a.values())
    elif a.layout is torch.sparse_csc:
        code, tensors = _core.CSC, (a.ccol_indices(), a.row_indices(), a.values())
    else:
        return ()
    return code, *a.shape, *map(view_tensor, tensors)


def borrow_matrix(a: Any, side: int) -> Multiplier:
    """Blocks are copied, and so are bools, whose duplicates are not to be summed."""
    handle = _own_arrays(a)
    if not _core.can_borrow(handle):
        arrays = _formats.arrays_of(a)
        if arrays.format == _core.BSR or arrays.values.dtype == bool:
            matrix = SparseMatrix(a)
            return matrix._left if side == _core.LEFT else matrix._right
        handle = arrays.format, *arrays.shape, arrays.outer, arrays.inner, arrays.values
    return Multiplier(handle, side, handle[1:3], handle[-1].dtype)
