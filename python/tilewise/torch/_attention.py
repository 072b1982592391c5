"""Block-sparse attention with gradients.

The forward pass is fused, and keeps no weights. The backward pass makes them again, one head at a
time, by the sampled product and the softmax.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _attention as fused
from .._dense import Array, as_flag, as_mask
from .._formats import block_shape
from .._matmul import matmul
from .._sddmm import sddmm, softmax, softmax_gradient
from .._sparse import SparseMatrix
from ._operator import autocast, check_floats, check_scale, define

Pair = tuple[int, int]
_KEPT_ENTRIES = 1 << 20  # an entry, with its share of the schedules, takes some 40 bytes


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


_kept: dict[tuple[Any, ...], SparseMatrix] = {}


def _patterns_of(
    masks: Array, block: Pair, shape: Pair, causal: bool
) -> Iterator[tuple[tuple[int, ...], SparseMatrix]]:
    """Each head with its pattern, those that share one together. The latest call's patterns are
    kept, as far as they are small, since the next layer or step often has the same."""
    global _kept
    heads = defaultdict(list)
    for head in np.ndindex(*masks.shape[:-2]):
        heads[masks[head].tobytes(), block, shape, causal].append(head)
    kept = _kept = {key: pattern for key, pattern in _kept.copy().items() if key in heads}
    for key, alike in heads.items():
        triangle = "lower" if causal else None
        pattern = kept.get(key) or SparseMatrix.from_mask(
            masks[alike[0]], block, shape=shape, triangle=triangle, dtype="f16"
        )
        held = sum(one.nnz + sum(shape) + len(key[0]) for one in (*kept.copy().values(), pattern))
        if held <= _KEPT_ENTRIES:
            kept[key] = pattern
        yield from ((head, pattern) for head in alike)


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
    rows, columns = block_size or (n // max(b, 1) for n, b in zip(shape, blocks, strict=True))
    empty = not (masks.size and all(shape))
    for head, pattern in () if empty else _patterns_of(masks, (rows, columns), shape, causal):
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
    result, (q, k, v) = autocast(q, k, v)
    check_floats(q=q, k=k, v=v)
    if not isinstance(layout, Tensor):
        layout = torch.tensor(np.array(as_mask(layout, "the layout")), device="cpu")
    elif not layout.is_cpu:
        raise TypeError(f"the layout is on the device {layout.device}, and q on the CPU")
    block = None if block_size is None else block_shape(block_size)
    out = _forward(q, k, v, layout, as_flag(causal, "causal"), check_scale(scale), block)
    return out if result is None else out.to(result)
