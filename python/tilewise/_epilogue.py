"""What is done to a product before it leaves the cache."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._dense import as_flag, as_number

Activation: TypeAlias = str | tuple[float | None, float | None] | None

# Each name's function, and its lower limit.
_ACTIVATIONS = {
    "relu": (0, 0.0),
    "gelu": (_core.GELU, -math.inf),
    "gelu_tanh": (_core.GELU_TANH, -math.inf),
    "silu": (_core.SILU, -math.inf),
}
NO_NORM, LAYER_NORM, RMS_NORM = range(3)


class Norm(NamedTuple):
    """Layer norm, (x - mean) / sqrt(variance + eps) * weight + bias. With `rms`, the mean is 0."""

    weight: Any = None
    bias: Any = None
    eps: float = 1e-5
    rms: bool = False


class Epilogue(NamedTuple):
    """In the order in which the extension reads it."""

    alpha: float = 1.0
    beta: float = 0.0
    bias: Any = None
    min: float = -math.inf
    max: float = math.inf
    activation: int = 0
    scale: Any = None
    residual: Any = None
    gate: Any = None
    norm: int = NO_NORM
    eps: float = 0.0
    norm_weight: Any = None
    norm_bias: Any = None

    def operands(self) -> dict[str, Any]:
        names = "bias", "scale", "residual", "gate", "norm_weight", "norm_bias"
        return {name: x for name in names if (x := getattr(self, name)) is not None}

    def map(self, change: Callable[[Any, str], Any]) -> "Epilogue":
        return self._replace(**{name: change(x, name) for name, x in self.operands().items()})


def activation_of(activation: Activation) -> tuple[float, float, int]:
    """The clamp's limits, and the library's code for the function before it."""
    if activation is None:
        return -math.inf, math.inf, 0
    if isinstance(activation, tuple | list) and len(activation) == 2:
        low, high = activation
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        return as_number(low, "the clamp's min"), as_number(high, "the clamp's max"), 0
    if isinstance(activation, str) and activation in _ACTIVATIONS:
        code, low = _ACTIVATIONS[activation]
        return low, math.inf, code
    names = ", ".join(f'"{name}"' for name in _ACTIVATIONS)
    raise ValueError(f"activation must be None, {names} or a pair (min, max), not {activation!r}")


def epilogue_of(
    alpha: float,
    beta: float,
    bias: Any,
    activation: Activation,
    scale: Any = None,
    residual: Any = None,
    gate: Any = None,
    norm: Norm | None = None,
) -> Epilogue:
    linear = as_number(alpha, "alpha"), as_number(beta, "beta"), bias
    if norm is None:
        return Epilogue(*linear, *activation_of(activation), scale, residual, gate)
    if not isinstance(norm, Norm):
        raise TypeError(f"norm must be a tilewise.Norm, not {type(norm).__name__}")
    kind = RMS_NORM if as_flag(norm.rms, "rms") else LAYER_NORM
    last = kind, as_number(norm.eps, "eps"), norm.weight, norm.bias
    return Epilogue(*linear, *activation_of(activation), scale, residual, gate, *last)
