"""Neighbour aggregation and graph attention, with gradients.

Operators see only tensors. One of them finds the library's sorted graph by the edge list's content,
and gives a token: a tensor that holds that graph for as long as its memory lives. The others take
the token beside the list, so a backward pass hashes nothing and meets the forward pass's graph.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._dense import Array, as_flag, check_tensor, view_tensor
from .._graph import AGGREGATIONS, SCORINGS, check_choice, scoring_options
from .._sparse import SparseMatrix
from ._operator import autocast, check_floats, check_scale, define
from ._tensor import SparseTensor, _as_sparse

Gradients = dict[str, Tensor]


class Graph(NamedTuple):
    edges: Tensor
    token: Tensor
    layout: Sequence[int]  # sources, targets, loops and keep_loops, as in tw_graph_options


_held: weakref.WeakKeyDictionary[Any, "_core.Graph"] = weakref.WeakKeyDictionary()


def _find(edges: Tensor, layout: Sequence[int]) -> "_core.Graph":
    sources, targets, loops, keep_loops = layout
    return _core.graph_from_edges(view_tensor(edges), sources, targets, loops, keep_loops, True)


def _token_like(edges: Tensor, layout: Sequence[int]) -> Tensor:
    return edges.new_zeros(1)


def _find_graph(edges: Tensor, layout: Sequence[int]) -> Tensor:
    token = _token_like(edges, layout)
    _held[token.untyped_storage()] = _find(edges, layout)
    return token


def _graph_of(edges: Tensor, token: Tensor, layout: Sequence[int]) -> "_core.Graph":
    """A token that was copied, as a hook on saved tensors may do, holds nothing."""
    return _held.get(token.untyped_storage()) or _find(edges, layout)


_find_operator = define(_find_graph, _token_like)


def find_graph(
    edges: Tensor, sources: int, targets: int, loops: int = 0, keep_loops: bool = False
) -> Graph:
    layout = [sources, targets, loops, int(keep_loops)]
    return Graph(edges, _find_operator(edges, layout), layout)


def _working_type(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _read(x: Tensor | None) -> Array | None:
    """PyTorch's threads widen and pack faster than the library's one."""
    return None if x is None else view_tensor(x.to(_working_type(x)).contiguous())


def _room(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=_working_type(like))


def _aggregate(
    edges: Tensor,
    token: Tensor,
    layout: Sequence[int],
    x: Tensor,
    weights: Tensor | None,
    op: str,
    loop_weight: float,
    normalize: bool,
) -> Tensor:
    out = _room(x, layout[1], *x.shape[1:])
    terms = AGGREGATIONS[op], _read(x), _read(weights), loop_weight, normalize
    _core.aggregate(_graph_of(edges, token, layout), terms, view_tensor(out))
    return out.to(x.dtype)


def _aggregate_like(
    edges: Tensor, token: Tensor, layout: Sequence[int], x: Tensor, *rest: Any
) -> Tensor:
    return x.new_empty(layout[1], *x.shape[1:])


def _aggregate_needs(*arguments: Any) -> tuple[Any, ...]:
    """A sum is linear in x, which is then not kept, and may be overwritten."""
    x, weights, op = arguments[3:6]
    needed = op in ("min", "max") or (weights is not None and weights.requires_grad)
    return (*arguments[:3], x if needed else None, *arguments[4:])


def _gradients_like(
    edges: Tensor, token: Tensor, layout: Sequence[int], *rest: Any
) -> tuple[Tensor, Tensor]:
    gradient, to_x, to_weights = rest[-3:]
    return (
        gradient.new_empty(layout[0] if to_x else 0, *gradient.shape[1:]),
        gradient.new_empty(edges.shape[1] if to_weights else 0),
    )


def _aggregate_gradient(
    edges: Tensor,
    token: Tensor,
    layout: Sequence[int],
    x: Tensor | None,
    weights: Tensor | None,
    op: str,
    loop_weight: float,
    normalize: bool,
    gradient: Tensor,
    to_x: bool,
    to_weights: bool,
) -> tuple[Tensor, Tensor]:
    g = gradient.to(_working_type(gradient)).contiguous()
    at_x, at_weights = _gradients_like(edges, token, layout, g, to_x, to_weights)
    _core.aggregate_gradient(
        _graph_of(edges, token, layout),
        (AGGREGATIONS[op], _read(x), _read(weights), loop_weight, normalize),
        view_tensor(g),
        view_tensor(at_x) if to_x else None,
        view_tensor(at_weights) if to_weights else None,
    )
    return at_x.to(gradient.dtype), at_weights.to(gradient.dtype)


def _aggregate_backward(wanted: set[str], gradient: Tensor, *arguments: Any) -> Gradients:
    found = _aggregate_gradient_operator(*arguments, gradient, "x" in wanted, "weights" in wanted)
    return {name: at for name, at in zip(("x", "weights"), found, strict=True) if name in wanted}


def _aggregate_second_backward(
    wanted: set[str], for_x: Tensor, for_weights: Tensor, *arguments: Any
) -> Gradients:
    """A sum or a mean is bilinear, so each gradient is linear in the other operand."""
    graph = arguments[:3]
    x, weights, op, loop_weight, normalize, gradient, to_x, to_weights = arguments[3:]
    if op in ("min", "max"):
        raise NotImplementedError(f"tilewise cannot differentiate a graph's {op} a second time")
    through_x = *graph, for_x, weights, op, loop_weight, normalize
    through_weights = *graph, x, for_weights, op, 0.0, False
    found = {}
    if "gradient" in wanted:
        paths = [through_x] * to_x + [through_weights] * to_weights
        found["gradient"] = sum(aggregate_operator(*path) for path in paths)
    if to_x:
        found |= _aggregate_backward(wanted & {"weights"}, gradient, *through_x)
    if to_weights:
        found |= _aggregate_backward(wanted & {"x"}, gradient, *through_weights)
    return found


aggregate_operator = define(_aggregate, _aggregate_like, _aggregate_backward, _aggregate_needs)
_aggregate_gradient_operator = define(
    _aggregate_gradient, _gradients_like, _aggregate_second_backward
)

_OPERANDS = "queries", "keys", "values", "mix", "bias"


def _attend(arguments: tuple[Any, ...], out: Tensor, *at: tuple[Array | None, ...]) -> None:
    *options, seed = arguments[8:]
    _core.graph_attention(
        _graph_of(*arguments[:3]),
        tuple(map(_read, arguments[3:8])),
        scoring_options(*options, seed=0 if seed is None else int(seed)),  # type: ignore[misc]
        view_tensor(out),
        *at,
    )


def _graph_attention(
    edges: Tensor,
    token: Tensor,
    layout: Sequence[int],
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mix: Tensor | None,
    bias: Tensor | None,
    scoring: str,
    scale: float | None,
    slope: float,
    dropout: float,
    seed: Tensor | None,
) -> Tensor:
    out = _room(values, layout[1], *values.shape[1:])
    operands = queries, keys, values, mix, bias
    _attend((edges, token, layout, *operands, scoring, scale, slope, dropout, seed), out)
    return out.to(values.dtype)


def _attention_like(edges: Tensor, token: Tensor, layout: Sequence[int], *rest: Any) -> Tensor:
    return _aggregate_like(edges, token, layout, rest[2])


def _graph_attention_gradient(
    edges: Tensor,
    token: Tensor,
    layout: Sequence[int],
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mix: Tensor | None,
    bias: Tensor | None,
    scoring: str,
    scale: float | None,
    slope: float,
    dropout: float,
    seed: Tensor | None,
    gradient: Tensor,
) -> list[Tensor]:
    """At the operands that there are."""
    operands = queries, keys, values, mix, bias
    at = [None if x is None else _room(x, *x.shape) for x in operands]
    _attend(
        (edges, token, layout, *operands, scoring, scale, slope, dropout, seed),
        gradient.to(_working_type(gradient)).contiguous(),
        tuple(None if x is None else view_tensor(x) for x in at),
    )
    return [x.to(values.dtype) for x in at if x is not None]


def _attention_backward(wanted: set[str], gradient: Tensor, *arguments: Any) -> Gradients:
    names = [name for name, x in zip(_OPERANDS, arguments[3:8], strict=True) if x is not None]
    return dict(zip(names, _attention_gradient_operator(*arguments, gradient), strict=True))


_attention_operator = define(_graph_attention, _attention_like, _attention_backward)
_attention_gradient_operator = define(
    _graph_attention_gradient,
    lambda *arguments: [x.new_empty(x.shape) for x in arguments[3:8] if x is not None],
)


def attend(
    graph: Graph,
    operands: Sequence[Tensor | None],
    scoring: str,
    scale: float | None,
    slope: float,
    dropout: float,
) -> Tensor:
    """The seed is drawn from PyTorch's generator, as checkpointing and `manual_seed` expect."""
    seed = torch.randint(1 << 62, (), device="cpu") if dropout else None
    return _attention_operator(*graph, *operands, scoring, scale, slope, dropout, seed)


