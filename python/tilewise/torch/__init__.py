"""tilewise in PyTorch models: sparse layers, and sparse operations with gradients.

>>> import torch, tilewise.torch
>>> layer = torch.nn.Linear(768, 3072)
>>> layer.weight.data *= torch.rand(3072, 768) < 0.1
>>> type(tilewise.torch.sparsify(torch.nn.Sequential(layer))[0]).__name__
'SparseLinear'
"""

from ._attention import attention
from ._checkpoints import load, load_state_dict, save
from ._graph import aggregate, graph_attention
from ._layers import SparseConv, SparseConv1x1, SparseLinear, SparseTransposedLinear
from ._linalg import (
    cho_solve,
    cholesky,
    gaussian_logpdf,
    inverse_positive,
    logdet,
    mahalanobis_squared,
    solve_positive,
    solve_triangular,
)
from ._multihead import SparseMultiheadAttention
from ._prune import prune
from ._reduce import reduce
from ._sparsify import densify, sparsify
from ._tensor import SparseTensor, matmul, sddmm, softmax

__all__ = [
    "SparseConv",
    "SparseConv1x1",
    "SparseLinear",
    "SparseMultiheadAttention",
    "SparseTensor",
    "SparseTransposedLinear",
    "aggregate",
    "attention",
    "cho_solve",
    "cholesky",
    "densify",
    "gaussian_logpdf",
    "graph_attention",
    "inverse_positive",
    "load",
    "load_state_dict",
    "logdet",
    "mahalanobis_squared",
    "matmul",
    "prune",
    "reduce",
    "save",
    "sddmm",
    "softmax",
    "solve_positive",
    "solve_triangular",
    "sparsify",
]
