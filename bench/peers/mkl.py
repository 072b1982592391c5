"""MKL's sparse products."""

import ctypes
import weakref

import numpy as np
import scipy.sparse as sp

from . import address, library, precision

# From mkl_spblas.h.
NON_TRANSPOSE, TRANSPOSE, GENERAL, ROW_MAJOR, COLUMN_MAJOR = 10, 11, 20, 101, 102


class Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diagonal", ctypes.c_int))


class Product:
    """c = a @ b, for an `a` in CSR, CSC or BSR, and b and c both row-major or both column-major."""

    def __init__(self, a: sp.sparray, b: np.ndarray, c: np.ndarray) -> None:
        self.mkl, (self.letter, real), self.c = library("MKL"), precision(c), c
        operation = TRANSPOSE if a.format == "csc" else NON_TRANSPOSE
        a = a.T if a.format == "csc" else a
        pointers, indices = (np.asarray(x, np.int32) for x in (a.indptr, a.indices))
        self.format, shape = a.format, a.shape
        if a.format == "bsr":
            side = a.blocksize[0]
            shape = ROW_MAJOR, shape[0] // side, shape[1] // side, side
        self.matrix = 0, *shape, *map(address, (pointers, pointers[1:], indices, a.data))
        self.handle, general, n = ctypes.c_void_p(), Description(GENERAL), b.shape[1]
        self.kind, self.hint, operands = "mv", (operation, general), (real(0), address(c))
        layout: tuple[int, ...] = ()
        if n > 1:
            layout = (ROW_MAJOR if b.flags.c_contiguous else COLUMN_MAJOR,)
            b_step, c_step = (n, n) if b.flags.c_contiguous else (len(b), len(c))
            self.kind, self.hint = "mm", (*self.hint, *layout, n)
            operands = n, b_step, *operands, c_step
        self.arguments = operation, real(1), self.handle, general, *layout, address(b), *operands
        self.create, self.multiply = (
            self.mkl[f"mkl_sparse_{self.letter}_{name}"]
            for name in (f"create_{self.format}", self.kind)
        )

    def inspected(self) -> "Product":
        """To be called many times."""
        self.create(ctypes.byref(self.handle), *self.matrix)
        weakref.finalize(self, self.mkl.mkl_sparse_destroy, self.handle)
        self.mkl[f"mkl_sparse_set_{self.kind}_hint"](self.handle, *self.hint, 1000)
        self.mkl.mkl_sparse_optimize(self.handle)
        return self

    def __call__(self) -> np.ndarray:
        self.multiply(*self.arguments)
        return self.c

    def once(self) -> np.ndarray:
        """With no inspection, and nothing kept."""
        self.create(ctypes.byref(self.handle), *self.matrix)
        self()
        self.mkl.mkl_sparse_destroy(self.handle)
        return self.c
