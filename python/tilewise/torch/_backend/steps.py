"""The calls that the back end puts in a graph. They take parameters afresh at each pass."""

import math
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _core
from ..._epilogue import NO_NORM, Epilogue
from .._geometry import Geometry, output_shape
from .._weight import Weight

Shape = tuple[int, ...]
Slot = tuple[torch.dtype, int]

_MOST_POOLED_BYTES = (
    32 << 20
)  # in one buffer. Beyond it, an allocation costs little beside the work
_LINE = 16  # elements
_NO_ACTIVATION = -math.inf, math.inf, 0
_NO_NORM = NO_NORM, 0.0, None, None


class Pool(threading.local):
    """A graph's buffers on one thread, and the latest view of them that each call gave."""

    def __init__(self) -> None:
        self.buffers: dict[Slot, Tensor] = {}
        self.views: dict[Step | View, tuple[Any, ...]] = {}

    def buffer(self, slot: Slot, count: int) -> Tensor:
        held = self.buffers.get(slot)
        if held is None or len(held) < count:
            held = torch.empty(count, dtype=slot[0], device="cpu")
            if held.nbytes <= _MOST_POOLED_BYTES:
                self.buffers[slot] = held
                self.views.clear()
        return held

    def holds(self, x: Tensor) -> bool:
        memory = x.untyped_storage().data_ptr()
        return any(memory == buffer.data_ptr() for buffer in self.buffers.values())