def _edges_of(edge_index: Any) -> tuple[Tensor, SparseTensor | None]:
    if isinstance(edge_index, SparseTensor | SparseMatrix):
        a = _as_sparse(edge_index, "edge_index")
        rows, columns = (x.long() for x in a._pattern.coordinates())
        return torch.stack((rows, columns) if a._transposed else (columns, rows)), a
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise TypeError(
            "edge_index must be a dense tensor of indices, a SparseTensor or a SparseMatrix, not "
            f"{getattr(edge_index, 'layout', type(edge_index).__name__)}"
        )
    check_tensor(edge_index, "edge_index")
    edges = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index
    if edges.is_floating_point() or edges.is_complex() or edges.dtype == torch.bool:
        raise TypeError(f"edge_index must hold integers, not {edges.dtype}")
    return edges if edges.dtype == torch.int32 else edges.long(), None


def _graph_for(
    edges: Tensor, a: SparseTensor | None, sources: int, targets: int | None, self_loops: bool
) -> Graph:
    if a is not None:
        if targets is not None and targets != a.shape[0]:
            raise ValueError(f"there are {targets} targets, but the matrix has {a.shape[0]} rows")
        targets, sources = a.shape
    elif targets is None:
        targets = sources
    loops = min(sources, targets) if as_flag(self_loops, "self_loops") else 0
    return find_graph(edges, sources, targets, loops)


