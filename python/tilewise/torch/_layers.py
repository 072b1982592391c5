"""Layers with a sparse weight. They hold only tensors, so they copy and save as any do."""

from typing import Any

import torch
from torch import Tensor, nn

from .._sparse import SparseMatrix
from . import _products, _stored
from ._operator import check_floats
from ._patterns import Pattern, planned, split
from ._weight import refuse_write, weight_of

CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d


def is_pointwise(layer: nn.Module) -> bool:
    return (
        isinstance(layer, CONVOLUTIONS)
        and set(layer.kernel_size) == {1}
        and layer.groups == 1
        and (isinstance(layer.padding, str) or not any(layer.padding))
    )


def parameter_of(layer: nn.Module, name: str) -> tuple[Any, Tensor | None]:
    """With its mask from torch.nn.utils.prune, whose product is out of date between passes."""
    if hasattr(layer, name + "_orig") and hasattr(layer, name + "_mask"):
        return getattr(layer, name + "_orig"), getattr(layer, name + "_mask")
    return getattr(layer, name), None


@torch.inference_mode(False)
def _resize(tensor: Tensor, like: Tensor) -> None:
    """In place, as optimisers and tied layers hold the tensor."""
    if tensor.shape != like.shape:
        resized, tensor.grad = tensor.new_empty(like.shape), None
        # Autograd remembers a leaf's shape for as long as any graph lives, unless its type changes.
        tensor.data = tensor.new_empty(0, dtype=torch.complex64)
        tensor.data = resized


class SparseLayer(nn.Module):
    """What the layers share. `values` is the parameter, and the pattern is in buffers."""

    values: nn.Parameter
    bias: nn.Parameter | None

    def __init__(
        self, weight: SparseMatrix, bias: Tensor | None, kernel: tuple[int, ...], trainable: bool
    ) -> None:
        super().__init__()
        self._shape = (*weight.shape, *kernel)
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ValueError(f"bias has shape {tuple(bias.shape)}, but the weight {weight.shape}")
        with torch.inference_mode(False):
            pattern, values = split(weight)
            check_floats(weight=values, bias=bias)
            self.values = nn.Parameter(values, trainable)
            self.register_parameter(
                "bias", None if bias is None else nn.Parameter(bias.detach().clone(), trainable)
            )
            self.register_buffer("format", torch.tensor([_stored.VERSION, *weight.shape]))
            self.register_buffer("indptr", pattern.indptr)
            self.register_buffer("indices", pattern.indices)

    @property
    def _pattern(self) -> Pattern:
        return Pattern(self.indptr, self.indices, self._shape[1])

    @property
    def weight(self) -> Tensor:
        """Dense and read-only. Gradients pass through it to `values`."""
        return weight_of(self._pattern, self.values, self._shape)

    @property
    def density(self) -> float:
        return len(self.indices) / max(self._shape[0] * self._shape[1], 1)

    def _multiply(self, x: Tensor, right: bool) -> Tensor:
        values, bias, result = self.values, self.bias, None
        if torch.is_autocast_enabled("cpu") and torch.float64 not in (x.dtype, values.dtype):
            result = torch.get_autocast_dtype("cpu")
            x = x.to(values.dtype) if x.is_floating_point() else x
        check_floats(**{"the layer": values, "the input": x}, bias=bias)
        frozen = isinstance(values, nn.Parameter) and not values.requires_grad
        y = _products.matmul(*self._pattern, values, x, bias, right, right, True, frozen)
        return y if result is None else y.to(result)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_write()
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _stored.check_version(state["_buffers"]["format"])
        super().__setstate__(state)
        self._note_pattern()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if "bias_orig" not in self._parameters:
            _stored.fold_mask(state, prefix + "bias")
        try:
            _stored.translate(state, prefix, self._pattern, self._shape)
        except (TypeError, ValueError) as error:
            rest[-1].append(f"{prefix.rstrip('.') or type(self).__name__}: {error}")
            return
        for name in "indices", "values":
            if prefix + "indices" in state and prefix + name in state:
                _resize(getattr(self, name), state[prefix + name])
        super()._load_from_state_dict(state, prefix, *rest)
        if prefix + "indices" in state:
            self._note_pattern()

    def _note_pattern(self) -> None:
        """Any other write to it is then noticed."""
        if self.indices.is_cpu and type(self.indices) is Tensor:
            planned(self._pattern, rewritten=True)

    def extra_repr(self) -> str:
        rows, columns = self._shape[:2]
        return f"{columns}, {rows}, bias={self.bias is not None}, density={self.density:.3f}"


def _parts_of(layer: nn.Module) -> tuple[SparseMatrix, Tensor | None]:
    weight, mask = parameter_of(layer, "weight")
    check_floats(weight=weight)
    bias, bias_mask = parameter_of(layer, "bias")
    return _stored.entries_of(weight, mask), bias if bias_mask is None else bias * bias_mask


class SparseLinear(SparseLayer):
    """x @ weight.T + bias, on any leading dimensions.

    `weight` is copied. It is an nn.Linear, pruned or not, which brings its own bias, or whatever
    `SparseMatrix` takes. While `values` require no gradient they are frozen, and stay packed.
    """

    __module__ = "tilewise.torch"

    def __init__(self, weight: Any, bias: Tensor | None = None, *, trainable: bool = False) -> None:
        if isinstance(weight, nn.Module):
            if not isinstance(weight, nn.Linear) or bias is not None:
                raise TypeError("give an nn.Linear alone, or a weight and its bias")
            weight, bias = _parts_of(weight)
        elif isinstance(weight, Tensor):
            weight = weight.detach()
        super().__init__(SparseMatrix(weight), bias, (), trainable)
        self.out_features, self.in_features = self._shape

    def forward(self, input: Tensor) -> Tensor:
        if not getattr(input, "is_nested", False):
            return self._multiply(input, right=True)
        if input.layout == torch.jagged:
            rows = self._multiply(input.values(), right=True)
            return torch.nested.nested_tensor_from_jagged(rows, input.offsets(), input.lengths())
        items = input.unbind()
        rows = self._multiply(torch.cat(items), right=True)
        return torch.nested.as_nested_tensor(list(rows.split([len(item) for item in items])))


class SparseConv1x1(SparseLayer):
    """A copy of a Conv1d, Conv2d or Conv3d whose kernel is one point, without groups or padding."""

    __module__ = "tilewise.torch"

    def __init__(self, convolution: nn.Module, *, trainable: bool = False) -> None:
        if not is_pointwise(convolution):
            raise ValueError(f"{convolution} is no 1x1 convolution without groups or padding")
        super().__init__(*_parts_of(convolution), convolution.kernel_size, trainable)
        self.out_channels, self.in_channels = self._shape[:2]
        for name in "kernel_size", "stride", "padding", "dilation", "groups":
            setattr(self, name, getattr(convolution, name))

    def forward(self, input: Tensor) -> Tensor:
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
