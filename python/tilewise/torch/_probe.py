"""The weight and bias that a dense layer really applies.

Under spectral_norm, weight_norm or quantization-aware training they are not its parameters, and
only its forward pass knows them. So that is run once, and its product's operands are noted.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.overrides import TorchFunctionMode

from ._masks import check_copies, masked, parameter_of
from ._operator import check_floats

HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_PRODUCTS = functional.linear, functional.conv1d, functional.conv2d, functional.conv3d
_OPERANDS = "input", "weight", "bias"


def has_hooks(layer: nn.Module) -> bool:
    """Other than pruning's."""
    hooks = [hook for kind in HOOKS for hook in getattr(layer, kind).values()]
    return "forward" in vars(layer) or not all(
        isinstance(hook, prune.BasePruningMethod) or hook is check_copies for hook in hooks
    )


class _Products(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _PRODUCTS:
            call = dict(zip(_OPERANDS, args, strict=False)) | (kwargs or {})
            self.calls.append(call | {"result": result})
        return result


@torch.inference_mode(False)
def _applied(layer: nn.Module, shape: tuple[int, ...]) -> tuple[Tensor, Tensor | None]:
    like = next(layer.parameters())
    check_floats(weight=like)
    x = torch.ones(shape, dtype=like.dtype, device="cpu")
    buffers = {name: buffer.clone() for name, buffer in layer.named_buffers()}  # observers write
    with torch.no_grad(), torch.autocast("cpu", enabled=False), _Products() as products:
        y = torch.func.functional_call(layer, buffers, (x,))
    for call in products.calls:
        if call["input"] is x and call["result"] is y and not x._version and not y._version:
            return call["weight"], call.get("bias")
    raise TypeError(
        f"this {type(layer).__name__}, with its hooks, computes more than a product and a bias, "
        "and a sparse layer would lose the rest"
    )


def operands_of(
    layer: nn.Module, input_shape: tuple[int, ...]
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The weight, its pruning mask and the bias. The layer is left as it was."""
    if any(map(nn.parameter.is_lazy, layer.parameters())):
        raise ValueError("the layer is lazy, and has no weight until it has run")
    if type(layer) in (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d) and not has_hooks(layer):
        return *parameter_of(layer, "weight"), masked(*parameter_of(layer, "bias"))
    weight, bias = _applied(layer, input_shape)
    return weight, None, bias
