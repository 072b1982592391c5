"""One reduction's arguments, and their translation for the library."""

import math
import operator
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._dense import (
    Array,
    DType,
    as_input,
    as_number,
    as_output,
    detached,
    hand_back,
    is_sparse,
    is_tensor,
)

Axis: TypeAlias = int | Sequence[int] | None
Typed: TypeAlias = tuple[Array, int]  # with the library's code, since NumPy has no bf16

_OPS = {name: code for code, name in enumerate(_core.reduce_op_names(), start=1)}
_TYPES = [
    (_core.F32, "f32", "float32"),
    (_core.F64, "f64", "float64"),
    (_core.F16, "f16", "float16"),
    (_core.I32, "i32", "int32"),
    (_core.I64, "i64", "int64"),
    (_core.BOOL, "bool", "bool"),
]
_BY_DTYPE: dict[DType, int] = {np.dtype(long): code for code, _, long in _TYPES}
_BY_NAME = {
    name: code for code, *names in [*_TYPES, (_core.BF16, "bf16", "bfloat16")] for name in names
}
_STORAGE = {code: dtype for dtype, code in _BY_DTYPE.items()} | {_core.BF16: np.dtype(np.int16)}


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
    x: Typed
    out: Typed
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
    code = _BY_NAME.get(str(dtype).removeprefix("torch.")) or _BY_DTYPE.get(np.dtype(dtype))
    if code is None:
        raise TypeError(f"{name} must be f64, f32, f16, bf16, int32, int64 or bool, not {dtype}")
    return code


def type_name(code: int) -> str:
    return "bfloat16" if code == _core.BF16 else _STORAGE[code].name


def blank(shape: tuple[int, ...], dtype: Any) -> Array:
    """The layout of a new array, without its memory. Nothing may read it."""
    storage = _STORAGE[type_code(dtype, "dtype")]
    strides = [storage.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.empty(1, storage), shape, strides, writeable=False)


def _bf16_bits(x: Any, name: str) -> Any:
    torch = sys.modules.get("torch")
    if torch and is_tensor(x) and x.dtype is torch.bfloat16 and not is_sparse(x):
        return detached(x, name).resolve_neg().view(torch.int16)
    return None


def typed_input(x: Any) -> Typed:
    """Byte-swapped arrays, and integers that are neither int32 nor int64, are converted."""
    if type(x) is np.ndarray and x.dtype in _BY_DTYPE:
        return x, _BY_DTYPE[x.dtype]
    if (bits := _bf16_bits(x, "x")) is not None:
        return bits.numpy(), _core.BF16
    array = as_input(x, "x")
    if array.dtype.kind == "u" and array.itemsize == 8:
        raise TypeError("x holds uint64, which int64 cannot hold: convert it")
    dtype = array.dtype.newbyteorder("=")
    dtype = dtype if dtype in _BY_DTYPE else np.promote_types(dtype, np.int32)
    return array.astype(dtype, copy=False), _BY_DTYPE[dtype]


def _typed_output(out: Any) -> Typed:
    if (bits := _bf16_bits(out, "out")) is not None:
        return bits.numpy(), _core.BF16
    array = as_output(out)
    return array, type_code(array.dtype, "out")


def _axis_bits(axis: Axis, rank: int) -> int:
    if axis is None:
        return (1 << rank) - 1
    bits = 0
    for given in axis if isinstance(axis, tuple | list) else (axis,):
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


def bind(r: Reduction, x: Typed, planning: bool = False) -> Bound:
    op, axes = op_code(r.op), _axis_bits(r.axis, x[0].ndim)
    shape = tuple(
        1 if axes >> i & 1 else n
        for i, n in enumerate(x[0].shape)
        if r.keepdims or not axes >> i & 1
    )
    code = _core.reduce_dtype(op, x[1]) if r.dtype is None else type_code(r.dtype, "dtype")
    if r.out is not None:
        out = _typed_output(r.out)
        if out[0].shape != shape:
            raise ValueError(f"out has shape {out[0].shape}, but the reduction gives {shape}")
        if r.dtype is not None and code != out[1]:
            raise TypeError(f"out holds {r.out.dtype}, but dtype is {r.dtype}")
    elif planning:
        out = blank(shape, type_name(code)), code
    elif r.update:
        raise ValueError("update combines the result with what out holds, so it needs out")
    elif code == _core.BF16 and not is_tensor(r.x):
        raise TypeError("NumPy has no bf16: pass a PyTorch tensor, or ask for another dtype")
    else:
        out = np.empty(shape, _STORAGE[code]), code
    scale = math.nan if r.scale is None else as_number(r.scale, "scale")
    if math.isnan(scale) and r.scale is not None:
        raise ValueError("scale is NaN")
    partials = 0 if r.partials is None else type_code(r.partials, "partials")
    placements = _placement(r.placement, "placement"), _placement(r.out_placement, "out_placement")
    return Bound(op, axes, x, out, partials, scale, bool(r.update), *placements)


def result_of(r: Reduction, bound: Bound) -> Any:
    array, code = bound.out
    if (
        r.out is None
        and r.dtype is None
        and r.scale is None
        and r.op in ("min", "max")
        and code in (_core.I32, _core.I64)
    ):
        own = as_input(r.x, "x").dtype.newbyteorder("=")  # if it was widened on the way in
        array = (
            array
            if own == array.dtype
            else array.clip(np.iinfo(own).min, np.iinfo(own).max, out=array).astype(own)
        )
    result = hand_back(array, r.out, r.x)
    if r.out is None and code == _core.BF16:
        return result.view(sys.modules["torch"].bfloat16)
    return array[()] if result is array and r.out is None and not array.ndim else result
