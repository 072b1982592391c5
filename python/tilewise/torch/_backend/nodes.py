"""What the back end's passes ask of the nodes of an FX graph."""

import operator
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

# They give a view, or a copy of one, of their first argument.
_VIEWS = {"view", "reshape", "flatten", "unflatten", "transpose", "permute", "contiguous"}
_VIEWS |= {"squeeze", "unsqueeze", "expand", "split", "chunk", "unbind", "getitem"}
_OPERATORS = {"iadd": "add_", "imul": "mul_", "truediv": "div"}
_NAMESPACES = torch, torch.nn.functional, operator


def name_of(node: Any) -> str:
    """Of a tensor's method, or of one of PyTorch's or Python's own functions. Otherwise ""."""
    if not isinstance(node, fx.Node) or node.op not in ("call_method", "call_function"):
        return ""
    if node.op == "call_method":
        return str(node.target)
    name = getattr(node.target, "__name__", "")
    known = any(vars(space).get(name) is node.target for space in _NAMESPACES)
    return _OPERATORS.get(name, name) if known or "dual" in name else ""


def value_of(node: Any) -> Any:
    """A node's result when it was traced, in which tensors have no elements."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


def arguments(node: fx.Node, **defaults: Any) -> list[Any] | None:
    """In the order of `defaults`, which names them all. None if the call has others."""
    given = dict(zip(defaults, node.args, strict=False)) | node.kwargs
    fits = len(node.args) <= len(defaults) and given.keys() <= defaults.keys()
    return list((defaults | given).values()) if fits else None


def is_plain(node: Any, *dtypes: torch.dtype) -> bool:
    """Whether the library can read the node's result in place."""
    x = value_of(node)
    return (
        type(x) is FakeTensor
        and x.dtype in dtypes
        and (x.device.type, x.layout) == ("cpu", torch.strided)
        and not (x.is_nested or x.is_neg())
        and None not in map(_hint, (*x.shape, *x.stride()))
    )


def are_plain(dtype: torch.dtype, *nodes: Any) -> bool:
    return all(node is None or is_plain(node, dtype) for node in nodes)


def same_shape(a: Any, b: Any) -> bool:
    """For all the inputs that the graph will be given."""
    return len(a) == len(b) and all(
        statically_known_true(m == n) for m, n in zip(a, b, strict=True)
    )


def _hint(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) else size


def lies_in_order(node: fx.Node, order: Any) -> bool:
    """Whether the result has no gaps, and its axes in this order. It adds no guard to the graph."""
    x, stride = value_of(node), 1
    for axis in reversed(order):
        if _hint(x.shape[axis]) != 1 and _hint(x.stride()[axis]) != stride:
            return False
        stride *= _hint(x.shape[axis])
    return True


def is_view(node: fx.Node) -> bool:
    changes_type = any(isinstance(x, torch.dtype) for x in (*node.args, *node.kwargs.values()))
    return name_of(node) in _VIEWS and bool(node.args) and not changes_type


def is_size(node: fx.Node) -> bool:
    """Whether it only asks for a tensor's shape."""
    return name_of(node) in ("size", "dim") or (node.target is getattr and node.args[1] == "shape")


def put_call(old: fx.Node, function: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """In a node's place."""
    with old.graph.inserting_before(old):
        new = old.graph.call_function(function, args, kwargs)
    new.meta = old.meta
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
    return new


def bypass(node: fx.Node) -> None:
    """For one that gives its first argument."""
    node.replace_all_uses_with(node.args[0])
    node.graph.erase_node(node)
