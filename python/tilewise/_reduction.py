"""One reduction's arguments, and their translation for the library."""

import math
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._dense import (
    CODES,
    Array,
    DType,
    any_dtype,
    as_flag,
    as_input,
    as_number,
    as_output,
    empty,
    hand_back,
    is_tensor,
)
from ._plan import count_of

Axis: TypeAlias = int | Sequence[int] | None

_OPS = {name: code for code, name in enumerate(_core.reduce_op_names(), start=1)}
_CODES: dict[DType, int] = CODES | {
    np.dtype(bool): _core.BOOL,
    **{
        np.dtype(f"{kind}{bits // 8}"): getattr(_core, f"{kind.upper()}{bits}")
        for kind in "iu"
        for bits in (8, 16, 32, 64)
    },
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


@dataclass(frozen=True, eq=False)
class Reduction:
    """The arguments of `reduce`, for a job of several.

    A placement is an array of tile numbers with as many dimensions as what it places. It cuts that
    into even blocks, one for each of its elements.
    """

    x: Any
    op: str = "sum"
    axis: Axis = None
    _: KW_ONLY
    keepdims: bool = False
    out: Any = None
    dtype: Any = None
    partials: Any = None
    scale: float | None = None
    update: bool = False
    placement: Any = None
    out_placement: Any = None


class Bound(NamedTuple):
    """A reduction as `_core` takes it."""

    op: int
    axes: int
    x: Array
    out: Array
    partials: int
    scale: float
    update: bool
    placement: Array | None
    out_placement: Array | None


def op_code(op: str) -> int:
    if not isinstance(op, str) or op not in _OPS:
        raise ValueError(f"there is no reduction {op!r}: use {', '.join(_OPS)}")
    return _OPS[op]


def type_code(dtype: Any, name: str) -> int:
    """Of a type spelt as in NumPy, in PyTorch or in reports."""
    code = _CODES.get(any_dtype(dtype))
    if code is None:
        raise TypeError(f"{name} must be f64, f32, f16, bf16, an integer type or bool, not {dtype}")
    return code


def _blank(shape: tuple[int, ...], dtype: Any) -> Array:
    """The layout of a new array, without its memory. Nothing may read it."""
    storage = _DTYPES[type_code(dtype, "dtype")]
    strides = [storage.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.empty(1, storage), shape, strides, writeable=False)


def reduced_input(x: Any) -> Array:
    """Only a byte-swapped array is copied."""
    if type(x) is np.ndarray and x.dtype in _CODES:
        return x
    array = as_input(x, "x")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _axis_bits(axis: Axis, rank: int) -> int:
    if axis is None:
        return (1 << rank) - 1
    bits = 0
    for given in axis if isinstance(axis, tuple | list) else (axis,):
        if isinstance(given, bool):
            raise TypeError(f"axis must be a whole number, not {given}")
        index = operator.index(given)
        if not -rank <= index < rank:
            raise np.exceptions.AxisError(f"axis {index} is out of range for {rank} dimensions")
        if bits >> index % rank & 1:
            raise ValueError(f"axis {index} is given twice")
        bits |= 1 << index % rank
    return bits


def _placement(tiles: Any, name: str) -> Array | None:
    if tiles is None:
        return None
    array = as_input(tiles, name)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold tile numbers, not {array.dtype}")
    return array.astype(np.int64)


def bind(r: Reduction, x: Array, planning: bool = False) -> Bound:
    op, axes = op_code(r.op), _axis_bits(r.axis, x.ndim)
    keepdims = as_flag(r.keepdims, "keepdims")
    shape = tuple(
        1 if axes >> i & 1 else n for i, n in enumerate(x.shape) if keepdims or not axes >> i & 1
    )
    code = (
        _core.reduce_dtype(op, _CODES[x.dtype]) if r.dtype is None else type_code(r.dtype, "dtype")
    )
    if r.dtype is None and r.scale is not None and _DTYPES[code].kind in "iu" and code != _core.U64:
        code = _CODES[np.promote_types(_DTYPES[code], np.int32)]  # a scaled min or max needs room
    if r.out is not None:
        out = as_output(r.out)
        if out.shape != shape:
            raise ValueError(f"out has shape {out.shape}, but the reduction gives {shape}")
        if type_code(out.dtype, "out") != code and r.dtype is not None:
            raise TypeError(f"out holds {r.out.dtype}, but dtype is {r.dtype}")
    elif planning:
        out = _blank(shape, _DTYPES[code])
    elif r.update:
        raise ValueError("update combines the result with what out holds, so it needs out")
    elif code == _core.BF16 and not is_tensor(r.x):
        raise TypeError("NumPy has no bf16: pass a PyTorch tensor, or ask for another dtype")
    else:
        out = empty(shape, _DTYPES[code], r.x)
    scale = math.nan if r.scale is None else as_number(r.scale, "scale")
    if math.isnan(scale) and r.scale is not None:
        raise ValueError("scale is NaN")
    partials = 0 if r.partials is None else type_code(r.partials, "partials")
    placements = _placement(r.placement, "placement"), _placement(r.out_placement, "out_placement")
    return Bound(op, axes, x, out, partials, scale, as_flag(r.update, "update"), *placements)


def bind_layouts(r: Reduction) -> tuple[Reduction, Bound]:
    """For a plan, where a tuple is a shape. The reduction comes back without its operands."""
    if isinstance(r.x, tuple):
        x = _blank(
            tuple(count_of(n, "a length") for n in r.x), "f32" if r.dtype is None else r.dtype
        )
        r = replace(r, dtype=None)
    else:
        x = reduced_input(r.x)
    bound = bind(r, x, planning=True)
    return replace(r, x=None, out=None, dtype=r.dtype if r.out is None else bound.out.dtype), bound


def result_of(r: Reduction, bound: Bound) -> Any:
    array = bound.out
    result = hand_back(array, r.out, r.x)
    return array[()] if result is array and r.out is None and not array.ndim else result
