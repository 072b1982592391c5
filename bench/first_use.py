"""Whole jobs beside SciPy's, with construction and planning inside the timing."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg

import report
import tilewise as tw
from case import rng
from matrices import generated, grid, in_folder

Job = Callable[[Any], np.ndarray]  # of SciPy's matrix, or of ours


def with_values(pattern: sp.csr_array, dtype: type = np.float32) -> sp.csr_array:
    values = rng.standard_normal(pattern.nnz, dtype)
    return sp.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)


def shuffled_mesh(entries: int) -> sp.csr_array:
    a = grid(round((entries / 9) ** 0.5))
    order = rng.permutation(a.shape[0])
    return a[order][:, order].sorted_indices()


def products(operands: list[np.ndarray], a: Any) -> np.ndarray:
    for b in operands:
        c = a @ b
    return c


def pagerank(links: Any) -> np.ndarray:
    """By power iteration. A row of `links` holds the shares of its node's rank that others get."""
    nodes = links.shape[0]
    rank = np.full(nodes, 1 / nodes)
    while True:
        passed = 0.85 * (rank @ links)
        rank, before = passed + (1 - passed.sum()) / nodes, rank
        if abs(rank - before).sum() < 1e-10:
            return rank


def links_of(pattern: sp.csr_array) -> sp.csr_array:
    degrees = np.diff(pattern.indptr)
    shares = 1 / np.repeat(degrees, degrees)
    return sp.csr_array((shares, pattern.indices, pattern.indptr), pattern.shape)


def poisson(side: int) -> sp.csr_array:
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))


def solve(a: Any) -> np.ndarray:
    return cg(a, np.ones(a.shape[0]), rtol=1e-8)[0]


def ratio(job: Job, a: sp.csr_array, rounds: int) -> float:
    """Our shortest time, from SciPy's matrix to the result, over SciPy's."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(rounds):
        results = []
        for convert, own in zip((tw.SparseMatrix, lambda a: a), times, strict=True):
            start = time.perf_counter()
            results.append(job(convert(a)))
            own.append(time.perf_counter() - start)
        if not np.linalg.norm(results[0] - results[1]) <= 1e-4 * np.linalg.norm(results[1]):
            raise SystemExit("the results differ")
    return min(times[0]) / min(times[1])


def multiplying(pattern: sp.csr_array, *widths: int) -> tuple[Job, sp.csr_array]:
    operands = {n: rng.standard_normal((pattern.shape[1], n), np.float32) for n in set(widths)}
    return partial(products, [operands[n] for n in widths]), with_values(pattern)


def jobs(
    graphs: list[sp.csr_array], layers: list[sp.csr_array], scale: float
) -> Iterator[tuple[str, list[tuple[Job, sp.csr_array]]]]:
    mesh = shuffled_mesh(round(5e6 * scale))
    for n in 1, 16, 128:
        yield f"one product, n = {n}: graphs", [multiplying(a, n) for a in graphs]
    for n in 1, 16:
        yield f"one product, n = {n}: shuffled mesh, {mesh.nnz:,} entries", [multiplying(mesh, n)]
    for n in 16, 64, 128, 256:
        yield f"one product, n = {n}: layers", [multiplying(a, n) for a in layers]
    yield (
        "200 products of random widths below 100: layers",
        [multiplying(a, *rng.integers(1, 100, 200)) for a in layers[::5]],
    )
    square = [a for a in graphs if a.shape[0] == a.shape[1]]
    yield "PageRank: graphs", [(pagerank, links_of(a)) for a in square]
    yield "PageRank: the shuffled mesh", [(pagerank, links_of(mesh))]
    side = round(64 * scale ** (1 / 3))
    yield f"conjugate gradients: Poisson's equation, {side}^3", [(solve, poisson(side))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for kind in "layers", "graphs":
        parser.add_argument(f"--{kind}", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--scale", type=float, default=1, help="of the large matrices")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each library takes")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the table in this page")
    args = parser.parse_args()
    graphs, layers = (
        [a for _, a in (in_folder(folders) if folders else generated(kind))]
        for kind, folders in (("graphs", args.graphs), ("layers", args.layers))
    )
    rows = [("job", "cases", "median time over SciPy's", "worst")]
    for name, cases in jobs(graphs, layers, args.scale):
        if ratios := [ratio(job, a, args.rounds) for job, a in cases]:
            rows.append(
                (name, len(cases), f"{statistics.median(ratios):.2f}", f"{max(ratios):.2f}")
            )
    text = f"{report.machine()}.\n\n{report.table(*rows)}"
    print(text)
    if args.write:
        report.put(args.write, "first_use.py", text)


if __name__ == "__main__":
    main()
