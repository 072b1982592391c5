"""Graphs: neighbour aggregation and graph attention."""

import math
import operator
from typing import Any

import numpy as np

from . import _core
from ._dense import (
    Array,
    any_dtype,
    as_flag,
    as_input,
    as_number,
    floats_alike,
    hand_back,
    is_edge_index,
    is_sparse,
    is_tensor,
    name_of,
    promote,
    result_in,
)
from ._reduction import op_code
from ._sparse import SparseMatrix

AGGREGATIONS = {op: op_code(op) for op in ("sum", "mean", "min", "max")}
SCORINGS = {"dot": 1, "gat": 2, "gatv2": 3}
_MOST_NODES = 2**31 - 1


def check_choice(word: Any, choices: dict[str, int], name: str) -> None:
    if not isinstance(word, str) or word not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {word!r}")


def _count_of(nodes: Any, name: str) -> int:
    try:
        count = operator.index(nodes)
    except TypeError:
        raise TypeError(f"{name} must be a number of nodes, not {nodes!r}") from None
    if not 0 <= count <= _MOST_NODES:
        raise ValueError(f"{name} is {count}, outside 0 to {_MOST_NODES}")
    return count


def _as_edges(edge_index: Any) -> Array:
    given = edge_index.as_tensor() if is_edge_index(edge_index) else edge_index
    edges = as_input(given, "edge_index")
    if edges.dtype.kind not in "iu" and edges.size:
        raise TypeError(f"edge_index must hold integers, not {name_of(edges.dtype)}")
    return edges if edges.dtype in (np.int32, np.int64) else edges.astype(np.int64)


class Graph:
    """A copy of an edge list, sorted once for many calls of `aggregate` or `graph_attention`.

    `targets` defaults to `sources`. With `self_loops`, every node that is both a source and a
    target has exactly one edge from itself, whose weight is that of its last one in the list, or 1.
    """

    __module__ = "tilewise"

    def __init__(
        self, edge_index: Any, sources: int, targets: int | None = None, *, self_loops: bool = False
    ) -> None:
        self.sources = _count_of(sources, "sources")
        self.targets = self.sources if targets is None else _count_of(targets, "targets")
        loops = min(self.sources, self.targets) if as_flag(self_loops, "self_loops") else 0
        edges = _as_edges(edge_index)
        self._handle = _core.graph_from_edges(
            edges, self.sources, self.targets, loops, False, False
        )

    def __repr__(self) -> str:
        return f"<Graph from {self.sources} sources to {self.targets} targets>"


def _as_matrix(edge_index: Any) -> SparseMatrix | None:
    if isinstance(edge_index, SparseMatrix):
        return edge_index
    if is_sparse(edge_index) and not is_edge_index(edge_index):
        return SparseMatrix(edge_index)
    return None


def _apart_from(result: Array, out: Any, x: Array) -> Array:
    return x.copy() if out is not None and np.may_share_memory(x, result) else x


def aggregate(
    x: Any,
    edge_index: Any,
    op: str = "sum",
    *,
    size: int | None = None,
    weights: Any = None,
    normalize: bool = False,
    out: Any = None,
) -> Any:
    """For each target, the sum, mean, min or max of weight * x[source] over its edges.

    `edge_index` holds a row of sources and a row of targets, in any order, and nothing of it is
    kept. It may also be a `Graph`, or a sparse matrix whose rows are targets and whose values are
    the default weights. There are `size` targets, by default as many as x has rows.

    Repeated edges are separate edges, a target with none gets zeros, and NaN comes through.
    `normalize` divides each term of a sum by the square roots of the total weights into its source
    and its target, as a graph convolution does.
    """
    check_choice(op, AGGREGATIONS, "op")
    arrays = floats_alike(x=x) if weights is None else floats_alike(x=x, weights=weights)
    if not arrays[0].ndim:
        raise ValueError("x must have a row for each source, but is a scalar")
    dtype, asked = arrays[0].dtype, None if size is None else _count_of(size, "size")
    over: _core.Graph | Array
    if isinstance(edge_index, Graph):
        over, targets = edge_index._handle, edge_index.targets
    elif (a := _as_matrix(edge_index)) is not None:
        over, targets = _core.graph_from_sparse(a._handle), a.shape[0]
        if weights is None and (held := any_dtype(a.dtype)) != dtype:
            if is_tensor(x):
                raise TypeError(
                    f"x holds {name_of(dtype)} and the matrix {name_of(held)}, but PyTorch "
                    "types do not mix: convert one of them"
                )
            dtype = promote(dtype, held)
    else:
        over, targets = _as_edges(edge_index), len(arrays[0]) if asked is None else asked
    if asked not in (None, targets):
        raise ValueError(f"size is {asked}, but the graph has {targets} targets")
    shape = (targets, *arrays[0].shape[1:])
    result = result_in(out, shape, dtype, x)
    if result.shape != shape:
        raise ValueError(f"out has shape {result.shape}, but must have {shape}")
    rows, *by = (_apart_from(result, out, array) for array in arrays)
    terms = AGGREGATIONS[op], rows, by[0] if by else None, 1.0, as_flag(normalize, "normalize")
    _core.aggregate(over, terms, result)
    return hand_back(result, out, x)


