"""What the calls on stacks of dense matrices share: broadcasting, and where results go."""

import math
from typing import Any

import numpy as np

from .._dense import Array, DType, empty, is_tensor, result_in, view_tensor

Shape = tuple[int, ...]

_CACHE_LINE = 64
_MOST_LANE_ORDER = 64


def broadcast(first: Shape, second: Shape) -> Shape:
    """If they do not broadcast, the library says so."""
    if first == second or not second:
        return first
    try:
        return np.broadcast_shapes(first, second) if first else second
    except ValueError:
        return first


def _is_in_lanes(x: Array) -> bool:
    return x.ndim > 2 and x.strides[-3] == x.itemsize and min(x.shape[-3], max(x.shape[-2:])) > 1


def _empty_in_lanes(shape: Shape, dtype: DType, like: Any) -> Array:
    """The batch is contiguous. A pitch of an odd number of cache lines spreads the vectors over a
    cache's sets."""
    *batch, rows, columns = shape
    line = _CACHE_LINE // dtype.itemsize
    pitch = (-(-math.prod(batch) // line) | 1) * line
    steps = [*(math.prod(batch[i + 1 :]) for i in range(len(batch))), columns * pitch, pitch]
    memory: Any = empty((rows * columns * pitch,), dtype, like)
    if is_tensor(like):
        return view_tensor(memory.base.as_strided_(shape, steps))
    return np.ndarray(shape, dtype, memory, strides=[step * dtype.itemsize for step in steps])


def stack_in(out: Any, shape: Shape, like: Any, *operands: Array) -> Array:
    """Where a stack of results goes. A new one is in lanes if an operand is, so that a chain of
    calls transposes nothing."""
    dtype = operands[0].dtype
    if out is None and len(shape) > 2 and any(map(_is_in_lanes, operands)):
        small = max(shape[-2:]) <= _MOST_LANE_ORDER and 0 not in shape
        if small and min(x.ndim for x in operands) > 1:
            return _empty_in_lanes(shape, dtype, like)
    return result_in(out, shape, dtype, like)


def apart(x: Array, out: Array, replaces: bool = False) -> Array:
    """x, or a copy if it overlaps `out`. Where the library can work in place, `out` may be the very
    view that it replaces."""
    if not np.may_share_memory(x, out):
        return x
    same = replaces and (x is out or x.__array_interface__ == out.__array_interface__)
    return x if same else x.copy("K")
