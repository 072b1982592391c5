"""The suites of dense products and Cholesky factors, from and to row-major stacks."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
import torch

import tilewise as tw
from case import OURS, Case, normal
from peers import dense


def factoring(count: int, order: int, dtype: type) -> Case:
    root, a, out = (normal(count, order, order, dtype=dtype) for _ in range(3))
    a[:] = root @ root.mT + order * np.eye(order)
    tensor = torch.from_numpy(a)
    kept = torch.linalg.cholesky(tensor)  # by columns, as LAPACK has it
    calls = {
        OURS: lambda: tw.cholesky(a, out=out),
        "NumPy": lambda: np.linalg.cholesky(a),
        "PyTorch": lambda: torch.linalg.cholesky(tensor, out=kept),
    } | dense.cholesky(a, normal(*a.shape, dtype=dtype))
    name, expected = f"{a.shape} {a.dtype}", np.linalg.cholesky(a.astype(float))
    return Case(name, calls, expected, count * order**3 / 3, "GFLOP/s", part=np.tril)


def cholesky_stacks(_: object) -> Iterator[Case]:
    for dtype in np.float32, np.float64:
        yield from (factoring(500_000 // n**2, n, dtype) for n in (3, 8, 16, 27, 64, 128))


def cholesky(_: object) -> Iterator[Case]:
    for dtype in np.float32, np.float64:
        yield from (factoring(1, n, dtype) for n in (256, 1000, 2000))


def multiplying(m: int, k: int, n: int, dtype: type) -> Case:
    count = max(1, 1_000_000 // (m * k + k * n + m * n))
    a, b, out = (normal(count, *shape, dtype=dtype) for shape in ((m, k), (k, n), (m, n)))
    left, right, kept = map(torch.from_numpy, (a, b, out))
    calls = {
        OURS: lambda: tw.matmul(a, b, out=out),
        "NumPy": lambda: np.matmul(a, b, out=out),
        "PyTorch": lambda: torch.bmm(left, right, out=kept),
    } | dense.batched_gemm(a, b, out)
    name = f"{a.shape} @ {b.shape} {a.dtype}"
    return Case(name, calls, a.astype(float) @ b, 2 * count * m * k * n, "GFLOP/s")


def gemm(_: object) -> Iterator[Case]:
    for dtype in np.float32, np.float64:
        yield multiplying(6, 6, 1, dtype)
        yield from (multiplying(n, n, n, dtype) for n in (3, 6, 9, 16, 32, 128, 1000))


def solving(order: int, dtype: type) -> Case:
    low = np.tril(normal(order, order, dtype=dtype)) / order + np.eye(order, dtype=dtype)
    b = normal(order, 1, dtype=dtype)
    tensors = torch.from_numpy(low), torch.from_numpy(b)
    calls = {
        OURS: lambda: tw.solve_triangular(low, b, lower=True),
        "SciPy": lambda: scipy.linalg.solve_triangular(low, b, lower=True, check_finite=False),
        "PyTorch": lambda: torch.linalg.solve_triangular(*tensors, upper=False),
    }
    expected = scipy.linalg.solve_triangular(low.astype(float), b, lower=True)
    return Case(f"{low.shape} {low.dtype}", calls, expected, low.nbytes / 2, "GB/s")


def trsv(_: object) -> Iterator[Case]:
    for dtype in np.float32, np.float64:
        yield from (solving(n, dtype) for n in (256, 1000, 3000))
