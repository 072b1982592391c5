"""Block-sparse attention."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._dense import (
    Array,
    DType,
    as_flag,
    as_input,
    as_mask,
    as_number,
    as_output,
    empty,
    float_dtype,
    floats_alike,
    hand_back,
    result_in,
)
from ._formats import block_shape
from ._plan import Plan, TargetLike, open_target, run_checked

BlockSize = int | tuple[int, int] | None


def _scores(
    layout: Any, block_size: BlockSize, causal: bool, scale: float | None, bias: Any = None
) -> tuple[Array | None, tuple[int, int, bool, float], Array | None]:
    """What decides the scores, as `_core` takes it."""
    number = math.nan if scale is None else as_number(scale, "scale")
    if scale is not None and not math.isfinite(number):
        raise ValueError(f"scale is {number}")
    rows, columns = (0, 0) if block_size is None else block_shape(block_size)
    if bias is not None:
        bias = as_input(bias, "bias")
        if bias.dtype.kind in "biu":
            raise TypeError(f"bias must hold floats, not {bias.dtype}: a mask is a layout")
        [bias] = floats_alike(bias=bias)
    mask = None if layout is None else as_mask(layout, "the layout")
    return mask, (rows, columns, as_flag(causal, "causal"), number), bias


def _shape_of_result(q: Array, v: Array) -> tuple[int, ...]:
    return (*q.shape[:-1], *v.shape[-1:])


def _attend(
    by: Any, q: Any, k: Any, v: Any, out: Any, dtype: DType | None, counts: Array | None = None
) -> Any:
    arrays = floats_alike(q=q, k=k, v=v)
    dtype = arrays[0].dtype if dtype is None else dtype
    result = result_in(out, _shape_of_result(arrays[0], arrays[2]), dtype, q)
    if out is not None:
        arrays = [x.copy() if np.may_share_memory(x, result) else x for x in arrays]
    _core.attention(by, arrays[0], arrays[1], arrays[2], result, counts)
    return hand_back(result, out, q)


def attention(
    q: Any,
    k: Any,
    v: Any,
    layout: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    block_size: BlockSize = None,
    bias: Any = None,
    out: Any = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """softmax(scale * q @ k.mT) @ v on [batch, heads, length, depth], over the layout's blocks.

    `layout` holds a bool for each block of queries and keys, for all heads or with leading axes for
    each. `block_size` gives the queries and keys in a block. It may be left out where the lengths
    are a power of two times the layout's.

    A masked key takes no part at all, and a query that sees none gives zeros. `scale` defaults to
    1 / sqrt(depth). `bias` is added to the scaled scores, and broadcasts against them.
    """
    if (
        bias is not None
        and out is not None
        and np.may_share_memory(as_input(bias, "bias"), as_output(out))
    ):
        bias = as_input(bias, "bias").copy()
    by = _scores(layout, block_size, causal, scale, bias)
    return _attend(
        by, q, k, v, out, None if out_dtype is None else float_dtype(out_dtype, "out_dtype")
    )


def attention_gradient(
    q: Any,
    k: Any,
    v: Any,
    layout: Any,
    gradient: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    block_size: BlockSize = None,
    bias: Any = None,
) -> tuple[Any, Any, Any]:
    """The gradients at q, k and v, from that at the result of `attention` with these arguments."""
    arrays = floats_alike(q=q, k=k, v=v)
    at = [empty(x.shape, x.dtype, q) for x in arrays]
    by = _scores(layout, block_size, causal, scale, bias)
    [given] = floats_alike(gradient=gradient)
    _core.attention_gradient(by, arrays[0], arrays[1], arrays[2], given, *at)
    at_q, at_k, at_v = (hand_back(x, None, q) for x in at)
    return at_q, at_k, at_v


class AttentionPlan(Plan):
    """Attention with one layout, for operands of fixed shapes and types."""

    def __init__(self, handle: "_core.Plan", dtype: DType) -> None:
        super().__init__(handle)
        self._dtype = dtype

    def __call__(self, q: Any, k: Any, v: Any, *, out: Any = None) -> Any:
        """`attention(q, k, v, out=out)`, with the planned layout and options."""
        return _attend(self._handle, q, k, v, out, self._dtype)

    def check(
        self, q: Any, k: Any, v: Any, *, out: Any = None, tile_bytes: int | None = None
    ) -> tuple[Any, dict[str, int]]:
        """Runs tile by tile, with each tile's memory capped at `tile_bytes` or else the target's.

        Returns the result, and the bytes that were moved and held, to compare with `report()`.
        """
        return run_checked(
            lambda counts: _attend(self._handle, q, k, v, out, self._dtype, counts), tile_bytes
        )


def plan_attention(
    q: Any,
    k: Any,
    v: Any,
    layout: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    block_size: BlockSize = None,
    out_dtype: DTypeLike | None = None,
    target: TargetLike = "host",
) -> AttentionPlan:
    """Plans `attention` for operands of these shapes and type. The layout is read only now."""
    q, k, v = floats_alike(q=q, k=k, v=v)
    dtype = q.dtype if out_dtype is None else float_dtype(out_dtype, "out_dtype")
    by = _scores(layout, block_size, causal, scale)
    result = np.broadcast_to(np.empty((), dtype), _shape_of_result(q, v))
    return AttentionPlan(_core.plan_attention(by, q, k, v, result, open_target(target)), dtype)
