"""From what callers pass to what the library multiplies: types, batches and overlaps."""

import math
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._dense import CODES, Array, DType, as_input, as_number, as_output, empty, hand_back, is_tensor

Activation: TypeAlias = str | tuple[float | None, float | None] | None
Epilogue: TypeAlias = tuple[float, float, Any, float, float]  # alpha, beta, bias, min, max


def epilogue_of(alpha: float, beta: float, bias: Any, activation: Activation) -> Epilogue:
    alpha, beta = as_number(alpha, "alpha"), as_number(beta, "beta")
    if activation is None:
        return alpha, beta, bias, -math.inf, math.inf
    if isinstance(activation, tuple | list) and len(activation) == 2:
        low, high = activation
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        return alpha, beta, bias, low, high
    if isinstance(activation, str) and activation == "relu":
        return alpha, beta, bias, 0.0, math.inf
    raise ValueError(f'activation must be None, "relu" or a pair (min, max), not {activation!r}')


class Multiplier(NamedTuple):
    """A sparse matrix, or a plan for it, on one side of a product."""

    handle: "_core.Sparse | _core.Plan"
    side: int
    shape: tuple[int, int]
    dtype: DType
    planned: bool = False
    counts: Array | None = None  # of a checked run


def _product_shape(by: Multiplier, shape: tuple[int, ...]) -> tuple[int, ...]:
    rows, columns = by.shape
    if by.side == _core.RIGHT:
        if shape[-1:] == (rows,):
            return (*shape[:-1], columns)
    elif shape == (columns,):
        return (rows,)
    elif shape[-2:-1] == (columns,):
        return (*shape[:-2], rows, shape[-1])
    left, right = (by.shape, shape) if by.side == _core.LEFT else (shape, by.shape)
    raise ValueError(f"cannot multiply shape {left} by shape {right}: the inner lengths differ")


def _product_dtype(by: Multiplier, operands: list[tuple[str, Any, Array]]) -> DType:
    dtype = by.dtype
    for name, given, array in operands:
        if array.dtype == dtype:
            continue
        if any(is_tensor(other) for _, other, _ in operands) and array.dtype != by.dtype:
            raise TypeError(
                f"{name} holds {getattr(given, 'dtype', array.dtype)} and the sparse matrix "
                f"{by.dtype}, but PyTorch types do not mix: convert one of them"
            )
        dtype = np.promote_types(dtype, array.dtype)
        if by.planned and dtype != by.dtype:
            raise TypeError(f"{name} holds {array.dtype}, but the plan is for {by.dtype}")
    return dtype


def _rows_merge(x: Array) -> bool:
    """Whether all axes but the last can be viewed as one."""
    axes = [(n, stride) for n, stride in zip(x.shape[:-1], x.strides, strict=False) if n != 1]
    return all(outer == n * inner for (_, outer), (n, inner) in pairwise(axes))


def _overlaps_itself(x: Array) -> bool:
    span = x.itemsize
    for stride, n in sorted(
        (abs(stride), n) for stride, n in zip(x.strides, x.shape, strict=True) if n > 1
    ):
        if stride < span:
            return x.size > 0
        span += stride * (n - 1)
    return False


def _run(by: Multiplier, b: Array, c: Array, epilogue: Epilogue | None) -> None:
    if (
        b.ndim > 2
        and by.side == _core.RIGHT
        and not by.planned
        and _rows_merge(b)
        and _rows_merge(c)
    ):
        rows = math.prod(b.shape[:-1])
        b, c = b.reshape(rows, b.shape[-1]), c.reshape(rows, c.shape[-1])
    if b.ndim > 2:
        for one_b, one_c in zip(b, c, strict=True):
            _run(by, one_b, one_c, epilogue)
    elif not _core.multiply(by.handle, by.side, b, c, epilogue, by.counts):
        if epilogue and epilogue[2] is not None:
            epilogue = (*epilogue[:2], epilogue[2].copy(), *epilogue[3:])
        done = _core.multiply(by.handle, by.side, b.copy("K"), c, epilogue, by.counts)
        assert done, "only an overlap is left to refuse, and copies have none"


def multiply(by: Multiplier, dense: Any, out: Any, epilogue: Epilogue | None) -> Any:
    if out is not None:
        if _core.multiply(by.handle, by.side, dense, out, epilogue, by.counts):
            return out
    elif type(dense) is np.ndarray and dense.dtype is by.dtype and not (epilogue and epilogue[1]):
        c = empty(_product_shape(by, dense.shape), by.dtype)
        if _core.multiply(by.handle, by.side, dense, c, epilogue, by.counts):
            return c
    return _convert_and_multiply(by, dense, out, epilogue)


def _convert_and_multiply(by: Multiplier, dense: Any, out: Any, epilogue: Epilogue | None) -> Any:
    b = as_input(dense, "the dense operand")
    shape = _product_shape(by, b.shape)
    operands = [("the dense operand", dense, b)]
    if epilogue and epilogue[2] is not None:
        operands.append(("bias", epilogue[2], as_input(epilogue[2], "bias")))
    if out is not None:
        operands.append(("out", out, c := as_output(out)))
    elif epilogue and epilogue[1]:
        raise ValueError("beta scales what out holds, so it needs out")
    dtype = _product_dtype(by, operands)
    if out is None:
        c = empty(shape, dtype)
    elif c.dtype != dtype or c.dtype not in CODES:
        raise TypeError(f"out holds {c.dtype}, but the product is in {dtype}")
    elif c.shape != shape:
        raise ValueError(f"out has shape {c.shape}, but the product has {shape}")
    elif c.ndim > 2 and _overlaps_itself(c):
        raise ValueError(f"out's elements overlap each other (strides {c.strides})")

    def prepared(x: Array) -> Array:
        # The library sees a batch one matrix at a time, and cannot see overlaps between them.
        return x.astype(dtype, copy=b.ndim > 2 and np.may_share_memory(x, c))

    if epilogue and epilogue[2] is not None:
        epilogue = (*epilogue[:2], prepared(operands[1][2]), *epilogue[3:])
    _run(by, prepared(b), c, epilogue)
    return hand_back(c, out, dense)
