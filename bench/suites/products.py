"""The suites of sparse x dense products. Planning and inspection are outside the timing."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import scipy.sparse as sp
import torch

import tilewise as tw
from case import OURS, Case, aligned, normal, rng
from matrices import Source
from peers import dense, library, mkl

MOST_DENSE_ELEMENTS = 1 << 25


def product(
    name: str,
    pattern: sp.csr_array,
    n: int,
    dtype: type = np.float32,
    linear: bool = False,
    side: int = 1,
) -> Case:
    """a @ b. With `linear`, b and c are the transposes of row-major arrays, as in x @ a.T.

    Only MKL is told the `side` of a's blocks.
    """
    m, k = pattern.shape
    a = sp.csr_array((normal(pattern.nnz, dtype=dtype), pattern.indices, pattern.indptr), (m, k))
    b, c = (
        normal(n, rows, dtype=dtype).T if linear else normal(rows, n, dtype=dtype)
        for rows in (k, m)
    )
    w, torch_b, torch_c = tw.SparseMatrix(a), torch.from_numpy(b), torch.from_numpy(c)
    torch_a = torch.sparse_csr_tensor(a.indptr, a.indices, a.data, a.shape, check_invariants=True)
    calls = {
        OURS: lambda: tw.matmul(w, b, out=c),
        "SciPy": lambda: a @ b,
        "PyTorch CSR": lambda: torch_a @ torch_b,
    }
    if library("MKL"):
        calls["MKL sparse"] = mkl.Product(a, b, c).inspected()
        if side > 1:
            blocks = a.tobsr((side, side)).sorted_indices()
            calls["MKL sparse: blocks"] = mkl.Product(blocks, b, c).inspected()
    if m * k <= MOST_DENSE_ELEMENTS and a.nnz > m * k / 100:
        full = a.toarray(out=aligned(m, k, dtype=dtype))
        torch_dense = torch.from_numpy(full)
        calls |= dense.gemm(full, b, c)
        calls["NumPy dense"] = lambda: np.matmul(full, b, out=c)
        calls["PyTorch dense"] = lambda: torch.mm(torch_dense, torch_b, out=torch_c)
    return Case(
        f"{name}, n = {n}, {a.dtype}", calls, a.astype(np.float64) @ b, 2 * a.nnz * n, "GFLOP/s"
    )


def pruned(source: Source) -> Iterator[Case]:
    return (product(name, a, 256) for name, a in source("layers"))


def linear(source: Source) -> Iterator[Case]:
    return (product(name, a, 128, linear=True) for name, a in source("layers"))


def narrow(source: Source) -> Iterator[Case]:
    return (product(name, a, n) for (name, a), n in zip(source("layers"), cycle([1, 4, 13, 49])))


def graph(source: Source) -> Iterator[Case]:
    widths = cycle([(128, np.float32), (32, np.float64), (64, np.float32)])
    return (
        product(name, a, *width) for (name, a), width in zip(source("graphs"), widths, strict=False)
    )


def spmv(source: Source) -> Iterator[Case]:
    return (product(name, a, 1, np.float64) for name, a in source("graphs"))


def oneshot(source: Source) -> Iterator[Case]:
    """From SciPy's arrays, with nothing kept. Every fourth matrix is transposed."""

    def case(name: str, a: sp.sparray, n: int) -> Case:
        b, c = normal(a.shape[1], n), normal(a.shape[0], n)
        make = getattr(torch, f"sparse_{a.format}_tensor")
        torch_a = make(a.indptr, a.indices, a.data, a.shape, check_invariants=True)
        calls = {
            OURS: lambda: tw.matmul(a, b, out=c),
            "SciPy": lambda: a @ b,
            "PyTorch CSR": lambda: torch_a @ torch.from_numpy(b),
        }
        if library("MKL"):
            calls["MKL sparse"] = mkl.Product(a, b, c).once
        return Case(f"{name}, n = {n}", calls, a.astype(np.float64) @ b, 2 * a.nnz * n, "GFLOP/s")

    for i, (name, pattern) in enumerate(source("graphs")):
        a = sp.csr_array((normal(pattern.nnz), pattern.indices, pattern.indptr), pattern.shape)
        yield (
            case(f"{name} transposed", a.T, 16)
            if i % 4 == 3
            else case(name, a, (1, 16, 128)[i % 4])
        )


def block(_: Source) -> Iterator[Case]:
    for side in 4, 8, 16, 32:
        for m, density in (1024, 1 / 2), (2048, 1 / 16):
            a = tw.SparseMatrix.from_mask(rng.random((m // side,) * 2) < density, side).to_scipy()
            yield product(f"{m} x {m}, blocks of {side}, density {density}", a, 256, side=side)
