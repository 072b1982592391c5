"""Reductions with gradients."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _reduce as plain
from .._dense import as_flag
from ._operator import check_floats, define

_OPS = "sum", "sum_squares", "mean", "prod", "min", "max", "logsumexp"


def _kept_shape(x: Tensor, op: str, axes: Sequence[int]) -> Tensor:
    return x.new_empty([1 if i in axes else n for i, n in enumerate(x.shape)])


def _reduce(x: Tensor, op: str, axes: Sequence[int]) -> Tensor:
    out = _kept_shape(x, op, axes)
    plain.reduce(x, op, tuple(axes), keepdims=True, out=out)
    return out


def _products_of_the_others(x: Tensor, axes: Sequence[int]) -> Tensor:
    """From running products on both sides, as a quotient would fail at zeros."""
    places = list(range(-len(axes), 0))
    moved = x.movedim(list(axes), places)
    terms = moved.flatten(-len(axes))
    ones = torch.ones_like(terms[..., :1])
    before = torch.cat([ones, terms[..., :-1]], -1).cumprod(-1)
    after = torch.cat([ones, terms[..., 1:].flip(-1)], -1).cumprod(-1).flip(-1)
    return (before * after).reshape(moved.shape).movedim(places, list(axes))


def _backward(
    _: set[str], g: Tensor, x: Tensor, op: str, axes: Sequence[int], y: Tensor
) -> dict[str, Tensor]:
    if op in ("min", "max"):  # ties share equally, as under torch.amax
        chosen = (x == y).to(x.dtype)
        g = g / _forward(chosen, "sum", axes) * chosen
    elif op == "logsumexp":
        g = g * (x - y).exp()
    elif op == "prod" and axes:
        g = g * _products_of_the_others(x, axes)
    elif op == "sum_squares":
        g = 2 * g * x
    elif op == "mean":
        g = g / math.prod([x.shape[i] for i in axes])
    return {"x": g.expand(x.shape)}


def _needs(x: Tensor, op: str, axes: Sequence[int], y: Tensor) -> tuple[Any, ...]:
    """A result that is not kept may be changed in place."""
    return x, op, axes, y if op in ("min", "max", "logsumexp") else None


_forward = define(_reduce, _kept_shape, _backward, _needs, keep_result=True)


def reduce(x: Tensor, op: str = "sum", axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`tilewise.reduce` of a dense tensor, with a gradient, for every `op` but all and any."""
    check_floats(x=x)
    if op not in _OPS:
        raise ValueError(f"op must be one with a gradient ({', '.join(_OPS)}), not {op!r}")
    axes = _axes(axis, x.ndim)
    y: Tensor = _forward(x, op, axes)
    return y if as_flag(keepdims, "keepdims") else y.squeeze(axes)


def _axes(axis: Any, rank: int) -> list[int]:
    given = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    if any(isinstance(i, bool) for i in given):
        raise TypeError(f"axis must be a whole number or several, not {axis!r}")
    axes = sorted({operator.index(i) % rank for i in given if -rank <= i < rank})
    if len(axes) != len(given):
        raise ValueError(f"axis is {axis}, but must name different axes of the {rank} that x has")
    return axes