class View:
    """One of PyTorch's views of a buffer, made again only when that or a size changes. A product
    leaves the caches cold, and a view then takes some ten microseconds."""

    def __init__(self, pool: Pool, call: Callable[..., Any]) -> None:
        self.__name__ = call.__name__
        self._pool, self._call = pool, call

    def __call__(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        latest = self._pool.views.get(self)
        if latest and latest[0] is x and latest[1] == args and latest[2] == kwargs:
            return latest[3]
        y = self._call(x, *args, **kwargs)
        if all(map(self._pool.holds, y if isinstance(y, tuple) else (y,))):  # it may be a copy
            self._pool.views[self] = x, args, kwargs, y
        return y


def _strides(shape: Shape, order: Shape) -> list[int]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * max(shape[axis], 1)
    return strides


def _by_features(shape: Shape, tokens: Shape, features: Shape) -> list[int]:
    """Strides with a row for each feature, as the kernels read B and write C, so that nothing is
    transposed. Rows are an odd number of cache lines apart, and so use all of a cache's sets."""
    strides = _strides(shape, (*features, *tokens))
    count = math.prod(max(shape[axis], 1) for axis in tokens)
    pitch = count if count == 1 else (-(-count // _LINE) | 1) * _LINE
    for axis in features:
        strides[axis] = strides[axis] // count * pitch
    return strides


class Step:
    """`order` is that of the result's axes in memory, had PyTorch made it."""

    def __init__(self, order: Any) -> None:
        self.__name__ = type(self).__name__.lower()
        self.order: Shape = order
        self._pool: Pool | None = None
        self._local = threading.local()

    def use(self, pool: Pool, slot: Slot, own_layout: bool) -> None:
        self._pool, self._slot, self._own_layout = pool, slot, own_layout

    def _kernel_strides(self, shape: Shape) -> list[int]:
        return _by_features(shape, self.order[:-1], self.order[-1:])

    def _views(self, y: Tensor) -> Any:
        return y

    def _result_shape(self, given: Shape) -> Shape:
        return given

    def _output(self, given: Shape, like: Tensor) -> Any:
        if (pool := self._pool) and (latest := pool.views.get(self)) and latest[0] == given:
            return latest[1]
        shape = self._result_shape(given)
        if pool is None:
            return like.new_empty_strided(shape, _strides(shape, self.order))
        strides = self._kernel_strides(shape) if self._own_layout else _strides(shape, self.order)
        count = max(n * stride for n, stride in zip(shape, strides, strict=True))
        with torch.inference_mode(False):
            buffer = pool.buffer(self._slot, count)
            views = self._views(buffer.as_strided(shape, strides))
        if buffer is pool.buffers.get(self._slot):
            pool.views[self] = given, views
        return views


class Product(Step):
    def __init__(self, order: Any, rows: int, geometry: Geometry) -> None:
        super().__init__(order)
        self.rows, self.geometry = rows, geometry

    def _fold(self, x: Tensor, *operands: Any) -> tuple[Tensor, ...]:
        """A batch norm, as a scale and a bias in this thread's own memory."""
        if not (held := vars(self._local)):
            with torch.inference_mode(False):
                held["both"] = x.new_empty(2, self.rows)
                held["rows"] = held["both"].unbind()
        _core.fold_batch_norm(held["both"], *operands)
        rows: tuple[Tensor, ...] = held["rows"]
        return rows

    def _result_shape(self, given: Shape) -> Shape:
        return output_shape(given, self.rows, self.geometry)

    def _kernel_strides(self, shape: Shape) -> list[int]:
        if self.geometry:
            return _strides(shape, tuple(range(len(shape))))
        return super()._kernel_strides(shape)

    def __call__(
        self,
        x: Tensor,
        key: Tensor,
        bias: Tensor | None,
        batch_norm: tuple[Any, ...] | None = None,
        residual: Tensor | None = None,
        activation: tuple[float, float, int] = _NO_ACTIVATION,
        gate: Tensor | None = None,
        norm: tuple[Any, ...] = _NO_NORM,
    ) -> Any:
        geometry, scale = self.geometry, None
        y = self._output(x.shape, x)
        if batch_norm:
            scale, bias = self._fold(x, bias, *batch_norm)
        if geometry:
            x = x.contiguous()
            residual = None if residual is None else residual.contiguous()
            gate = None if gate is None else gate.contiguous()
        epilogue = 1.0, 0.0, bias, *activation, scale, residual, gate, *norm
        _core.run_layer(Weight.named_by(key).plan_for(geometry, y), x, y, epilogue)
        return y


class SharedProduct(Step):
    """Linear layers on one input. It gives their results, which lie in one buffer."""

    def __init__(self, order: Any, rows: list[int]) -> None:
        super().__init__(order)
        self._rows, self._all_rows = rows, sum(rows)

    def _views(self, y: Tensor) -> Any:
        return y, y.split(self._rows, -1)

    def _join(self, biases: tuple[Tensor, ...]) -> Tensor:
        """In this thread's own memory."""
        if not (held := vars(self._local)):
            held["bias"] = biases[0].new_empty(self._all_rows)
        bias: Tensor = held["bias"]
        _core.concatenate(bias, biases)
        return bias

    def __call__(self, x: Tensor, keys: tuple[Tensor, ...], biases: tuple[Any, ...]) -> Any:
        y, parts = self._output((*x.shape[:-1], self._all_rows), x)
        weights = [Weight.named_by(key) for key in keys]
        if (stack := Weight.stacked(weights)) is None:
            for weight, own, part in zip(weights, biases, parts, strict=True):
                _core.run_layer(weight.plan_for((), part), x, part, Epilogue(bias=own))
            return parts
        bias = None if biases[0] is None else self._join(biases)
        plan = stack.plan_for((), y)
        _core.run_layer(plan, x, y, (1.0, 0.0, bias, *_NO_ACTIVATION, None, None, None, *_NO_NORM))
        return parts


class GatedProduct(Step):
    """Two linear layers on one input: the first's activation, times the second."""

    def __call__(
        self,
        x: Tensor,
        keys: tuple[Tensor, Tensor],
        biases: tuple[Any, Any],
        activation: tuple[float, float, int] = _NO_ACTIVATION,
        norm: tuple[Any, ...] = _NO_NORM,
    ) -> Any:
        first, second = weights = [Weight.named_by(key) for key in keys]
        y, gate = self._output((*x.shape[:-1], first.rows), x), None
        if (weight := Weight.stacked(weights, gated=True)) is None:
            weight, bias, gate = first, biases[0], x.new_empty(y.shape)
            _core.run_layer(second.plan_for((), gate), x, gate, Epilogue(bias=biases[1]))
        else:
            bias = None if biases[0] is None else torch.stack(biases, 1).view(-1)
        epilogue = 1.0, 0.0, bias, *activation, None, None, gate, *norm
        _core.run_layer(weight.plan_for((), y), x, y, epilogue)
        return y


class Normalize(Step):
    def __call__(self, x: Tensor, *norm: Any) -> Any:
        _core.normalize(x, y := self._output(x.shape, x), *norm)
        return y


class Attention(Step):
    """scaled_dot_product_attention on [batch, heads, length, depth]."""

    def _kernel_strides(self, shape: Shape) -> list[int]:
        return _by_features(shape, (0, 2), (1, 3))

    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: Any
    ) -> Any:
        (batch, heads, queries, _), (_, shared, keys, depth) = q.shape, v.shape
        y = self._output((batch, heads, queries, depth), q)
        operands, given = (q, k, v, y), None
        if mask is not None and keys:
            given = mask if mask.ndim == 4 else mask[(None,) * (4 - mask.ndim)]
            if given.dtype is torch.bool and given.shape[1] > 1 and given.stride(1):
                given = q.new_zeros(()).where(given, -math.inf)  # a layout for each head is slower
        if shared != heads and queries == 1 and not causal:  # a group's heads pass for queries
            rows = batch, shared, heads // shared
            operands = q.view(*rows, q.shape[3]), k, v, y.view(*rows, depth)
            if given is not None and given.shape[1] > 1:
                given = given.squeeze(2).unflatten(1, rows[1:])
        elif shared != heads:  # groups of query heads share their keys and values
            split = shared, heads // shared
            k, v = (x.unsqueeze(2).expand(batch, *split, keys, -1) for x in (k, v))
            operands = q.unflatten(1, split), k, v, y.unflatten(1, split)
            if given is not None:
                given = given.unflatten(1, split if given.shape[1] > 1 else (1, 1))
        _core.attend(*operands, given, causal, scale)
        return y
