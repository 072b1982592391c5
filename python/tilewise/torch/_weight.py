"""A sparse layer's `.weight`: dense to code that reads it, and an error to code that writes.

It is made only when an operation needs its elements, as models often want just its type or shape.
Views of it, `.data` among them, are read-only too.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ._patterns import Pattern
from ._tensor import densify


def refuse_write(*_: Any) -> NoReturn:
    raise RuntimeError(
        "a sparse layer's weight is read-only: clone() it for a copy. To change the layer, write "
        "to its .values, or give load_state_dict a dense weight"
    )


def _on_a_copy(method: str) -> Any:
    return lambda self, *args, **named: getattr(self.detach().clone(), method)(*args, **named)


class _ReadOnly(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    _make: Callable[[], Tensor]

    @staticmethod
    def of(like: Tensor, make: Callable[[], Tensor]) -> Tensor:
        tensor = Tensor._make_wrapper_subclass(
            _ReadOnly, like.shape, like.stride(), dtype=like.dtype, device="cpu"
        )
        tensor._make = make
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        formals = operator._schema.arguments
        given = {formal.name: x for formal, x in zip(formals, args, strict=False)} | (kwargs or {})
        written = [given.get(x.name) for x in formals if x.alias_info and x.alias_info.is_write]
        if any(isinstance(x, cls) for x in tree_leaves(written)):
            refuse_write()
        dense, named = tree_map_only(cls, lambda x: x._make(), (args, kwargs or {}))
        result = operator(*dense, **named)
        if not (operator.is_view and isinstance(args[0], cls)):
            return result
        with torch.inference_mode(args[0].is_inference()):
            return tree_map_only(Tensor, lambda view: cls.of(view, lambda: view), result)

    # What does not pass through the dispatcher.

    data = property(Tensor.detach, refuse_write)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        return self if requires_grad == self.requires_grad else refuse_write()

    requires_grad = property(Tensor.requires_grad.__get__, requires_grad_)
    data_ptr = untyped_storage = refuse_write

    def numpy(self, *, force: bool = False) -> Any:
        array = self.clone().numpy(force=force)
        array.flags.writeable = False
        return array

    tolist, __repr__, __format__ = map(_on_a_copy, ("tolist", "__repr__", "__format__"))
    __dlpack__, __reduce_ex__ = map(_on_a_copy, ("__dlpack__", "__reduce_ex__"))

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()


class _Densify(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: Pattern, shape: tuple[int, ...]) -> Tensor:
        ctx.pattern, values = pattern, values.detach()
        like = torch.empty(shape, dtype=values.dtype, device="meta")
        return _ReadOnly.of(like, lambda: densify(pattern, values).view(shape))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.reshape(ctx.pattern.shape)[ctx.pattern.coordinates()], None, None


def weight_of(pattern: Pattern, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    if torch.compiler.is_compiling():
        return densify(pattern, values).view(shape)
    return _Densify.apply(values, pattern, shape)
