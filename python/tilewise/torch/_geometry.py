"""What a layer does with its weight, as numbers that an operator can take.

A convolution has five for each axis: the kernel, stride, dilation, and the padding before and
after. A linear layer has none.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

Geometry = tuple[int, ...]

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
VECTOR = 16  # tokens
_PANEL = 64  # pixels. A plan for fewer would suit no larger image


def paddings_of(convolution: nn.Module) -> list[tuple[int, int]]:
    if not isinstance(convolution.padding, str):
        return [(padding, padding) for padding in convolution.padding]
    reaches = zip(convolution.kernel_size, convolution.dilation, strict=True)
    totals = [(k - 1) * step * (convolution.padding == "same") for k, step in reaches]
    return [(total // 2, total - total // 2) for total in totals]


def geometry_of(layer: nn.Module) -> Geometry:
    """Padding of another mode than zeros is left to the caller."""
    zeros = layer.padding_mode == "zeros"
    paddings = [pair if zeros else (0, 0) for pair in paddings_of(layer)]
    axes = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    return tuple(n for axis, pair in zip(axes, paddings, strict=True) for n in (*axis, *pair))


def output_shape(shape: Sequence[Any], rows: int, geometry: Sequence[int]) -> tuple[Any, ...]:
    if not geometry:
        return (*shape[:-1], rows)
    sides = []
    for axis, side in enumerate(shape[2:]):
        kernel, stride, dilation, before, after = geometry[5 * axis : 5 * axis + 5]
        if (slack := before + side + after - (kernel - 1) * dilation - 1) < 0:
            raise ValueError(f"the input has shape {tuple(shape)}, less than the kernel's reach")
        sides.append(slack // stride + 1)
    return (shape[0], rows, *sides)


def new_output(x: Tensor, rows: int, geometry: Sequence[int]) -> Tensor:
    """As in PyTorch, images with their channels last stay so."""
    if not geometry:
        return x.new_empty(*x.shape[:-1], rows)
    last = x.stride(1) == 1 and x.shape[1] > 1 and not x.is_contiguous()
    layout = _CHANNELS_LAST.get(x.ndim) if last else None
    shape = output_shape(x.shape, rows, geometry)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


def width_of(y: Tensor, geometry: Geometry) -> int:
    """What to plan for, from the first result. Images seldom change their size. Sequences do, and
    get a plan for any length, unless the first is so short that it fills only one vector. In
    bfloat16 no wider plan could follow that one with the same bits."""
    if not geometry:
        few = 0 < math.prod(y.shape[:-1]) <= VECTOR
        return VECTOR if few and y.dtype is not torch.bfloat16 else 0
    pixels = math.prod(y.shape[2:])
    return pixels if pixels > _PANEL else 0
