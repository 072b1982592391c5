"""Operators on a pattern and its values. Their gradients are one another.

With A sparse and Y = A X, the gradient G at Y gives A^T G at X and G X^T, sampled, at A's values.
With S = X Y sampled, the sparse gradient G at S gives G Y^T at X and X^T G at Y. Nothing dense has
A's shape.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from .. import _sddmm as sampled
from .._dense import view_tensor
from .._epilogue import Epilogue
from .._product import product_shape
from .._sparse import SparseMatrix
from ._operator import define
from ._patterns import Pattern, join, planned, values_of
from ._weight import check_owner

Gradients = dict[str, Tensor]


def multiply(a: SparseMatrix, x: Tensor, bias: Tensor | None, right: bool) -> Tensor | None:
    """a @ x + bias, or x @ a + bias, outside autograd. None if the operands' types differ."""
    torch.get_num_threads()  # passes torch.set_num_threads on to OpenMP in a new thread
    by, b = a._right if right else a._left, view_tensor(x)
    shift = None if bias is None else view_tensor(bias)
    if b.dtype is not by.dtype or (shift is not None and shift.dtype is not by.dtype):
        return None
    y = x.new_empty(product_shape(by.shape, right, b.shape))
    epilogue = None if shift is None else Epilogue(bias=shift)
    done = _core.multiply(by.handle, by.side, b, view_tensor(y), epilogue, None, True)
    return y if done else None


def _product_like(
    indptr: Tensor,
    indices: Tensor,
    columns: int,
    values: Tensor,
    x: Tensor,
    bias: Tensor | None,
    transposed: bool,
    right: bool,
    *hints: bool,
) -> Tensor:
    rows = indptr.shape[0] - 1
    shape = (columns, rows) if transposed else (rows, columns)
    return x.new_empty(product_shape(shape, right, tuple(x.shape)))


def _matmul(
    indptr: Tensor,
    indices: Tensor,
    columns: int,
    values: Tensor,
    x: Tensor,
    bias: Tensor | None,
    transposed: bool,
    right: bool,
    any_width: bool,
    keep: bool,
) -> Tensor:
    """A @ x + bias, or with A on the right, or transposed. `keep` leaves the values packed."""
    pattern = Pattern(indptr, indices, columns)
    check_owner(pattern, values)
    a = join(pattern, values, keep)
    if any_width:
        a.expect_any_width()
    y = multiply(a.T if transposed else a, x, bias, right)
    if y is None:
        raise TypeError("the values, the dense operand and the bias must have one type")
    return y


def _as_columns(x: Tensor, right: bool) -> Tensor:
    """A batch as one matrix, whose rows run along the sparse operand."""
    if x.ndim == 1:
        return x[:, None]
    return x.flatten(0, -2).T if right else x.movedim(-2, 0).flatten(1)


def _matmul_backward(
    wanted: set[str],
    gradient: Tensor,
    indptr: Tensor,
    indices: Tensor,
    columns: int,
    values: Tensor,
    x: Tensor,
    bias: Tensor | None,
    transposed: bool,
    right: bool,
    any_width: bool,
    keep: bool,
) -> Gradients:
    pattern, found = (indptr, indices, columns), {}
    if 0 in gradient.stride():  # as a sum's is: it would be read element by element
        gradient = gradient.contiguous()
    if "x" in wanted:
        how = not transposed, right, any_width, keep
        found["x"] = matmul(*pattern, values, gradient, None, *how)
    if "bias" in wanted:
        found["bias"] = _as_columns(gradient, right).sum(1)
    if "values" in wanted:
        pair = _as_columns(gradient, right), _as_columns(x, right)
        by_row, by_column = pair if right == transposed else pair[::-1]
        found["values"] = sddmm(*pattern, by_row, by_column.T, 1.0, any_width)
    return found


def _sddmm(
    indptr: Tensor,
    indices: Tensor,
    columns: int,
    x: Tensor,
    y: Tensor,
    scale: float,
    any_width: bool,
) -> Tensor:
    a = planned(Pattern(indptr, indices, columns))
    if any_width:
        a.expect_any_width()
    return values_of(sampled.sddmm(a, x, y, scale=scale))


def _sddmm_backward(
    wanted: set[str],
    gradient: Tensor,
    indptr: Tensor,
    indices: Tensor,
    columns: int,
    x: Tensor,
    y: Tensor,
    scale: float,
    any_width: bool,
) -> Gradients:
    a, found = (indptr, indices, columns, gradient * scale), {}
    if "x" in wanted:
        found["x"] = matmul(*a, y.T, None, False, False, any_width, False)
    if "y" in wanted:
        found["y"] = matmul(*a, x, None, True, False, any_width, False).T
    return found


def _softmax(
    indptr: Tensor, indices: Tensor, columns: int, scores: Tensor, scale: float, transposed: bool
) -> Tensor:
    a = join(Pattern(indptr, indices, columns), scores)
    weights = sampled.softmax(a.T if transposed else a, scale=scale)
    return values_of(weights.T if transposed else weights)


def _softmax_gradient(
    indptr: Tensor,
    indices: Tensor,
    columns: int,
    scores: Tensor,
    scale: float,
    transposed: bool,
    gradient: Tensor,
) -> Tensor:
    """The weights are made again, and not rounded to 16 bits."""
    working = torch.promote_types(scores.dtype, torch.float32)
    a, g = (join(Pattern(indptr, indices, columns), x.to(working)) for x in (scores, gradient))
    a, g = (a.T, g.T) if transposed else (a, g)
    found = sampled.softmax_gradient(sampled.softmax(a, scale=scale), g, scale=scale)
    return values_of(found.T if transposed else found).to(scores.dtype)


def _softmax_backward(wanted: set[str], gradient: Tensor, *arguments: Any) -> Gradients:
    return {"scores": softmax_gradient(*arguments, gradient)}


def _values_like(indptr: Tensor, indices: Tensor, columns: int, x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(indices.shape)


matmul = define(_matmul, _product_like, _matmul_backward)
sddmm = define(_sddmm, _values_like, _sddmm_backward)
softmax = define(_softmax, _values_like, _softmax_backward)
softmax_gradient = define(_softmax_gradient, _values_like)
