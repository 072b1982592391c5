"""The suites of Cholesky factors, from and to row-major stacks."""

from collections.abc import Iterator

import numpy as np
import torch

import tilewise as tw
from case import OURS, Case, normal


def factoring(count: int, order: int, dtype: type) -> Case:
    root, a, out = (normal(count, order, order, dtype=dtype) for _ in range(3))
    a[:] = root @ root.mT + order * np.eye(order)
    tensor = torch.from_numpy(a)
    kept = torch.linalg.cholesky(tensor)  # by columns, as LAPACK has it
    calls = {
        OURS: lambda: tw.cholesky(a, out=out),
        "NumPy": lambda: np.linalg.cholesky(a),
        "PyTorch": lambda: torch.linalg.cholesky(tensor, out=kept),
    }
    name, expected = f"{a.shape} {a.dtype}", np.linalg.cholesky(a.astype(float))
    return Case(name, calls, expected, count * order**3 / 3, "GFLOP/s")


def stacks(_: object) -> Iterator[Case]:
    for dtype in np.float32, np.float64:
        yield from (factoring(500_000 // n**2, n, dtype) for n in (3, 8, 16, 27, 64, 128))


def cholesky(_: object) -> Iterator[Case]:
    for dtype in np.float32, np.float64:
        yield from (factoring(1, n, dtype) for n in (256, 1000, 3000))


SUITES = {"stacks": stacks, "cholesky": cholesky}
