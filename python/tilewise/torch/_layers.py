"""The kinds of sparse layer."""

import importlib
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._sparse import SparseMatrix
from . import _direct
from ._geometry import geometry_of, paddings_of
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

    @classmethod
    def replaces(cls, layer: nn.Module) -> bool:
        return type(layer) is nn.Linear

    @classmethod
    def like(cls, layer: nn.Module, matrix: SparseMatrix, trainable: bool) -> Self:
        return cls(matrix, trainable=trainable)

    def plain(self) -> nn.Module:
        return nn.Linear(self.in_features, self.out_features, bias=False, device="meta")

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor) and input.is_nested:
            return self._multiply_nested(input)
        return self._linear(input)

    def _linear(self, x: Tensor) -> Tensor:
        values, bias = self._operands()
        y = self._infer(x, values, bias)
        return self._multiply(x, values, bias, True) if y is None else y

    def _multiply_nested(self, input: Tensor) -> Tensor:
        jagged = input.layout == torch.jagged
        if input.dim() < 3 or (jagged and input._ragged_idx != 1):
            raise ValueError(
                "a nested input must be [batch, ragged length, ..., features], as for nn.Linear"
            )
        if jagged:
            rows = self._linear(input.values())
            return torch.nested.nested_tensor_from_jagged(rows, input.offsets(), input.lengths())
        items = input.unbind()
        rows = self._linear(torch.cat([item.flatten(0, -2) for item in items]))
        parts = zip(items, rows.split([item.shape[:-1].numel() for item in items]), strict=True)
        return torch.nested.as_nested_tensor([y.unflatten(0, x.shape[:-1]) for x, y in parts])


class SparseTransposedLinear(SparseLinear):
    """What `sparsify` makes of Transformers' Conv1D, GPT-2's linear layer, whose `weight` is
    [inputs, outputs]. The pattern and values are its transpose's."""

    __module__ = "tilewise.torch"
    nf = property(lambda self: self.out_features)
    nx = property(lambda self: self.in_features)

    @classmethod
    def replaces(cls, layer: nn.Module) -> bool:
        kind = type(layer)
        return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")

    @staticmethod
    def upright(weight: Tensor) -> Tensor:
        return weight.transpose(0, -1)

    def plain(self) -> nn.Module:
        with torch.device("meta"):
            layer = importlib.import_module("transformers.pytorch_utils").Conv1D(*self._shape)
        layer.bias = None
        return layer


class SparseConv(SparseLayer):
    """A sparse copy of a Conv1d, Conv2d or Conv3d without groups."""

    __module__ = "tilewise.torch"
    padding_mode = "zeros"
    geometry_of = staticmethod(geometry_of)

    def __init__(self, convolution: nn.Module, *, trainable: bool = False) -> None:
        if not isinstance(convolution, _CONVOLUTIONS) or not self._takes(convolution):
            raise ValueError(f"{convolution} is no {self._described}")
        reaches = zip(convolution.kernel_size, convolution.dilation, strict=True)
        sides = (
            k * d + sum(p) for (k, d), p in zip(reaches, paddings_of(convolution), strict=True)
        )
        image = 1, convolution.in_channels, *sides
        self._set_up(convolution, *_parts_of(convolution, image), trainable)

    _described = "convolution without groups"

    @staticmethod
    def _takes(convolution: nn.Module) -> bool:
        return bool(convolution.groups == 1)

    def _set_up(
        self, convolution: nn.Module, matrix: SparseMatrix, bias: Tensor | None, trainable: bool
    ) -> None:
        shape = convolution.out_channels, convolution.in_channels, *convolution.kernel_size
        super().__init__(matrix, bias, shape, trainable)
        self.out_channels, self.in_channels = shape[:2]
        for name in "kernel_size", "stride", "padding", "dilation", "groups", "padding_mode":
            setattr(self, name, getattr(convolution, name))
        self._geometry = geometry_of(convolution)

    @classmethod
    def replaces(cls, layer: nn.Module) -> bool:
        return type(layer) in _CONVOLUTIONS and cls._takes(layer)

    @classmethod
    def like(cls, layer: nn.Module, matrix: SparseMatrix, trainable: bool) -> Self:
        sparse: Self = cls.__new__(cls)
        sparse._set_up(layer, matrix, None, trainable)
        return sparse

    def plain(self) -> nn.Module:
        sizes = self.in_channels, self.out_channels, self.kernel_size
        geometry = self.stride, self.padding, self.dilation
        kind = _CONVOLUTIONS[len(self.stride) - 1]
        return kind(*sizes, *geometry, bias=False, padding_mode=self.padding_mode, device="meta")

    def forward(self, input: Tensor) -> Tensor:
        axes = len(self.stride)
        if not isinstance(input, Tensor) or input.is_nested or input.layout != torch.strided:
            check_floats(**{"the input": input})
        if input.ndim - axes not in (1, 2) or input.shape[-1 - axes] != self.in_channels:
            raise ValueError(
                f"the input has shape {tuple(input.shape)}, but must have {self.in_channels} "
                f"channels and then {axes} dimensions, in a batch or alone"
            )
        alone = input.ndim == axes + 1
        x = input[None] if alone else input
        if self.padding_mode != "zeros":
            sides = [side for pair in paddings_of(self)[::-1] for side in pair]
            x = functional.pad(x, sides, self.padding_mode)
        values, bias = self._operands()
        y = self._infer(x, values, bias)
        y = self._convolve(x, values, bias) if y is None else y
        return y[0].contiguous() if alone else y

    def _convolve(self, x: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        return self._differentiable(_direct.convolution, x, values, bias, self._geometry)


class SparseConv1x1(SparseConv):
    """A SparseConv with a kernel of one point and no padding, whose gradients are sparse too."""

    __module__ = "tilewise.torch"
    _described = "1x1 convolution without groups or padding"

    @staticmethod
    def _takes(convolution: nn.Module) -> bool:
        unpadded = not any(map(any, paddings_of(convolution)))
        return set(convolution.kernel_size) == {1} and convolution.groups == 1 and unpadded

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of version 0.1 have only the stride."""
        super().__setstate__(state)
        self._geometry = tuple(n for stride in self.stride for n in (1, stride, 1, 0, 0))

    def _convolve(self, x: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        last = x.stride(1) == 1  # as in PyTorch, batches of images stay channels last
        x = x[..., *(slice(None, None, step) for step in self.stride)]
        if last:
            y = self._multiply(x.movedim(1, -1), values, bias, True).movedim(-1, 1)
            return y if y.ndim > 3 else y.contiguous()
        return self._multiply(x.flatten(2), values, bias, False).unflatten(-1, x.shape[2:])


KINDS: tuple[type[SparseLayer], ...] = (
    SparseLinear,
    SparseTransposedLinear,
    SparseConv1x1,
    SparseConv,
)


def kind_for(layer: nn.Module) -> type[SparseLayer] | None:
    return next((kind for kind in KINDS if kind.replaces(layer)), None)
