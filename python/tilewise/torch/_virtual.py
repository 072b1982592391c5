"""Tensors whose every read and write goes to their source.

A sparse layer's dense `weight` is one, and so are a frozen layer's `values`. Their views, `.data`
among them, are virtual too. So a write either reaches the source or raises, whoever makes it.
"""

from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class Source(Protocol):
    def read(self) -> Tensor:
        """A new, contiguous copy of all the elements."""

    def write(self, elements: Tensor) -> None: ...


_NO_MEMORY = (
    "this tensor of a sparse layer has no memory to share, and its shape, storage and "
    "requires_grad are read-only: clone() it for a copy"
)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(_NO_MEMORY)


def _check_assignment(target: Tensor, data: Tensor) -> None:
    if not isinstance(target, Virtual) and isinstance(data, Virtual) and data._memoryless:
        _refuse()


def _is_assignable(target: Tensor, data: Tensor) -> Any:
    _check_assignment(target, data)
    return _ASSIGNABLE.decompose(target, data)


# Builds without CUDA cannot guard a storage against reads. There, the test that assigning `.data`
# makes of its operands refuses a tensor without memory.
_ASSIGNABLE = torch.ops.aten._has_compatible_shallow_copy_type.default
_guard_storage = getattr(torch._C, "_set_storage_data_ptr_access_error_msg", None)
if not _guard_storage:
    _library = torch.library.Library("aten", "IMPL")
    _library.impl(_ASSIGNABLE, _is_assignable, "AutogradCPU")


def _on_a_copy(method: str) -> Any:
    return lambda self, *args, **named: getattr(self.detach().clone(), method)(*args, **named)


def _written(operator: Any, args: Any, kwargs: Any) -> list["Virtual"]:
    formals = operator._schema.arguments
    given = {formal.name: x for formal, x in zip(formals, args, strict=False)} | kwargs
    written = [given.get(x.name) for x in formals if x.alias_info and x.alias_info.is_write]
    return [x for x in tree_leaves(written) if isinstance(x, Virtual)]


class Virtual(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    _memoryless = False
    _source: Source
    _extent: tuple[int, torch.dtype]  # of the source, when this view was taken

    @classmethod
    def of(cls, source: Source, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
        """All of a source."""
        tensor = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")
        tensor._source, tensor._extent = source, (tensor.numel(), dtype)
        # `parameter.data = tensor` and to_dlpack would otherwise hand on a null pointer.
        tensor._memoryless = True
        if _guard_storage:
            _guard_storage(tensor.untyped_storage()._cdata, _NO_MEMORY)
        else:
            torch._C._set_throw_on_mutable_data_ptr(tensor)
        return tensor

    def _view_like(self, real: Tensor) -> Tensor:
        """It lies on a copy's memory, which `parameter.data = view` takes over unannounced."""
        with torch.inference_mode(self.is_inference()):
            view = Tensor._make_subclass(Virtual, real.new_empty(0).set_(real))
        view._source, view._extent = self._source, self._extent
        return view

    def _within(self, elements: Tensor) -> Tensor:
        if (elements.numel(), elements.dtype) != self._extent:
            raise RuntimeError("the sparse layer has changed its size or type under this view")
        flat = elements.view(-1).view(self.dtype)
        return flat.as_strided(self.shape, self.stride(), self.storage_offset())

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if operator is _ASSIGNABLE:  # only in inference mode
            _check_assignment(*args)
        written = _written(operator, args, kwargs or {})
        if written and torch.Tag.inplace_view in operator.tags:
            _refuse()
        copies: dict[Source, Tensor] = {}
        operands: dict[int, Tensor] = {}

        def real(x: Virtual) -> Tensor:
            if x._source not in copies:
                copies[x._source] = x._source.read()
            return operands.setdefault(id(x), x._within(copies[x._source]))

        real_args, real_kwargs = tree_map_only(Virtual, real, (args, kwargs or {}))
        result = operator(*real_args, **real_kwargs)
        if any(operands[id(x)].shape != x.shape for x in written):
            _refuse()
        for source in {x._source for x in written}:
            source.write(copies[source])

        def virtual(x: Tensor) -> Tensor:
            if operator.is_view and isinstance(base := args[0], Virtual):
                aliases = x.untyped_storage() is copies[base._source].untyped_storage()
                return base._view_like(x) if aliases else x
            return next((own for own in written if operands[id(own)] is x), x)

        return tree_map_only(Tensor, virtual, result)

    # What does not pass through the dispatcher.

    data = property(Tensor.detach, _refuse)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        return self if requires_grad == self.requires_grad else _refuse()

    requires_grad = property(Tensor.requires_grad.__get__, lambda x, to: x.requires_grad_(to))
    data_ptr = __dlpack__ = share_memory_ = apply_ = map_ = map2_ = _refuse

    def numpy(self, *, force: bool = False) -> Any:
        array = self.clone().numpy(force=force)
        array.flags.writeable = False
        return array

    tolist, __repr__, __format__ = map(_on_a_copy, ("tolist", "__repr__", "__format__"))
    __reduce_ex__ = _on_a_copy("__reduce_ex__")

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()
