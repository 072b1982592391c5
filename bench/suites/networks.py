"""The suites of graph networks, whose peers are PyTorch and PyTorch Geometric."""

import copy
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
import scipy.sparse as sp
import torch

import tilewise as tw
from case import OURS, Call, Case, normal, rng
from matrices import Source
from peers import has

WIDTH = 64


def shuffled_edges(a: sp.csr_array) -> torch.Tensor:
    return torch.from_numpy(rng.permutation(np.stack(a.tocoo().coords[::-1]), axis=1)).long()


def as_csr(edges: torch.Tensor, shape: tuple[int, int]) -> torch.Tensor:
    targets, order = edges[1].sort()
    rows = torch._convert_indices_from_coo_to_csr(targets, shape[0])
    return torch.sparse_csr_tensor(rows, edges[0][order], torch.ones(len(order)), shape)


def aggregation(name: str, a: sp.csr_array, op: str) -> Case:
    edges, x = shuffled_edges(a), torch.from_numpy(normal(a.shape[1], WIDTH))
    word, spread = {"max": "amax"}.get(op, op), edges[1, :, None].expand(-1, WIDTH)

    def scatter(x: torch.Tensor = x) -> torch.Tensor:
        out = x.new_zeros(a.shape[0], WIDTH)
        return out.scatter_reduce_(0, spread, x.index_select(0, edges[0]), word, include_self=False)

    calls = {
        OURS: lambda: tw.aggregate(x, edges, op, size=a.shape[0]),
        "PyTorch scatter": scatter,
        "PyTorch CSR": lambda: torch.sparse.mm(as_csr(edges, a.shape), x, *[word] * (op != "sum")),
    }
    return Case(f"{name}, {op}", calls, scatter(x.double()).numpy())


def edges(source: Source) -> Iterator[Case]:
    for (name, a), op in zip(islice(source("graphs"), 6), cycle(("sum", "mean", "max"))):
        yield aggregation(name, a, op)


def training_step(name: str, a: sp.csr_array, kind: str) -> Case:
    """GCN's normalisation is cached for the peer on CSR. GAT gains nothing from CSR."""
    from tilewise.pyg import accelerate

    # isort: split
    from torch_geometric.nn import models
    from torch_geometric.utils import to_torch_csr_tensor

    family, options = {
        "GCN": (models.GCN, {}),
        "SAGE mean": (models.GraphSAGE, {}),
        "SAGE max": (models.GraphSAGE, {"aggr": "max"}),
        "GAT": (models.GAT, {"heads": 4}),
    }[kind]
    model = family(WIDTH, WIDTH, 2, WIDTH // 2, **options)
    edges, x = shuffled_edges(a), torch.from_numpy(normal(a.shape[0], WIDTH))
    edges = edges[:, edges[0] != edges[1]]

    def step(model: torch.nn.Module, graph: torch.Tensor) -> Call:
        def call() -> torch.Tensor:
            model.zero_grad()
            (out := model(x, graph)).square().sum().backward()
            return out.detach()

        return call

    calls = {OURS: step(accelerate(copy.deepcopy(model)), edges), "PyG": step(model, edges)}
    if kind != "GAT":
        tuned = copy.deepcopy(model)
        for layer in tuned.convs:
            layer.cached = True
        calls["PyG on CSR"] = step(tuned, to_torch_csr_tensor(edges.flip(0), size=a.shape))
    return Case(f"{name}, {kind}", calls, calls["PyG"]().numpy())


def gnn(source: Source) -> Iterator[Case]:
    square = (pair for pair in source("graphs") if pair[1].shape[0] == pair[1].shape[1])
    for name, a in islice(square, 3 * has("PyTorch Geometric", "torch_geometric")):
        for kind in "GCN", "SAGE mean", "SAGE max", "GAT":
            yield training_step(name, a, kind)
