"""Operators on the library's layers, which take any width and convolve without im2col."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import _core
from .._epilogue import Epilogue
from .._sparse import SparseMatrix
from ._geometry import Geometry, new_output, width_of
from ._operator import define
from ._patterns import Pattern, join
from ._weight import Weight, check_owner

_AFTER_BIAS = Epilogue()[3:]
_latest: weakref.WeakKeyDictionary[Any, tuple[Any, "_core.Plan"]] = weakref.WeakKeyDictionary()


def apply(weight: Weight, geometry: Geometry, x: Tensor, bias: Tensor | None) -> Tensor:
    """A frozen weight's layer, on plain tensors and outside autograd."""
    y = new_output(x, weight.rows, geometry)
    _core.run_layer(weight.plan_for(geometry, y), x, y, (1.0, 0.0, bias, *_AFTER_BIAS))
    return y


def _frozen(key: Tensor, x: Tensor, bias: Tensor | None, rows: int, geometry: list[int]) -> Tensor:
    """For torch.compile, whose graphs stay in this process: `key` names the weight."""
    return apply(Weight.named_by(key), tuple(geometry), x, bias)


def _frozen_like(key: Tensor, x: Tensor, bias: Any, rows: int, geometry: list[int]) -> Tensor:
    return new_output(x, rows, geometry)


def _dense_weight(key: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    """Likewise. Models often ask for a weight only to learn its type, and never use the result."""
    weight = Weight.named_by(key)
    weight.check()
    weight.pin()
    return weight.pattern.to_dense(weight.values).view(shape)


def _dense_weight_like(key: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    return key.new_empty(shape, dtype=dtype)


def _plan_of(matrix: SparseMatrix, geometry: Geometry, y: Tensor) -> "_core.Plan":
    """A matrix keeps its latest, so values that have not changed are not packed again."""
    wanted = geometry, width_of(y, geometry), _core.get_num_threads()
    latest = _latest.get(matrix)
    if latest is None or latest[0] != wanted:
        latest = _latest[matrix] = wanted, _core.plan_layer(matrix._handle, *wanted[:2], True)
    return latest[1]


def _convolution(
    indptr: Tensor,
    indices: Tensor,
    columns: int,
    values: Tensor,
    x: Tensor,
    bias: Tensor | None,
    geometry: list[int],
) -> Tensor:
    pattern = Pattern(indptr, indices, columns)
    check_owner(pattern, values)
    y = new_output(x, pattern.shape[0], geometry)
    plan = _plan_of(join(pattern, values, keep=True), tuple(geometry), y)
    _core.run_layer(plan, x, y, Epilogue(bias=bias))
    return y


def _convolution_like(indptr: Tensor, *rest: Any) -> Tensor:
    *_, x, _, geometry = rest
    return new_output(x, indptr.shape[0] - 1, geometry)


def _convolution_backward(
    wanted: set[str],
    gradient: Tensor,
    indptr: Tensor,
    indices: Tensor,
    columns: int,
    values: Tensor,
    x: Tensor,
    bias: Tensor | None,
    geometry: list[int],
) -> dict[str, Tensor]:
    """By PyTorch's dense kernels, on a weight that is dense for the moment."""
    pattern, found = Pattern(indptr, indices, columns), {}
    kernel, stride, dilation, before, after = (geometry[i::5] for i in range(5))
    weight = pattern.to_dense(values).unflatten(1, (-1, *kernel))
    excess = [n for a, b in zip(before[::-1], after[::-1], strict=True) for n in (0, b - a)]
    padded = functional.pad(x, excess) if any(excess) else x
    how = stride, before, dilation, False, [0] * len(kernel), 1
    at_x, at_weight, _ = torch.ops.aten.convolution_backward(
        gradient, padded, weight, None, *how, ["x" in wanted, "values" in wanted, False]
    )
    if "x" in wanted:
        found["x"] = at_x[tuple(slice(side) for side in x.shape)]
    if "values" in wanted:
        found["values"] = at_weight.flatten(1)[pattern.coordinates()]
    if "bias" in wanted:
        found["bias"] = gradient.sum([0, *range(2, x.ndim)])
    return found


frozen = define(_frozen, _frozen_like)
dense_weight = define(_dense_weight, _dense_weight_like)
convolution = define(_convolution, _convolution_like, _convolution_backward)
