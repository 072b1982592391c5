"""Block-sparse attention with gradients.

The forward pass is fused, and keeps no weights. The backward pass makes them again, one head at a
time, by the sampled product and the softmax.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _attention as fused
from .._dense import as_mask
from .._formats import block_shape
from .._matmul import matmul
from .._sddmm import sddmm, softmax, softmax_gradient
from .._sparse import SparseMatrix
from ._operator import check_floats, check_scale, define

Pair = tuple[int, int]
_KEPT_PATTERNS = 32  # a layout for each head of a large model


def _result_like(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Tensor:
    return q.new_empty(*q.shape[:-1], *v.shape[-1:])


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Tensor,
    causal: bool,
    scale: float | None,
    block_size: Sequence[int] | None,
) -> Tensor:
    out = _result_like(q, k, v)
    block = None if block_size is None else block_shape(block_size)
    fused.attention(q, k, v, layout, causal=causal, scale=scale, block_size=block, out=out)
    return out


@functools.lru_cache(_KEPT_PATTERNS)
def _pattern(mask: bytes, blocks: Pair, block: Pair, shape: Pair, causal: bool) -> SparseMatrix:
    layout, triangle = np.frombuffer(mask, bool).reshape(blocks), "lower" if causal else None
    pattern: SparseMatrix = SparseMatrix.from_mask(
        layout, block, shape=shape, triangle=triangle, dtype="f16"
    )
    return pattern


def _attention_gradient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Tensor,
    causal: bool,
    scale: float | None,
    block_size: Sequence[int] | None,
    gradient: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    dtype, working = q.dtype, torch.promote_types(q.dtype, torch.float32)
    at_q, at_k, at_v = (x.new_zeros(x.shape, dtype=working) for x in (q, k, v))
    heads, shape, blocks = q.shape[:-2], (q.shape[-2], k.shape[-2]), tuple(layout.shape[-2:])
    masks = np.broadcast_to(as_mask(layout, "the layout"), (*heads, *blocks))
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    for head in np.ndindex(*heads) if masks.size and all(shape) else ():
        block = tuple(block_size or (shape[0] // blocks[0], shape[1] // blocks[1]))
        pattern = _pattern(masks[head].tobytes(), blocks, block, shape, causal)
        queries, keys, values, g = (x[head].to(working).contiguous() for x in (q, k, v, gradient))
        weights = softmax(sddmm(pattern, queries, keys.T), scale=scale)
        at_scores = softmax_gradient(weights, sddmm(pattern, g, values.T), scale=scale)
        matmul(at_scores, keys, out=at_q[head])
        matmul(at_scores.T, queries, out=at_k[head])
        matmul(weights.T, g, out=at_v[head])
    return at_q.to(dtype), at_k.to(dtype), at_v.to(dtype)


def _backward(wanted: set[str], gradient: Tensor, *arguments: Any) -> dict[str, Tensor]:
    return dict(zip("qkv", _gradient(*arguments, gradient), strict=True))


_forward = define(_attention, _result_like, _backward)
_gradient = define(_attention_gradient, lambda *xs: tuple(x.new_empty(x.shape) for x in xs[:3]))


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    block_size: fused.BlockSize = None,
) -> Tensor:
    """`tilewise.attention`, with gradients at q, k and v."""
    check_floats(q=q, k=k, v=v)
    if not isinstance(layout, Tensor):
        layout = torch.tensor(np.array(as_mask(layout, "the layout")))
    elif not layout.is_cpu:
        raise TypeError(f"the layout is on the device {layout.device}, and q on the CPU")
    block = None if block_size is None else block_shape(block_size)
    return _forward(q, k, v, layout, bool(causal), check_scale(scale), block)
