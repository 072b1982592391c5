"""The second pass: frozen layers take what follows them into their epilogues, those that share an
input become one product, and norms and attention become steps too."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from ... import _core
from ..._epilogue import LAYER_NORM, RMS_NORM
from .. import _direct
from .nodes import (
    are_plain,
    arguments,
    is_plain,
    is_size,
    is_view,
    lies_in_order,
    name_of,
    put_call,
    same_shape,
    value_of,
)
from .steps import Attention, GatedProduct, Normalize, Product, SharedProduct, Step

_REALS = torch.float32, torch.float64
_FLOATS = *_REALS, torch.float16, torch.bfloat16
_GELUS = {"none": _core.GELU, "tanh": _core.GELU_TANH}
Operands = dict[str, Any]


def _order_of(node: fx.Node, image: bool) -> tuple[int, ...] | None:
    """Of the axes in memory, if a step can give its result so: row-major, or channels last."""
    axes = tuple(range(value_of(node).ndim))
    orders = [axes, (0, *axes[2:], 1)] if image else [axes]
    return next((order for order in orders if lies_in_order(node, order)), None)


def _batch_norm(node: fx.Node, x: fx.Node) -> Operands | None:
    names = dict.fromkeys(("input", "running_mean", "running_var", "weight", "bias"))
    given = arguments(node, **names, training=False, momentum=0.1, eps=1e-5)
    if name_of(node) != "batch_norm" or not given or given[0] is not x or given[5] is not False:
        return None
    fits = None not in given[1:3] and are_plain(value_of(x).dtype, *given[1:5])
    return {"batch_norm": (*given[1:3], LAYER_NORM, given[7], *given[3:5])} if fits else None


def _other_operand(node: fx.Node, x: fx.Node, name: str) -> fx.Node | None:
    """In place, only x may be the one that is written."""
    if name_of(node) not in (name, name + "_") or len(node.args) != 2 or node.kwargs:
        return None
    if node.args[0] is not x and name_of(node) != name:
        return None
    other = node.args[node.args[0] is x]
    if other is x or not is_plain(other, value_of(x).dtype):
        return None
    return other if same_shape(value_of(other).shape, value_of(x).shape) else None


def _residual(node: fx.Node, x: fx.Node) -> Operands | None:
    return {"residual": other} if (other := _other_operand(node, x, "add")) else None


def _gate(node: fx.Node, x: fx.Node) -> Operands | None:
    return {"gate": other} if (other := _other_operand(node, x, "mul")) else None


def _activation(node: fx.Node, x: fx.Node) -> Operands | None:
    name, low, high, function = name_of(node).removesuffix("_"), -math.inf, math.inf, 0
    if name in ("relu", "relu6", "silu") and arguments(node, input=None, inplace=False):
        low, high = (low, high) if name == "silu" else (0.0, 6.0 if name == "relu6" else high)
        function = _core.SILU if name == "silu" else 0
    elif name == "gelu" and (given := arguments(node, input=None, approximate="none")):
        function = _GELUS[given[1]]
    elif name == "hardtanh" and (given := arguments(node, x=0, min_val=-1, max_val=1, inplace=0)):
        low, high = given[1:3]
    else:
        return None
    fixed = isinstance(low, int | float) and isinstance(high, int | float)
    return {"activation": (low, high, function)} if fixed else None


def _norm(node: fx.Node, x: Any) -> Operands | None:
    name, names = name_of(node), dict.fromkeys(("input", "normalized_shape", "weight"))
    if name == "layer_norm" and (given := arguments(node, **names, bias=None, eps=1e-5)):
        kind, (_, shape, weight, bias, eps) = LAYER_NORM, given
    elif name == "rms_norm" and (given := arguments(node, **names, eps=None)):
        kind, bias, (_, shape, weight, eps) = RMS_NORM, None, given
    else:
        return None
    if given[0] is not x or not is_plain(node, *_REALS) or not isinstance(shape, tuple | list):
        return None
    dtype = value_of(node).dtype
    if len(shape) != 1 or not are_plain(dtype, x, weight, bias) or x in (weight, bias):
        return None
    return {"norm": (kind, torch.finfo(dtype).eps if eps is None else eps, weight, bias)}


def _only_reads(node: fx.Node) -> bool:
    """Whether a product may be put off until after it."""
    known = isinstance(node.target, Step) or node.target is _direct.frozen
    products = name_of(node) in ("linear", "conv1d", "conv2d", "conv3d")
    fixed = bool(node.args) and name_of(node) == "batch_norm" and _batch_norm(node, node.args[0])
    number = isinstance(value_of(node), int | torch.SymInt) and node.op == "call_function"
    return bool(
        known or products or fixed or is_view(node) or is_size(node) or (number and name_of(node))
    )


def _nothing_writes(first: fx.Node, last: fx.Node) -> bool:
    node = first.next
    while node is not last and _only_reads(node):
        node = node.next
    return node is last


def _fuse_product(node: fx.Node) -> None:
    key, x, bias, rows, geometry = node.args
    if not is_plain(x, *_FLOATS) or not are_plain(value_of(x).dtype, node, bias):
        return
    dtype, image = value_of(x).dtype, bool(geometry)
    stages: list[Callable[[fx.Node, fx.Node], Operands | None]] = [_residual, _activation, _gate]
    stages = [*stages, _norm] if not image else stages
    if dtype in _REALS and (image or value_of(node).ndim == 2):
        stages.insert(0, _batch_norm)
    chain: list[fx.Node] = [node]
    operands: Operands = {}
    for stage in stages:
        user = next(iter(chain[-1].users)) if len(chain[-1].users) == 1 else None
        if user is None or not is_plain(user, dtype) or _order_of(user, image) is None:
            break
        if (more := stage(user, chain[-1])) and _nothing_writes(chain[-1], user):
            chain.append(user)
            operands |= more
    step = Product(_order_of(chain[-1], image), rows, tuple(geometry))
    put_call(chain.pop(), step, x, key, bias, **operands)
    for fused in reversed(chain):
        node.graph.erase_node(fused)


def _input_of(node: fx.Node, *operands: str) -> tuple[Any, bool] | None:
    """Of a linear layer's product with at most those operands, and whether it has a bias. Products
    that agree in both can be one."""
    if (
        not isinstance(node.target, Product)
        or node.target.geometry
        or node.kwargs.keys() - operands
    ):
        return None
    x, *inputs = node.args
    fixed = all(given is None or given.op == "placeholder" for given in inputs)
    return (x, inputs[1] is not None) if fixed else None


def _join_gate(node: fx.Node) -> None:
    """Gate and up. Either may be the one with the activation."""
    gate, shared = node.kwargs.get("gate"), _input_of(node, "activation", "gate", "norm")
    if not (gate and shared) or _input_of(gate, "activation") != shared or len(gate.users) > 1:
        return
    if gate.kwargs.keys() & node.kwargs.keys() or not _nothing_writes(gate, node):
        return
    pair = (gate, node) if gate.kwargs else (node, gate)
    (x, _), keys, biases = zip(*(each.args for each in pair), strict=True)
    operands = {name: given for name, given in node.kwargs.items() if name != "gate"}
    put_call(node, GatedProduct(node.target.order), x, keys, biases, **operands, **gate.kwargs)
    gate.graph.erase_node(gate)


def _share_products(graph: fx.Graph) -> None:
    """Queries, keys and values."""
    sharing = defaultdict(list)
    for node in graph.nodes:
        if shared := _input_of(node):
            sharing[shared].append(node)
    for nodes in sharing.values():
        if len(nodes) < 2 or not _nothing_writes(nodes[0], nodes[-1]):
            continue
        (x, *_), keys, biases = zip(*(node.args for node in nodes), strict=True)
        step = SharedProduct(nodes[0].target.order, [node.target.rows for node in nodes])
        with graph.inserting_before(nodes[0]):
            shared = graph.call_function(step, (x, keys, biases))
        shared.meta["example_value"] = value_of(nodes[0])
        for i, node in enumerate(nodes):
            put_call(node, operator.getitem, shared, i)


def _replace_norm(node: fx.Node) -> None:
    operands = _norm(node, node.args[0]) if node.args else None
    if operands and (order := _order_of(node, False)):
        put_call(node, Normalize(order), node.args[0], *operands["norm"])


def _replace_attention(node: fx.Node) -> None:
    names = dict.fromkeys(("query", "key", "value", "attn_mask"))
    given = arguments(node, **names, dropout_p=0, is_causal=False, scale=None, enable_gqa=False)
    if not given or not is_plain(node, *_REALS):
        return
    q, k, v, mask, dropout, causal, scale, grouped = given
    dtype = value_of(node).dtype
    if dropout != 0 or not are_plain(dtype, q, k, v):
        return
    if mask is not None and (causal is not False or not is_plain(mask, torch.bool, dtype)):
        return
    shapes = [value_of(x).shape for x in (q, k, v)]
    if {len(shape) for shape in shapes} != {4} or not same_shape(shapes[1][:3], shapes[2][:3]):
        return
    if not grouped and not any(same_shape(shapes[1][1:2], own) for own in (shapes[0][1:2], (1,))):
        return  # one head of queries is broadcast
    orders = [order for order in ((0, 2, 1, 3), (0, 1, 2, 3)) if lies_in_order(node, order)]
    if orders and same_shape(shapes[0][:1], shapes[1][:1]):
        put_call(node, Attention(orders[0]), q, k, v, mask, causal, scale)


def _pool_channels_last(node: fx.Node) -> None:
    """PyTorch vectorises max pooling only with the channels last. A convolution before it, as
    in a network's stem, gives them so at no cost."""
    if not (
        node.args and is_plain(node, *_REALS) and lies_in_order(node, range(value_of(node).ndim))
    ):
        return
    first = source = node.args[0]
    while name_of(source) in ("relu", "batch_norm") and len(source.users) == 1 and source.args:
        source = source.args[0]
    stem = name_of(source) == "conv2d" and len(source.users) == 1 and source.args
    if value_of(first).ndim != 4:
        return
    reader, graph = source if stem else node, node.graph
    if isinstance(first.target, Product) and first.target.geometry and len(first.users) == 1:
        first.target.order = 0, 2, 3, 1
    else:
        with graph.inserting_before(reader):
            last = {"memory_format": torch.channels_last}
            reader.update_arg(0, graph.call_method("clone", reader.args[:1], last))
    with graph.inserting_after(node):
        back = graph.call_method("clone", (node,), {"memory_format": torch.contiguous_format})
    node.replace_all_uses_with(back, lambda user: user is not back)


def _drop_unused_weights(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=_direct.dense_weight):
        for unused in *filter(is_view, node.users), node:
            if not unused.users:
                graph.erase_node(unused)


def fuse(graph: fx.Graph) -> None:
    _drop_unused_weights(graph)
    for node in graph.find_nodes(op="call_function", target=_direct.frozen):
        _fuse_product(node)
    for node in list(graph.nodes):
        _join_gate(node)
    _share_products(graph)
    for node in list(graph.nodes):
        if name_of(node) == "scaled_dot_product_attention":
            _replace_attention(node)
        elif name_of(node) == "max_pool2d":
            _pool_channels_last(node)
        else:
            _replace_norm(node)
