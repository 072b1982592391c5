"""Looks for cliffs: draws types, shapes, strides and patterns for every operation, races the plain
peers (NumPy, SciPy and PyTorch), and lists the worst. A draw is a function of its seed alone."""

import argparse
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.special
import torch
from torch.nn.functional import scaled_dot_product_attention

import tilewise as tw
from case import OURS, Call

POOL = np.random.default_rng(0).standard_normal(1 << 23, np.float32)
MOST_ELEMENTS = 1 << 22
RETRY_SECONDS = 0.04
SHORTEST_SECONDS = 20e-6  # below it, a ratio says more about Python than about either library


class Race(NamedTuple):
    name: str
    calls: dict[str, Call]


class Outcome(NamedTuple):
    speedup: float
    seconds: float
    peer: str
    seed: int
    name: str


class Draw:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def size(self, least: float, most: float) -> int:
        """Uniform in the logarithm."""
        return int(math.exp(self.rng.uniform(math.log(least), math.log(max(least, most) + 1))))

    def normal(self, *shape: int, dtype: str = "f4") -> np.ndarray:
        count = math.prod(shape)
        start = self.rng.integers(len(POOL) - count + 1)
        return POOL[start : start + count].astype(dtype).reshape(shape)

    def strided(self, x: np.ndarray) -> tuple[np.ndarray, str]:
        """The same numbers, mostly in row-major order, and otherwise in another."""
        how = self.pick("C", "C", "C", "C", "T", "step")
        if how == "T" and x.ndim > 1:
            return np.ascontiguousarray(x.mT).mT, " transposed"
        if how == "step":
            return np.repeat(x, 2, -1)[..., ::2], " step 2"
        return x, ""

    def sparse(self, dtype: str) -> tuple[sp.csr_array, str]:
        rows, columns = self.size(30, 30_000), self.size(30, 30_000)
        entries = min(rows * self.size(1, 200), rows * columns // 2, 400_000)
        kind, (u, v) = (
            self.pick("uniform", "skewed", "band", "blocks"),
            self.rng.random((2, entries)),
        )
        i, j = rows * u ** (3 if kind == "skewed" else 1), columns * v
        if kind == "band":
            j = (columns * u + 2 * entries / rows * v) % columns
        i, j = i.astype(int), j.astype(int)
        if kind == "blocks":
            i = np.minimum(np.repeat(i[::16] & -4, 16)[:entries] + np.arange(entries) % 4, rows - 1)
            j = np.repeat(j[::16] & -4, 16)[:entries] + np.arange(entries) // 4 % 4
        a = sp.csr_array((self.normal(entries, dtype=dtype), (i, j % columns)), (rows, columns))
        return a, f"{dtype} {kind} {rows}x{columns} with {a.nnz}"

    def positive(self) -> tuple[np.ndarray, str]:
        order, dtype = self.size(2, 700), self.pick("f4", "f8")
        batch = self.pick((), (self.size(2, min(500_000 // order**2, 20_000)),))
        root = self.normal(*batch, order, order, dtype=dtype)
        a = (root + root.mT) / (4 * order**0.5) + 2 * np.eye(order, dtype=dtype)
        return a, f"{dtype} {a.shape}"


def as_csr(a: sp.csr_array) -> torch.Tensor:
    return torch.sparse_csr_tensor(*map(torch.from_numpy, (a.indptr, a.indices, a.data)), a.shape)


REDUCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None]] = {
    "sum": (np.sum, torch.sum),
    "mean": (np.mean, torch.mean),
    "max": (np.max, torch.amax),
    "min": (np.min, torch.amin),
    "prod": (np.prod, None),
    "logsumexp": (scipy.special.logsumexp, torch.logsumexp),
    "any": (np.any, torch.any),
    "all": (np.all, torch.all),
}


def reduce(d: Draw) -> Race:
    op = d.pick("sum", "sum", "max", *REDUCTIONS)
    types = ["f4", "f4", "f8", "f2"]
    types += [] if op == "logsumexp" else ["i1", "u1", "i2", "i4", "i8", "?"]
    dtype = d.pick("?", "?", "?", "f4", "u1") if op in ("any", "all") else d.pick(*types)
    left, shape = d.size(30_000, MOST_ELEMENTS), []
    for _ in range(d.pick(0, 1, 1, 1, 2, 2, 3)):
        shape.append(d.size(2, left**0.6))
        left = max(left // shape[-1], 2)
    x = d.normal(*d.rng.permutation([*shape, left]))
    if op in ("any", "all"):
        x = (x > d.pick(0, 3, 9)) == (op == "any")
    elif op == "prod":
        x = np.sign(x)
    size = 1 if op == "prod" else 9  # libraries differ in the type that a product overflows
    x, how = d.strided(
        (x > 0 if dtype == "?" else x if dtype[0] == "f" else size * abs(x)).astype(dtype)
    )
    axis = tuple(i for i in range(x.ndim) if d.pick(0, 1)) or (int(d.rng.integers(x.ndim)),)
    tensor, (by_numpy, by_torch) = torch.from_numpy(x), REDUCTIONS[op]
    calls = {OURS: lambda: tw.reduce(x, op, axis)}
    if by_torch and (op != "mean" or dtype[0] == "f"):
        calls["PyTorch"] = lambda: by_torch(tensor, axis)
    if op != "logsumexp":  # SciPy's is always far behind
        calls["NumPy"] = lambda: by_numpy(x, axis)
    return Race(f"{op} of {dtype} {x.shape}{how} over {axis}", calls)


def attention_operands(d: Draw) -> tuple[list[torch.Tensor], Any, bool, Call, str]:
    keys, depth = d.size(8, 1024), d.pick(16, 32, 64, 64, 80, 128)
    queries, heads = d.pick(1, keys, keys, d.size(2, 64)), d.pick(1, 4, 12)
    most = min(2e8 / max(queries, 16), len(POOL) / 2) / (heads * keys * depth)
    batch = d.size(1, min(32, most))
    dtype = d.pick(*[torch.float32] * 4, torch.float64, torch.bfloat16)
    split = d.pick(False, True)  # the heads of one projection
    operands = [
        torch.from_numpy(d.normal(batch, n, heads, depth)).to(dtype).transpose(1, 2)
        for n in (queries, keys, keys)
    ]
    operands = operands if split else [x.contiguous() for x in operands]
    kind = d.pick("dense", "padded", "causal" if queries == keys else "dense")
    lengths = torch.from_numpy(d.rng.integers(keys // 2, keys + 1, (batch, 1, 1, 1)))
    mask, causal = torch.arange(keys) < lengths if kind == "padded" else None, kind == "causal"
    name = f"{dtype} {batch}x{heads} heads{' split' * split}, {queries}x{keys}x{depth} {kind}"

    def by_torch() -> torch.Tensor:
        return scaled_dot_product_attention(*operands, attn_mask=mask, is_causal=causal)

    return operands, mask, causal, by_torch, name


def attention(d: Draw) -> Race:
    operands, mask, causal, by_torch, name = attention_operands(d)
    return Race(
        name, {OURS: lambda: tw.attention(*operands, mask, causal=causal), "PyTorch": by_torch}
    )


def attention_gradient(d: Draw) -> Race:
    operands, mask, causal, by_torch, name = attention_operands(d)
    plain = [x.requires_grad_().detach() for x in operands]
    out: Any = by_torch()
    given = out.detach().clone()
    calls: dict[str, Call] = {
        OURS: lambda: tw.attention_gradient(*plain, mask, given, causal=causal)[1],
        "PyTorch": lambda: torch.autograd.grad(out, operands, given, retain_graph=True)[1],
    }
    return Race(name, calls)


def matmul(d: Draw) -> Race:
    dtype, right = d.pick("f4", "f8"), d.pick(False, False, True)
    a, name = d.sparse(dtype)
    n = d.pick(1, d.size(2, min(512, MOST_ELEMENTS / max(*a.shape, a.nnz / 8))))
    b, how = d.strided(d.normal(*((n, a.shape[0]) if right else (a.shape[1], n)), dtype=dtype))
    w, csr, tensor = tw.SparseMatrix(a), as_csr(a), torch.from_numpy(b)
    calls: dict[str, Call] = {OURS: lambda: b @ w, "SciPy": lambda: b @ a}
    if not right:
        calls = {OURS: lambda: w @ b, "SciPy": lambda: a @ b, "PyTorch": lambda: csr @ tensor}
    return Race(f"{name}, n = {n}{how}{' on the right' * right}", calls)


def sddmm(d: Draw) -> Race:
    dtype = d.pick("f4", "f8")
    a, name = d.sparse(dtype)
    depth = d.size(1, min(256, MOST_ELEMENTS / max(*a.shape, a.nnz / 8)))
    x = d.normal(a.shape[0], depth, dtype=dtype)
    y, how = d.strided(d.normal(a.shape[1], depth, dtype=dtype))
    w, csr, tensors = tw.SparseMatrix(a), as_csr(a), (torch.from_numpy(x), torch.from_numpy(y.T))
    calls: dict[str, Call] = {
        OURS: lambda: tw.sddmm(w, x, y.T).values,
        "PyTorch": lambda: torch.sparse.sampled_addmm(csr, *tensors, beta=0).values(),
    }
    return Race(f"{name}, depth {depth}{how}", calls)


def softmax(d: Draw) -> Race:
    a, name = d.sparse(d.pick("f4", "f8"))
    w, coo = tw.SparseMatrix(a), as_csr(a).to_sparse_coo()
    calls: dict[str, Call] = {
        OURS: lambda: tw.softmax(w).values,
        "PyTorch": lambda: torch.sparse.softmax(coo, 1).values(),
    }
    return Race(name, calls)


def aggregate(d: Draw) -> Race:
    dtype, op = d.pick("f4", "f8"), d.pick("sum", "mean", "max")
    a, name = d.sparse(dtype)
    width = d.size(1, min(256, MOST_ELEMENTS / max(*a.shape, a.nnz)))
    x = torch.from_numpy(d.normal(a.shape[1], width, dtype=dtype))
    order = d.rng.permutation(a.nnz) if d.pick(False, True) else slice(None)
    edges = torch.from_numpy(np.stack(a.tocoo().coords[::-1])[:, order].astype(np.int64, "C"))
    targets, how = edges[1, :, None].expand(-1, width), "amax" if op == "max" else op

    def by_torch() -> torch.Tensor:
        out = x.new_zeros(a.shape[0], width)
        return out.scatter_reduce_(0, targets, x.index_select(0, edges[0]), how, include_self=False)

    calls = {OURS: lambda: tw.aggregate(x, edges, op, size=a.shape[0]), "PyTorch": by_torch}
    return Race(f"{op} over {name}, width {width}", calls)


def cholesky(d: Draw) -> Race:
    a, name = d.positive()
    a, how = d.strided(a)
    tensor = torch.from_numpy(a)
    calls: dict[str, Call] = {
        OURS: lambda: tw.cholesky(a),
        "NumPy": lambda: np.linalg.cholesky(a),
        "PyTorch": lambda: torch.linalg.cholesky(tensor),
    }
    return Race(name + how, calls)


def solve_triangular(d: Draw) -> Race:
    (a, name), lower = d.positive(), d.pick(False, True)
    t, how = d.strided(np.tril(a) if lower else np.triu(a))
    b = d.normal(*a.shape[:-1], d.pick(1, d.size(2, min(256, 4 * a.shape[-1]))), dtype=a.dtype.str)
    tensors = torch.from_numpy(t), torch.from_numpy(b)
    calls: dict[str, Call] = {
        OURS: lambda: tw.solve_triangular(t, b, lower=lower),
        "PyTorch": lambda: torch.linalg.solve_triangular(*tensors, upper=not lower),
    }
    if a.ndim == 2:
        calls["SciPy"] = lambda: scipy.linalg.solve_triangular(
            t, b, lower=lower, check_finite=False
        )
    return Race(f"{name}{how} {'lower' if lower else 'upper'}, {b.shape[-1]} sides", calls)


def gemm(d: Draw) -> Race:
    most, dtype = d.pick(8, 40, 700), d.pick("f4", "f8")
    m, k, n = d.size(1, most), d.size(1, most), d.size(1, most)
    batch = (d.size(2, max(2, 1_000_000 // (m * k + k * n + m * n))),)
    left, right = d.pick((batch, batch), (batch, batch), (batch, ()), ((), batch))
    a, how_a = d.strided(d.normal(*left, m, k, dtype=dtype))
    b, how_b = d.strided(d.normal(*right, k, n, dtype=dtype))
    x, y = torch.from_numpy(a), torch.from_numpy(b)
    calls = {OURS: lambda: tw.matmul(a, b), "NumPy": lambda: a @ b, "PyTorch": lambda: x @ y}
    return Race(f"{dtype} {a.shape}{how_a} @ {b.shape}{how_b}", calls)


def cho_inverse(d: Draw) -> Race:
    a, name = d.positive()
    low, how = d.strided(np.linalg.cholesky(a))
    tensor = torch.from_numpy(low)
    calls: dict[str, Call] = {
        OURS: lambda: tw.cho_inverse(low, lower=True),
        "PyTorch": lambda: torch.cholesky_inverse(tensor),
    }
    return Race(name + how, calls)


OPERATIONS = [
    reduce,
    attention,
    attention_gradient,
    matmul,
    sddmm,
    softmax,
    aggregate,
    cholesky,
    solve_triangular,
    cho_inverse,
    gemm,
]


def as_array(x: Any) -> np.ndarray:
    return x.double().numpy() if torch.is_tensor(x) else np.asarray(x, float)


def shortest(call: Call, seconds: float) -> float:
    """Of at least two calls: other work on the machine only ever adds time."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(race: Race, seed: int, seconds: float) -> Outcome:
    """A draw that loses is timed again, once idle thread pools have stopped spinning, and for long
    enough that the system moves a woken thread to a core of its own."""
    ours, *theirs = (as_array(call()) for call in race.calls.values())
    if not any(
        np.linalg.norm(ours - x) <= 0.05 * np.linalg.norm(x) or np.array_equal(ours, x)
        for x in theirs
    ):
        raise SystemExit(f"the results differ for seed {seed}: {race.name}")
    best = dict.fromkeys(race.calls, math.inf)
    for turn in seconds, seconds + RETRY_SECONDS:
        for name, call in race.calls.items():
            best[name] = min(best[name], shortest(call, turn))
        peer = min(best.keys() - {OURS}, key=best.__getitem__)
        if 0.9 * best[OURS] < best[peer] or turn > seconds:
            break
        time.sleep(4 * RETRY_SECONDS)
    return Outcome(best[peer] / best[OURS], best[OURS], peer, seed, race.name)


def main() -> None:
    by_name = {operation.__name__: operation for operation in OPERATIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", help=f"{', '.join(by_name)}; all by default")
    parser.add_argument("--draws", type=int, default=200, help="for each operation")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="these alone")
    parser.add_argument("--worst", type=int, default=5, help="draws to list for each operation")
    parser.add_argument("--seconds", type=float, default=0.002, help="for each library's turn")
    parser.add_argument("--threads", type=int, help="for tilewise and PyTorch; else their own")
    options = parser.parse_args()
    if options.threads:
        tw.set_num_threads(options.threads)
        torch.set_num_threads(options.threads)
    if unknown := set(options.operations) - by_name.keys():
        parser.error(f"there is no operation {min(unknown)}")
    warnings.simplefilter("ignore")  # a peer's sum may pass float16's range
    seeds = options.seeds or range(options.first, options.first + options.draws)
    for name in options.operations or by_name:
        outcomes = [measure(by_name[name](Draw(seed)), seed, options.seconds) for seed in seeds]
        long = sorted(one for one in outcomes if one.seconds > SHORTEST_SECONDS)
        mean = statistics.geometric_mean(one.speedup for one in outcomes)
        cliffs = f"{sum(one.speedup < 0.8 for one in long)} of {len(long)}"
        print(f"{name}: {mean:.2f}x in the mean; {cliffs} draws above 20 us are below 0.8x")
        for speedup, seconds, peer, seed, draw in long[: options.worst]:
            print(f"{speedup:7.2f}x {peer:7} {seconds * 1e6:7.0f} us  seed {seed}: {draw}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
