"""The suites of numerical programs, whose own lines are the same for every library."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import LinearOperator

import tilewise as tw
from case import OURS, Case, aligned, normal
from first_use import Job, links_of, pagerank, poisson, solve
from matrices import Source
from peers import library, mkl


def mkl_operator(a: sp.csr_array, from_left: bool) -> LinearOperator:
    a = a.T.tocsr() if from_left else a
    x, y = (aligned(length, 1, dtype=float) for length in a.shape[::-1])
    product = mkl.Product(a, x, y).inspected()

    def multiply(vector: np.ndarray) -> np.ndarray:
        x[:, 0] = vector.ravel()
        return product()

    operator = LinearOperator(a.shape, multiply, dtype=float)
    return operator.T if from_left else operator


def iteration(name: str, job: Job, a: sp.csr_array) -> Case:
    """From SciPy's matrix to the answer, so that conversion and planning are timed."""
    calls = {OURS: lambda: job(tw.SparseMatrix(a)), "SciPy": lambda: job(a)}
    if library("MKL"):
        calls["SciPy with MKL"] = lambda: job(mkl_operator(a, from_left=job is pagerank))
    return Case(name, calls, job(a))


def solver(source: Source) -> Iterator[Case]:
    for side in 32, 64:
        if source.only in (name := f"conjugate gradients, Poisson's equation on {side}^3"):
            yield iteration(name, solve, poisson(side))
    square = (pair for pair in source("graphs") if pair[1].shape[0] == pair[1].shape[1])
    for name, a in islice(square, 3):
        yield iteration(f"PageRank, {name}", pagerank, links_of(a))


def kalman_step(matmul, solve, motion, noise, sensors, covariances):
    """The covariances after a prediction and a measurement."""
    predicted = matmul(matmul(motion, covariances), motion.T)
    seen = matmul(sensors, predicted)
    return predicted - matmul(solve(matmul(seen, sensors.mT) + noise, seen).mT, seen)


def solve_by_factor(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return b.cholesky_solve(torch.linalg.cholesky_ex(a)[0])


def filters(count: int, states: int, dtype: type) -> Case:
    sensors, root = (normal(count, rows, states, dtype=dtype) for rows in (states // 2, states))
    motion = np.eye(states) + 0.1 * np.eye(states, k=states // 2)
    exact = motion, np.eye(states // 2), sensors, np.eye(states) + root @ root.mT / states
    arrays = [x.astype(dtype) for x in exact]
    tensors = [torch.from_numpy(x) for x in arrays]
    calls = {
        OURS: partial(kalman_step, tw.matmul, tw.solve_positive, *arrays),
        "NumPy": partial(kalman_step, np.matmul, np.linalg.solve, *arrays),
        "PyTorch: LU": partial(kalman_step, torch.matmul, torch.linalg.solve, *tensors),
        "PyTorch: Cholesky": partial(kalman_step, torch.matmul, solve_by_factor, *tensors),
    }
    name = f"{count:,} filters of {states} states, {arrays[0].dtype}"
    return Case(name, calls, kalman_step(np.matmul, np.linalg.solve, *exact))


def kalman(_: Source) -> Iterator[Case]:
    for dtype in np.float32, np.float64:
        yield from (filters(*size, dtype) for size in ((50_000, 4), (20_000, 6), (3000, 16)))
