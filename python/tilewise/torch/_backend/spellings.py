"""The first pass: what models spell out in several calls becomes the one call that means it."""

import itertools
import math
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from .nodes import are_plain, arguments, bypass, is_plain, name_of, put_call, value_of

# A pattern is a call's name and its arguments. A string in it stands for any argument, the same
# wherever it occurs.
_CUBIC = "add", "x", ("mul", 0.044715, ("pow", "x", 3))
_TANH = "tanh", ("mul", math.sqrt(2 / math.pi), _CUBIC)
_GELU_TANH = "mul", ("mul", 0.5, "x"), ("add", 1, _TANH)
_MEAN_SQUARE = "mean", ("pow", "x", 2), -1, True
_RMS_NORM = "mul", "weight", ("mul", "x", ("rsqrt", ("add", _MEAN_SQUARE, "eps")))


def _match(given: Any, pattern: Any, found: dict[Any, Any]) -> dict[Any, Any] | None:
    """Adds to `found` the strings' arguments, and the calls as keys, outermost first."""
    if isinstance(pattern, str):
        return found | {pattern: given} if found.get(pattern, given) is given else None
    if not isinstance(pattern, tuple):
        return found if isinstance(given, int | float) and given == pattern else None
    name, *wanted = pattern
    if name_of(given) != name or not given.kwargs.keys() <= {"keepdim"}:
        return None
    args = *given.args, *given.kwargs.values()
    if len(args) != len(wanted) or (found and len(given.users) > 1):
        return None
    for order in (args, args[::-1]) if name in ("add", "mul") else (args,):
        more: dict[Any, Any] | None = found | {given: None}
        for argument, part in zip(order, wanted, strict=True):
            more = more and _match(argument, part, more)
        if more:
            return more
    return None


def _calls(found: dict[Any, Any]) -> list[fx.Node]:
    """Outermost first. Empty unless they are neighbours, so that nothing writes between them."""
    calls = sorted((key for key in found if isinstance(key, fx.Node)), reverse=True)
    pairs = itertools.pairwise(calls)
    return calls if all(later.prev is earlier for later, earlier in pairs) else []


def _condense(node: fx.Node) -> None:
    if (found := _match(node, _GELU_TANH, {})) and (calls := _calls(found)):
        if not is_plain(found["x"], value_of(node).dtype):
            return
        put_call(node, functional.gelu, found["x"], approximate="tanh")
    elif (found := _match(node, _RMS_NORM, {})) and (calls := _calls(found)):
        x, weight, eps = found["x"], found["weight"], found["eps"]
        if not (are_plain(value_of(node).dtype, x, weight) and isinstance(eps, float)):
            return
        shape = tuple(value_of(weight).shape)
        if [type(n) for n in shape] != [int] or value_of(x).shape[-1:] != shape:
            return
        put_call(node, functional.rms_norm, x, shape, weight, eps)
    else:
        return
    for call in calls[1:]:
        node.graph.erase_node(call)


def _does_nothing(node: fx.Node) -> bool:
    name = name_of(node)
    if name == "dropout":
        given = arguments(node, input=None, p=0.5, training=True, inplace=False)
        return bool(given and node.args and given[2] is False)
    return name in ("to", "float", "type") and value_of(node) is value_of(node.args[0])


def simplify(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if _does_nothing(node):
            bypass(node)
        elif name_of(node) == "mul" and is_plain(node, torch.float32, torch.float64):
            _condense(node)
