"""PyTorch Geometric's layers on tilewise's kernels.

A layer keeps its class, its parameters and its own `forward`, which hands all work on edges to
`propagate` and `edge_updater`. Those are replaced on the instance, as PyTorch Geometric replaces
them for an explainer: its registered hooks cannot prevent the gathering of messages.

A `forward` that would first add loops to a tensor of edges, or normalise it, is given a stand-in
that is no tensor. It passes that on untouched, and the kernels do the rest.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from unittest import mock

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

# PyTorch Geometric 2.8.1 scripts two classes as it is imported, and PyTorch 2.16 no longer can.
with mock.patch.object(torch.jit, "script", getattr(torch.jit, "script", lambda x: x), create=True):
    import torch_geometric
from torch_geometric import nn as layers
from torch_geometric.utils import add_self_loops, remove_self_loops

from .torch._graph import Graph, aggregate_operator, attend, find_graph

__all__ = ["accelerate", "report", "restore"]

Model = TypeVar("Model", bound=nn.Module)
Arguments = tuple[Any, ...]

_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
_OPS = {
    layers.SumAggregation: "sum",
    layers.MeanAggregation: "mean",
    layers.MinAggregation: "min",
    layers.MaxAggregation: "max",
}
_STEPS = "propagate", "message", "aggregate", "message_and_aggregate", "edge_update"
_HOOKS = [f"_{step}_forward_{kind}" for step in _STEPS for kind in ("pre_hooks", "hooks")]


class _Edges(NamedTuple):
    """The stand-in for an edge list."""

    graph: Graph
    weights: Tensor | None = None
    loop_weight: float = 1.0
    normalized_in: torch.dtype | None = None


class _Scores(NamedTuple):
    """The stand-in for attention weights."""

    scoring: str
    queries: Tensor
    keys: Tensor
    mix: Tensor | None = None
    bias: Tensor | None = None


def _is_plain(x: Any) -> bool:
    return (
        isinstance(x, Tensor)
        and x.is_cpu
        and x.layout == torch.strided
        and not x.is_nested
        and x.dtype in _FLOATS
    )


def _pair(x: Any) -> tuple[Any, Any]:
    return (x[0], x[1]) if isinstance(x, tuple | list) else (x, x)


def _is_sparse(edge_index: Tensor) -> bool:
    return bool(edge_index.layout != torch.strided)


def _learns(x: Tensor | None) -> bool:
    return x is not None and x.requires_grad and torch.is_grad_enabled()


def _covers(layer: Any, x: Any, edge_index: Any, weights: Any = None) -> bool:
    """Whether the kernels take this call's operands."""
    if (
        not _is_plain(x)
        or x.ndim < 2
        or layer.node_dim % x.ndim != x.ndim - 2
        or not isinstance(edge_index, Tensor)
        or not edge_index.is_cpu
        or edge_index.ndim != 2
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch_geometric.is_in_onnx_export()
    ):
        return False
    if not _is_sparse(edge_index):
        return (
            edge_index.dtype in (torch.int32, torch.int64)
            and edge_index.shape[0] == 2
            and (weights is None or (_is_plain(weights) and weights.numel() == edge_index.shape[1]))
        )
    if edge_index.layout == torch.sparse_coo:
        return bool(edge_index.is_coalesced() and not edge_index.dense_dim())
    return edge_index.layout in (torch.sparse_csr, torch.sparse_csc)


def _as_list(edge_index: Tensor) -> Tensor:
    """Sources, and then targets. A sparse tensor has a row for each target."""
    if isinstance(edge_index, torch_geometric.EdgeIndex):
        return edge_index.as_tensor()
    if not _is_sparse(edge_index):
        return edge_index
    a, expand = edge_index.detach(), torch._convert_indices_from_csr_to_coo
    if a.layout == torch.sparse_coo:
        return a.indices().flip(0)
    if a.layout == torch.sparse_csr:
        return expand(a.crow_indices(), a.col_indices(), out_int32=True, transpose=True)
    return expand(a.ccol_indices(), a.row_indices(), out_int32=True)


def _weights_of(edge_index: Tensor, edge_weight: Tensor | None) -> Tensor | None:
    if edge_index.layout == torch.sparse_coo:
        return (
            edge_index.values().clone()
        )  # other layers mark it coalesced, which counts as a write
    if _is_sparse(edge_index):
        return edge_index.values()
    return None if edge_weight is None else edge_weight.reshape(-1)


def _graph_of(
    layer: Any, x: Any, edge_index: Tensor, size: Any, loops: int = 0, keep_loops: bool = False
) -> Graph:
    """The layer counts the nodes, and refuses sizes that disagree, in its own way."""
    counts: Any = [n if n is None else max(n, loops) for n in layer._check_input(edge_index, size)]
    for side, features in enumerate(x if isinstance(x, tuple | list) else (x,)):
        if features is not None:
            layer._set_size(counts, side, features)
    sources, targets = counts[0], counts[0] if counts[1] is None else counts[1]
    try:
        return find_graph(_as_list(edge_index), sources, targets, loops, keep_loops)
    except ValueError as error:
        raise IndexError(f"edge_index: {error}") from None


