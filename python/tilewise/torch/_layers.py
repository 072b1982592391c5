"""The kinds of sparse layer."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from .._sparse import SparseMatrix
from ._layer import SparseLayer
from ._operator import check_floats
from ._probe import operands_of
from ._stored import entries_of

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d


def _parts_of(layer: nn.Module, input_shape: tuple[int, ...]) -> tuple[SparseMatrix, Tensor | None]:
    weight, mask, bias = operands_of(layer, input_shape)
    check_floats(weight=weight)
    return entries_of(weight, mask), bias


class SparseLinear(SparseLayer):
    """x @ weight.T + bias, on any leading dimensions.

    `weight` is copied. It is an nn.Linear, which brings the weight and bias that it would apply, or
    whatever `SparseMatrix` takes.
    """

    __module__ = "tilewise.torch"

    def __init__(self, weight: Any, bias: Tensor | None = None, *, trainable: bool = False) -> None:
        if isinstance(weight, nn.Module):
            if not isinstance(weight, nn.Linear) or bias is not None:
                raise TypeError("give an nn.Linear alone, or a weight and its bias")
            weight, bias = _parts_of(weight, (1, weight.in_features))
        elif isinstance(weight, Tensor) and weight.requires_grad:
            weight = weight.detach()
        matrix = SparseMatrix(weight)
        super().__init__(matrix, bias, matrix.shape, trainable)
        self.out_features, self.in_features = self._shape

    @staticmethod
    def replaces(layer: nn.Module) -> bool:
        return type(layer) is nn.Linear

    @classmethod
    def like(cls, layer: nn.Module, matrix: SparseMatrix, trainable: bool) -> Self:
        return cls(matrix, trainable=trainable)

    def plain(self) -> nn.Module:
        return nn.Linear(self.in_features, self.out_features, bias=False, device="meta")

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor) and input.is_nested:
            return self._multiply_nested(input)
        return self._multiply(input, True)

    def _multiply_nested(self, input: Tensor) -> Tensor:
        jagged = input.layout == torch.jagged
        if input.dim() < 3 or (jagged and input._ragged_idx != 1):
            raise ValueError(
                "a nested input must be [batch, ragged length, ..., features], as for nn.Linear"
            )
        if jagged:
            rows = self._multiply(input.values(), right=True)
            return torch.nested.nested_tensor_from_jagged(rows, input.offsets(), input.lengths())
        items = input.unbind()
        rows = self._multiply(torch.cat([item.flatten(0, -2) for item in items]), right=True)
        parts = zip(items, rows.split([item.shape[:-1].numel() for item in items]), strict=True)
        return torch.nested.as_nested_tensor([y.unflatten(0, x.shape[:-1]) for x, y in parts])


def _is_pointwise(layer: nn.Module) -> bool:
    return (
        isinstance(layer, _CONVOLUTIONS)
        and set(layer.kernel_size) == {1}
        and layer.groups == 1
        and (isinstance(layer.padding, str) or not any(layer.padding))
    )


class SparseConv1x1(SparseLayer):
    """A copy of a Conv1d, Conv2d or Conv3d whose kernel is one point, without groups or padding."""

    __module__ = "tilewise.torch"

    def __init__(self, convolution: nn.Module, *, trainable: bool = False) -> None:
        if not _is_pointwise(convolution):
            raise ValueError(f"{convolution} is no 1x1 convolution without groups or padding")
        pixel = 1, convolution.in_channels, *convolution.kernel_size
        self._set_up(convolution, *_parts_of(convolution, pixel), trainable)

    def _set_up(
        self, convolution: nn.Module, matrix: SparseMatrix, bias: Tensor | None, trainable: bool
    ) -> None:
        super().__init__(matrix, bias, (*matrix.shape, *convolution.kernel_size), trainable)
        self.out_channels, self.in_channels = matrix.shape
        for name in "kernel_size", "stride", "padding", "dilation", "groups":
            setattr(self, name, getattr(convolution, name))

    @staticmethod
    def replaces(layer: nn.Module) -> bool:
        return type(layer) in _CONVOLUTIONS and _is_pointwise(layer)

    @classmethod
    def like(cls, layer: nn.Module, matrix: SparseMatrix, trainable: bool) -> Self:
        sparse: Self = cls.__new__(cls)
        sparse._set_up(layer, matrix, None, trainable)
        return sparse

    def plain(self) -> nn.Module:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        kind = _CONVOLUTIONS[len(self.stride) - 1]
        return kind(self.in_channels, self.out_channels, *geometry, bias=False, device="meta")

    def forward(self, input: Tensor) -> Tensor:
        check_floats(**{"the input": input})
        channel = -1 - len(self.stride)
        if input.ndim + channel not in (0, 1) or input.shape[channel] != self.in_channels:
            raise ValueError(
                f"the input has shape {tuple(input.shape)}, but must have {self.in_channels} "
                f"channels and then {len(self.stride)} dimensions, in a batch or alone"
            )
        x = input[..., *(slice(None, None, step) for step in self.stride)]
        if input.stride(channel) == 1:  # as in PyTorch, batches of images stay channels last
            y = self._multiply(x.movedim(channel, -1), right=True).movedim(-1, channel)
            return y if y.ndim + channel == 1 and y.ndim > 3 else y.contiguous()
        return self._multiply(x.flatten(channel + 1), right=False).unflatten(
            -1, x.shape[channel + 1 :]
        )


KINDS: tuple[type[SparseLayer], ...] = SparseLinear, SparseConv1x1


def kind_for(layer: nn.Module) -> type[SparseLayer] | None:
    return next((kind for kind in KINDS if kind.replaces(layer)), None)
