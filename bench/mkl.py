"""MKL's inspector-executor sparse product, where its runtime library is installed."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from case import Call

_paths = sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))
LIBRARY = ctypes.CDLL(str(_paths[0])) if _paths else None

# From mkl_spblas.h.
NON_TRANSPOSE, GENERAL, ROW_MAJOR, COLUMN_MAJOR = 10, 20, 101, 102


class Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diagonal", ctypes.c_int))


def product(a: sp.csr_array, b: np.ndarray, c: np.ndarray) -> Call:
    """c = a @ b, for b and c both row-major or both column-major."""
    letter, real = ("s", ctypes.c_float) if a.dtype == np.float32 else ("d", ctypes.c_double)
    layout = ROW_MAJOR if b.flags.c_contiguous and c.flags.c_contiguous else COLUMN_MAJOR
    pointers, columns = a.indptr.astype(np.int32), a.indices.astype(np.int32)
    handle, description, n = ctypes.c_void_p(), Description(GENERAL), b.shape[1]
    arrays = [
        x.ctypes.data_as(ctypes.c_void_p) for x in (pointers, pointers[1:], columns, a.data, b, c)
    ]
    getattr(LIBRARY, f"mkl_sparse_{letter}_create_csr")(
        ctypes.byref(handle), 0, *a.shape, *arrays[:4]
    )
    if n == 1:
        LIBRARY.mkl_sparse_set_mv_hint(handle, NON_TRANSPOSE, description, 1000)
        name, operands = "mv", (arrays[4], real(0), arrays[5])
    else:
        LIBRARY.mkl_sparse_set_mm_hint(handle, NON_TRANSPOSE, description, layout, n, 1000)
        b_step, c_step = (n, n) if layout == ROW_MAJOR else (len(b), len(c))
        name, operands = "mm", (layout, arrays[4], n, b_step, real(0), arrays[5], c_step)
    LIBRARY.mkl_sparse_optimize(handle)
    multiply = getattr(LIBRARY, f"mkl_sparse_{letter}_{name}")
    arguments = NON_TRANSPOSE, real(1), handle, description, *operands

    def call(_alive: object = arrays) -> np.ndarray:
        multiply(*arguments)
        return c

    return call