def _promoted(operands: tuple[Any, ...], least: torch.dtype | None = None) -> tuple[Any, ...]:
    """In the type that PyTorch would give their product, as under autocast."""
    dtype = least or operands[0].dtype
    for x in operands:
        dtype = dtype if x is None else torch.promote_types(dtype, x.dtype)
    return tuple(None if x is None else x.to(dtype) for x in operands)


# Each of these has its layers' signature, and gives the arguments for their own `forward`.


def _for_convolution(layer: Any, x: Any, edge_index: Any, edge_weight: Any = None) -> Arguments:
    """Weights that are learnt, dropped or cached are normalised by the layer itself."""
    if (
        getattr(layer, "normalize", True)
        and _OPS[type(layer.aggr_module)] == "sum"
        and not (layer.cached and not isinstance(layer, layers.SGConv))
        and getattr(layer, "_cached_edge_index", None) is None
        and not (layer.training and getattr(layer, "dropout", 0))
        and _covers(layer, x, edge_index, edge_weight)
        and not _learns(weights := _weights_of(edge_index, edge_weight))
        and getattr(layer, "_cached_x", None) is None
    ):
        loops = x.shape[-2] if layer.add_self_loops else 0
        graph = _graph_of(layer, (x, x), edge_index, None, loops, _is_sparse(edge_index))
        loop_weight = 2.0 if getattr(layer, "improved", False) else 1.0
        dtype = x.dtype if weights is None else weights.dtype
        return x, _Edges(graph, weights, loop_weight, dtype)
    return x, edge_index, edge_weight


def _loops_of(layer: Any, x: Any, edge_index: Tensor, size: Any) -> int:
    if not getattr(layer, "add_self_loops", False):
        return 0
    counts = edge_index.shape if _is_sparse(edge_index) else size
    loops: int = min(counts or [nodes.shape[0] for nodes in _pair(x) if nodes is not None])
    return loops


def _for_gat(
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    size: Any = None,
    return_attention_weights: Any = None,
) -> Arguments:
    """The loops of a graph with edge features are added here, since they need features too."""
    features = None if layer.lin_edge is None else edge_attr
    if (
        return_attention_weights is not None
        or not _covers(layer, _pair(x)[0], edge_index)
        or (features is not None and _is_sparse(edge_index))
    ):
        return x, edge_index, edge_attr, size, return_attention_weights
    loops = _loops_of(layer, x, edge_index, size)
    if loops and features is not None:
        edge_index, features = remove_self_loops(edge_index, features)
        edge_index, features = add_self_loops(edge_index, features, layer.fill_value, loops)
        loops = 0
    return x, _Edges(_graph_of(layer, _pair(x), edge_index, size, loops)), features


def _for_attention(
    layer: Any, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None
) -> Arguments:
    plain = edge_attr is None and return_attention_weights is None
    if not plain or not _covers(layer, _pair(x)[0], edge_index):
        return x, edge_index, edge_attr, return_attention_weights
    loops = _loops_of(layer, x, edge_index, None)
    return x, _Edges(_graph_of(layer, _pair(x), edge_index, None, loops))


_COVERED: dict[type, Callable[..., Arguments] | None] = {
    layers.GCNConv: _for_convolution,
    layers.APPNP: _for_convolution,
    layers.SGConv: _for_convolution,
    layers.SAGEConv: None,
    layers.GINConv: None,
    layers.GraphConv: None,
    layers.GATConv: _for_gat,
    layers.GATv2Conv: _for_attention,
    layers.TransformerConv: _for_attention,
}
_ATTENDING = layers.GATConv, layers.GATv2Conv, layers.TransformerConv


def _obstacle(layer: Any) -> str | None:
    """Why a layer must run as it did. Any of this may change between calls."""
    if type(layer) not in _COVERED:
        return f"{type(layer).__name__} is not covered"
    op = _OPS.get(type(layer.aggr_module))
    if op is None or (op != "sum" and isinstance(layer, _ATTENDING)):
        return f"aggr={layer.aggr} is not covered"
    if layer.flow != "source_to_target":
        return f"flow={layer.flow} is not covered"
    if isinstance(layer, _ATTENDING[1:]) and layer.lin_edge is not None:
        return "edge_dim is not covered"
    if layer.explain:
        return "it is being explained"
    if any(getattr(layer, hooks) for hooks in _HOOKS):
        return "it has hooks on its messages"
    if any(step in layer.__dict__ for step in (*_STEPS[1:], "update")):
        return "its methods have been replaced"
    return None


def _forward(layer: Any, *args: Any, **kwargs: Any) -> Any:
    if _obstacle(layer) is None:
        if not _is_replaced(layer, "propagate"):  # an explainer has put the original back
            layer.propagate = functools.partial(_propagate, layer)
        if (prepare := _COVERED[type(layer)]) is not None:
            return type(layer).forward(layer, *prepare(layer, *args, **kwargs))
    return type(layer).forward(layer, *args, **kwargs)