def scoring_options(
    scoring: str, scale: float | None, slope: float, dropout: float, seed: int
) -> tuple[int, float, float, float, int]:
    check_choice(scoring, SCORINGS, "scoring")
    by = math.nan if scale is None else as_number(scale, "scale")
    if scale is not None and not math.isfinite(by):
        raise ValueError(f"scale is {by}")
    slope, dropout = as_number(slope, "slope"), as_number(dropout, "dropout")
    return SCORINGS[scoring], by, slope, dropout, operator.index(seed)


def graph_attention(
    queries: Any,
    keys: Any,
    values: Any,
    edge_index: Any,
    scoring: str = "dot",
    *,
    mix: Any = None,
    bias: Any = None,
    scale: float | None = None,
    slope: float = 0.2,
    dropout: float = 0.0,
    seed: int = 0,
    out: Any = None,
) -> Any:
    """For each target and head, its sources' values weighed by the softmax of its edges' scores.

    The operands are [nodes, heads, depth]: queries for the targets, keys and values for the
    sources. `edge_index` is as in `aggregate`, and `bias` is [edges, heads]. A score is

        "dot"     scale * q . k + bias                     scale defaults to 1 / sqrt(depth)
        "gat"     leaky_relu(scale * (q + k) + bias)       q and k have a depth of 1
        "gatv2"   scale * mix . leaky_relu(q + k) + bias   mix is [heads, depth]

    `dropout` zeroes weights, as `seed` decides.
    """
    options = scoring_options(scoring, scale, slope, dropout, seed)
    named = {"queries": queries, "keys": keys, "values": values, "mix": mix, "bias": bias}
    given = {name: x for name, x in named.items() if x is not None or name not in ("mix", "bias")}
    arrays = dict(zip(given, floats_alike(**given), strict=True))
    for name in "queries", "keys", "values":
        if arrays[name].ndim != 3:
            raise ValueError(
                f"{name} has shape {arrays[name].shape}, but must be [nodes, heads, depth]"
            )
    targets, v = len(arrays["queries"]), arrays["values"]
    if isinstance(edge_index, Graph):
        graph = edge_index._handle
    elif (a := _as_matrix(edge_index)) is not None:
        graph = _core.graph_from_sparse(a._handle)
    else:
        graph = Graph(edge_index, len(v), targets)._handle
    result = result_in(out, (targets, *v.shape[1:]), v.dtype, values)
    operands = tuple(_apart_from(result, out, arrays[n]) if n in arrays else None for n in named)
    _core.graph_attention(graph, operands, options, result)
    return hand_back(result, out, values)


def set_graph_cache(size: int = 256 << 20) -> None:
    """Forgets the edge lists that `tilewise.torch` has sorted, and bounds the bytes kept later."""
    _core.set_graph_cache(size)


def graph_counts() -> dict[str, int]:
    """Since the process began: the edge lists that were sorted, and that were recognised."""
    return _core.graph_counts()