def aggregate(
    x: Tensor,
    edge_index: Any,
    op: str = "sum",
    *,
    size: int | None = None,
    weights: Tensor | None = None,
    self_loops: bool = False,
    normalize: bool = False,
) -> Tensor:
    """`tilewise.aggregate`, with gradients at x and, unless they are normalized, the weights.

    An edge list that comes again is recognised by its content, and is not sorted again.
    `self_loops` is as in `tilewise.Graph`. Ties in min and max share the gradient as they do in
    `scatter_reduce` onto zeros.
    """
    check_choice(op, AGGREGATIONS, "op")
    edges, a = _edges_of(edge_index)
    if weights is None and a is not None:
        weights = a.values
    _, (x, weights) = autocast(x, weights)  # PyTorch's scatters keep their type under autocast
    check_floats(x=x, weights=weights)
    if not x.ndim:
        raise ValueError("x must have a row for each source, but is a scalar")
    normalize = as_flag(normalize, "normalize")
    if normalize and weights is not None and weights.requires_grad and torch.is_grad_enabled():
        raise ValueError("weights requires a gradient, which normalize would lose: detach it")
    graph = _graph_for(edges, a, x.shape[0], size, self_loops)
    return aggregate_operator(*graph, x, weights, op, 1.0, normalize)


def graph_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    edge_index: Any,
    scoring: str = "dot",
    *,
    mix: Tensor | None = None,
    bias: Tensor | None = None,
    scale: float | None = None,
    slope: float = 0.2,
    dropout: float = 0.0,
    self_loops: bool = False,
) -> Tensor:
    """`tilewise.graph_attention`, with gradients at every operand."""
    check_choice(scoring, SCORINGS, "scoring")
    result, operands = autocast(queries, keys, values, mix, bias)
    named = dict(zip(_OPERANDS, operands, strict=True))
    check_floats(**named)
    for name in _OPERANDS[:3]:
        if named[name] is None or named[name].ndim != 3:
            raise ValueError(f"{name} must be a tensor of [nodes, heads, depth]")
    graph = _graph_for(*_edges_of(edge_index), values.shape[0], queries.shape[0], self_loops)
    out = attend(graph, operands, scoring, check_scale(scale), slope, dropout)
    return out if result is None else out.to(result)
