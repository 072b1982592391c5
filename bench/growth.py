"""How time and memory grow when there is ten times the work."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import report
import tilewise as tw
from case import rng

Job = Callable[[], object]
DEGREE = 20


def arrays(entries: int) -> tuple:
    rows = entries // DEGREE
    ends = rng.integers(0, rows, (2, entries))
    return "coo", (rows, rows), *ends, np.ones(entries, "f4")


def graph(entries: int) -> tw.SparseMatrix:
    return tw.SparseMatrix.from_arrays(*arrays(entries))


def reading(entries: int) -> Job:
    tw.write("a.mtx", graph(entries))
    return lambda: tw.read("a.mtx")


def building(entries: int) -> Job:
    given = arrays(entries)
    return lambda: tw.SparseMatrix.from_arrays(*given)


def planning(entries: int, target: str = "host") -> Job:
    w = graph(entries)
    return lambda: tw.plan_matmul(w, 256, target=target)


def multiplying(entries: int) -> Job:
    w = graph(entries)
    plan, b = tw.plan_matmul(w, 64), np.ones((w.shape[1], 64), "f4")
    return lambda: plan(b)


def sampling(entries: int) -> Job:
    w = graph(entries)
    x = np.ones((w.shape[0], 64), "f4")
    return lambda: tw.softmax(tw.sddmm(w, x, x.T))


def partitioning(entries: int) -> Job:
    w = graph(entries)
    return lambda: tw.partition(w, 16)


def attending(tokens: int) -> Job:
    q, blocks = np.ones((4, tokens, 64), "f4"), np.arange(-(-tokens // 64))
    window = abs(blocks - blocks[:, None]) <= 2
    return lambda: tw.attention(q, q, q, window, block_size=64)


def reducing(rows: int) -> Job:
    x = np.ones((rows, 1000), "f4")
    return lambda: tw.reduce(x, "logsumexp", axis=0)


def reducing_many(count: int) -> Job:
    x, out = np.ones((count, 8, 8), "f4"), np.empty((8, count), "f4")
    jobs = [tw.Reduction(x[i], axis=0, out=out[:, i]) for i in range(count)]
    return lambda: tw.reduce_many(jobs)


def factoring(count: int) -> Job:
    a = np.tile(np.eye(16, dtype="f4"), (count, 1, 1))
    return lambda: tw.cholesky(a)


def borrowing(entries: int) -> Job:
    a = graph(entries).to_scipy("coo")
    b = np.ones((a.shape[1], 16), "f4")
    return lambda: tw.matmul(a, b)


def quantizing(entries: int) -> Job:
    shape = max(entries // 100, 1), 1000
    w = tw.SparseMatrix(rng.random(shape, "f4") < 0.1, dtype="f4")
    x = np.ones((128, shape[1]), "f4")
    return lambda: x @ w.quantize().T


def convolving(pixels: int) -> Job:
    import torch

    from tilewise.torch import SparseConv

    dense = torch.nn.Conv2d(64, 64, 3, padding=1).requires_grad_(False)
    dense.weight *= torch.rand_like(dense.weight) < 0.1
    layer, x = SparseConv(dense), torch.ones(1, 64, *[round(pixels**0.5)] * 2)
    return lambda: layer(x)


def aggregating(edges: int) -> Job:
    x, ends = np.ones((edges // DEGREE, 64), "f4"), np.stack(arrays(edges)[2:4])
    return lambda: tw.aggregate(x, ends, "max")


def attending_on_edges(edges: int) -> Job:
    x, ends = np.ones((edges // DEGREE, 4, 16), "f4"), np.stack(arrays(edges)[2:4])
    return lambda: tw.graph_attention(x, x, x, ends, "dot")


def multiplying_stacks(count: int) -> Job:
    a = np.ones((count, 6, 6), "f4")
    return lambda: tw.matmul(a, a)


def evaluating_densities(count: int) -> Job:
    covariances, x = np.tile(np.eye(8), (16, 1, 1)), np.ones((count, 1, 8))
    return lambda: tw.gaussian_logpdf(x, None, covariances)


WORK: dict[str, tuple[Callable[[int], Job], int, str]] = {
    "read a Matrix Market file": (reading, 10**6, "entries"),
    "build a matrix from unsorted triples": (building, 10**6, "entries"),
    "plan a product": (planning, 10**6, "entries"),
    "plan it for ipu-mk2": (lambda entries: planning(entries, "ipu-mk2"), 10**6, "entries"),
    "multiply, n = 64": (multiplying, 10**6, "entries"),
    "plan and run sddmm, and softmax": (sampling, 10**6, "entries"),
    "partition in 16": (partitioning, 10**5, "entries"),
    "attention in a window": (attending, 4096, "tokens"),
    "logsumexp of 1000 columns": (reducing, 20_000, "rows"),
    "reduce_many, outputs interleaved": (reducing_many, 2000, "reductions"),
    "Cholesky factors of order 16": (factoring, 30_000, "matrices"),
    "multiply SciPy's COO in place, n = 16": (borrowing, 10**6, "entries"),
    "quantize, and multiply 128 tokens": (quantizing, 300_000, "entries"),
    "a 3 x 3 convolution of 64 channels": (convolving, 50_000, "pixels"),
    "max over an edge list, n = 64": (aggregating, 10**6, "edges"),
    "attention over an edge list": (attending_on_edges, 10**6, "edges"),
    "dense products of order 6": (multiplying_stacks, 200_000, "matrices"),
    "densities under 16 Gaussians": (evaluating_densities, 50_000, "points"),
}


def resident(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measure(job: Job) -> tuple[float, int]:
    """The first call's seconds, and the most memory that it adds to its operands'."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    job()
    return time.perf_counter() - start, resident("VmHWM") - before


def in_a_process(name: str, size: int) -> list[float]:
    """Freed memory goes back to the system at once, so that the job cannot reuse it unseen."""
    command = "env", "MALLOC_MMAP_THRESHOLD_=16384", sys.executable, Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(subprocess.check_output([*command, "--one", name, str(size)], cwd=folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the usual sizes")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the table in this page")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        prepare, usual, _ = WORK[args.one[0]]
        prepare(usual // 1000)()  # the library's own start is no part of the job
        print(json.dumps(measure(prepare(int(args.one[1])))))
        return
    rows = [("work", "size", "time", "added memory", "time at 10x", "memory at 10x")]
    for name, (_, usual, unit) in WORK.items():
        size = round(usual * args.scale)
        (seconds, memory), large = in_a_process(name, size), in_a_process(name, 10 * size)
        growth = f"{large[0] / seconds:.1f}x", f"{large[1] / max(memory, 1):.1f}x"
        rows.append(
            (name, f"{size:,} {unit}", f"{1e3 * seconds:.0f} ms", f"{memory / 1e6:.1f} MB", *growth)
        )
    text = f"{report.machine()}.\n\n{report.table(*rows)}"
    print(text)
    if args.write:
        report.put(args.write, "growth.py", text)


if __name__ == "__main__":
    main()
