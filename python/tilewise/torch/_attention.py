"""Block-sparse attention with gradients. Both passes are fused, and the first saves no weights."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from .. import _attention as fused
from .._dense import as_flag, as_mask
from .._formats import block_shape
from ._operator import autocast, check_floats, check_scale, define, is_plain_inference


def _result_like(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Tensor:
    return q.new_empty(*q.shape[:-1], *v.shape[-1:])


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Tensor | None,
    causal: bool,
    scale: float | None,
    block_size: Sequence[int] | None,
) -> Tensor:
    out = _result_like(q, k, v)
    block = None if block_size is None else block_shape(block_size)
    fused.attention(q, k, v, layout, causal=causal, scale=scale, block_size=block, out=out)
    return out


def _attention_gradient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Tensor | None,
    causal: bool,
    scale: float | None,
    block_size: Sequence[int] | None,
    gradient: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    block = None if block_size is None else block_shape(block_size)
    return fused.attention_gradient(
        q, k, v, layout, gradient, causal=causal, scale=scale, block_size=block
    )


def _backward(wanted: set[str], gradient: Tensor, *arguments: Any) -> dict[str, Tensor]:
    return dict(zip("qkv", _gradient(*arguments, gradient), strict=True))


_forward = define(_attention, _result_like, _backward)
_gradient = define(_attention_gradient, lambda *xs: tuple(x.new_empty(x.shape) for x in xs[:3]))


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    block_size: fused.BlockSize = None,
) -> Tensor:
    """`tilewise.attention`, with gradients at q, k and v."""
    result, (q, k, v) = autocast(q, k, v)
    check_floats(q=q, k=k, v=v)
    if is_plain_inference(q, k, v):
        torch.get_num_threads()  # passes torch.set_num_threads on to OpenMP in a new thread
        return cast(
            Tensor,
            fused.attention(
                q, k, v, layout, causal=causal, scale=check_scale(scale), block_size=block_size
            ),
        )
    if layout is not None and not isinstance(layout, Tensor):
        layout = torch.tensor(np.array(as_mask(layout, "the layout")), device="cpu")
    elif layout is not None and not layout.is_cpu:
        raise TypeError(f"the layout is on the device {layout.device}, and q on the CPU")
    block = None if block_size is None else block_shape(block_size)
    out = _forward(q, k, v, layout, as_flag(causal, "causal"), check_scale(scale), block)
    return out if result is None else out.to(result)