def _edge_updater(layer: Any, edge_index: Any, **given: Any) -> Any:
    if not isinstance(edge_index, _Edges):
        return type(layer).edge_updater(layer, edge_index, **given)
    if isinstance(layer, layers.GATv2Conv):
        return _Scores("gatv2", given["x"][1], given["x"][0], layer.att[0])
    (keys, queries), features, bias = given["alpha"], given["edge_attr"], None
    if queries is None:
        queries = keys.new_zeros(edge_index.graph.layout[1], layer.heads)
    if features is not None:
        features = layer.lin_edge(features[:, None] if features.ndim == 1 else features)
        bias = (features.view(-1, layer.heads, layer.out_channels) * layer.att_edge).sum(-1)
    return _Scores("gat", queries[..., None], keys[..., None], None, bias)


def _attend(layer: Any, graph: Graph, given: dict[str, Any]) -> Tensor:
    if isinstance(layer, layers.TransformerConv):
        s, values = _Scores("dot", given["query"], given["key"]), given["value"]
    else:
        s, values = given["alpha"], given["x"][0]
    operands = _promoted((s.queries, s.keys, values, s.mix, s.bias))
    slope, dropout = getattr(layer, "negative_slope", 0.0), layer.dropout if layer.training else 0.0
    return attend(graph, operands, s.scoring, None, slope, dropout)


def _aggregate(layer: Any, x: Tensor, edges: _Edges) -> Tensor:
    x, weights = _promoted((x.movedim(-2, 0), edges.weights), edges.normalized_in)
    how = _OPS[type(layer.aggr_module)], edges.loop_weight, edges.normalized_in is not None
    return aggregate_operator(*edges.graph, x, weights, *how).movedim(0, -2).contiguous()


def _aggregates_alike(layer: Any, x: Tensor, edge_index: Tensor) -> bool:
    """PyTorch's sparse product gives the gradient of a tie to the first entry alone."""
    compares = _OPS[type(layer.aggr_module)] in ("min", "max")
    return not _is_sparse(edge_index) or (
        layer.fuse and not (compares and (_learns(x) or _learns(edge_index)))
    )


def _propagate(layer: Any, edge_index: Any, size: Any = None, **given: Any) -> Any:
    if isinstance(layer, _ATTENDING):
        if isinstance(edge_index, _Edges):
            return _attend(layer, edge_index.graph, given)
    elif isinstance(edge_index, _Edges):
        return _aggregate(layer, given["x"], edge_index)
    elif (
        _obstacle(layer) is None
        and _covers(layer, x := _pair(given["x"])[0], edge_index, given.get("edge_weight"))
        and _aggregates_alike(layer, x, edge_index)
    ):
        graph = _graph_of(layer, given["x"], edge_index, size)
        weights = _weights_of(edge_index, given.get("edge_weight"))
        return _aggregate(layer, x, _Edges(graph, weights))
    return type(layer).propagate(layer, edge_index, size=size, **given)


_METHODS: dict[str, Callable[..., Any]] = {
    "forward": _forward,
    "propagate": _propagate,
    "edge_updater": _edge_updater,
}


def _is_replaced(layer: Any, name: str) -> bool:
    method = layer.__dict__.get(name)
    return isinstance(method, functools.partial) and method.func is _METHODS[name]


def _has_foreign_method(layer: Any) -> bool:
    """PyTorch Geometric itself leaves one of its two versions of `propagate` on an instance."""
    own = [getattr(layer, name, None) for name in ("_orig_propagate", "_jinja_propagate")]
    return any(
        name in layer.__dict__ and not _is_replaced(layer, name) and layer.__dict__[name] not in own
        for name in _METHODS
    )


def _layers_of(model: nn.Module) -> list[tuple[str, Any]]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    return [pair for pair in model.named_modules() if isinstance(pair[1], layers.MessagePassing)]


def accelerate(model: Model) -> Model:
    """Changes the model's graph layers in place, and returns it. It is called as before, and has
    the same parameters and `state_dict`. What is not covered runs as it did: see `report`."""
    for _, layer in _layers_of(model):
        if type(layer) in _COVERED and not _has_foreign_method(layer):
            for name, method in _METHODS.items():
                setattr(layer, name, functools.partial(method, layer))
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, in place."""
    for _, layer in _layers_of(model):
        for name in _METHODS:
            if _is_replaced(layer, name):
                delattr(layer, name)
    return model


def _verdict(layer: Any) -> str:
    reason = "its methods have been replaced" if _has_foreign_method(layer) else _obstacle(layer)
    if reason is None and not _is_replaced(layer, "forward"):
        reason = "accelerate has not been called"
    return "accelerated" if reason is None else f"unchanged: {reason}"


def report(model: nn.Module) -> dict[str, str]:
    """For each message-passing layer, by name: "accelerated", or "unchanged: " and the reason."""
    return {name: _verdict(layer) for name, layer in _layers_of(model)}
