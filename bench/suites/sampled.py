"""The suites of sampled products and attention, whose peer is PyTorch."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tilewise as tw
from case import OURS, Case, normal, rng
from matrices import Source

from .products import MOST_DENSE_ELEMENTS


def sample(name: str, a: sp.csr_array, depth: int) -> Case:
    x, y, w = normal(a.shape[0], depth), normal(a.shape[1], depth), tw.SparseMatrix(a)
    rows, columns = (torch.from_numpy(i.astype(np.int64)) for i in a.tocoo().coords)
    torch_x, torch_y, flat = torch.from_numpy(x), torch.from_numpy(y), rows * a.shape[1] + columns
    torch_a = torch.sparse_csr_tensor(
        a.indptr, a.indices, normal(a.nnz), a.shape, check_invariants=True
    )
    calls = {
        OURS: lambda: tw.sddmm(w, x, y.T).values,
        "PyTorch CSR": lambda: torch.sparse.sampled_addmm(
            torch_a, torch_x, torch_y.T, beta=0
        ).values(),
    }
    if a.shape[0] * a.shape[1] <= MOST_DENSE_ELEMENTS:
        calls["PyTorch dense"] = lambda: (torch_x @ torch_y.T).take(flat)
    expected = np.einsum("ij,ij->i", x[rows], y[columns], dtype=np.float64)
    return Case(f"{name}, depth {depth}", calls, expected, 2 * a.nnz * depth, "GFLOP/s")


def sddmm(source: Source) -> Iterator[Case]:
    for name, a in chain(islice(source("layers"), 0, None, 3), islice(source("graphs"), 6)):
        yield sample(name, a, 128)


def attend(length: int, size: int, causal: bool) -> Case:
    """A sliding window, with a global block and some at random."""
    q, k, v = (normal(1, 4, length, 64) for _ in range(3))
    i, j = np.indices((length // size,) * 2)
    layout = (abs(i - j) <= 1) | (i * j == 0) | (rng.random(i.shape) < 0.04)
    seen = np.kron(layout, np.ones((size, size), bool))
    seen = torch.from_numpy(np.tril(seen) if causal else seen)
    tensors = [torch.from_numpy(x) for x in (q, k, v)]
    dense, bias = torch.nn.functional.scaled_dot_product_attention, seen.float().log()
    blocks = create_block_mask(
        lambda item, head, query, key: seen[query, key], None, None, *seen.shape, "cpu", size
    )
    flex = torch.compile(flex_attention, dynamic=False)
    calls = {
        "FlexAttention": lambda: flex(*tensors, block_mask=blocks),
        OURS: lambda: tw.attention(q, k, v, layout, causal=causal),
        "PyTorch dense": lambda: dense(*tensors, attn_mask=bias),
    }
    expected = dense(*(x.double() for x in tensors), attn_mask=seen).numpy()
    return Case(
        f"length {length}, blocks of {size}", calls, expected, 1024 * int(seen.sum()), "GFLOP/s"
    )


def attention(_: Source) -> Iterator[Case]:
    for case in (2048, 32, True), (4096, 64, False):
        yield attend(*case)
