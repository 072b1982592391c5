"""The last pass: a result that only other steps read, as it is or through views, gets a reused
buffer in the kernels' layout. Any other is a new tensor, with the strides that PyTorch would give.
"""

import itertools

import torch
from torch import fx

from .nodes import bypass, is_size, is_view, name_of, value_of
from .steps import Normalize, Pool, SharedProduct, Slot, Step, View


def _private_views(node: fx.Node) -> list[fx.Node] | None:
    """The node and its views. None if anything but a step might see their memory."""
    found = [node]
    for user in node.users:
        if isinstance(user.target, Step) or is_size(user):
            continue
        views = _private_views(user) if is_view(user) and user.args[0] is node else None
        if views is None:
            return None
        found += views
    return found


def _copy_out(part: fx.Node) -> None:
    with part.graph.inserting_after(part):
        copy = part.graph.call_method("clone", (part,), {"memory_format": torch.contiguous_format})
    part.replace_all_uses_with(copy, lambda user: user is not copy)


def _views_of_shared(node: fx.Node) -> tuple[list[fx.Node], bool]:
    """Its parts always share a buffer, so those that are seen elsewhere are copied out."""
    found, private = [node], True
    for part in node.users:
        if (views := _private_views(part)) is None:
            _copy_out(part)
            private = False
        found += views or [part]
    return found, private


def _remember(view: fx.Node, pool: Pool) -> None:
    """Keeps the view between passes, if no other tensor decides it."""
    if name_of(view) == "view":  # which the kernels' layout may not allow
        view.target = "reshape"
    tensors = [x for x in view.all_input_nodes if isinstance(value_of(x), torch.Tensor)]
    if tensors == [view.args[0]] and view.args[0] not in view.args[1:]:
        call = getattr(torch.Tensor, view.target) if view.op == "call_method" else view.target
        view.op, view.target = "call_function", View(pool, call)


def assign(graph: fx.Graph) -> None:
    pool = Pool()
    busy_until: dict[Slot, fx.Node] = {}
    views: list[fx.Node] = []
    by_features: set[fx.Node] = set()
    for node in [node for node in graph.nodes if isinstance(node.target, Step)]:
        step = node.target
        if isinstance(step, SharedProduct):
            own, private = _views_of_shared(node)
        elif not (own := _private_views(node) or []):
            continue
        else:
            private = not isinstance(step, Normalize) or node.args[0] in by_features
        slots = ((value_of(node).dtype, i) for i in itertools.count())
        slot = next(slot for slot in slots if slot not in busy_until or busy_until[slot] < node)
        busy_until[slot] = max([node, *(user for view in own for user in view.users)])
        step.use(pool, slot, private)
        by_features.update(own if private else ())
        views += own
    for view in views:
        if name_of(view) == "contiguous":
            bypass(view)
        elif is_view(view):
            _remember(view, pool)
