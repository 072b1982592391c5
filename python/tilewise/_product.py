"""From what callers pass to what the library multiplies: types and overlaps."""

from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._dense import (
    BF16,
    CODES,
    F64,
    Array,
    DType,
    as_input,
    as_output,
    empty,
    for_numpy,
    hand_back,
    is_tensor,
    name_of,
    promote,
)
from ._epilogue import Epilogue


class Multiplier(NamedTuple):
    """A matrix, its arrays, a plan for it, or a matrix for each item, on one side of a product."""

    handle: "_core.Sparse | _core.Plan | tuple[Any, ...]"
    side: int
    shape: tuple[int, int]
    dtype: DType
    planned: bool = False
    result: DType | None = None  # if it was chosen
    counts: Array | None = None  # of a checked run


def product_shape(sparse: tuple[int, int], right: bool, shape: tuple[int, ...]) -> tuple[int, ...]:
    rows, columns = sparse
    if right:
        if shape[-1:] == (rows,):
            return (*shape[:-1], columns)
    elif shape == (columns,):
        return (rows,)
    elif shape[-2:-1] == (columns,):
        return (*shape[:-2], rows, shape[-1])
    a, b = (shape, sparse) if right else (sparse, shape)
    raise ValueError(f"cannot multiply shape {a} by shape {b}: the inner lengths differ")


def _product_dtype(by: Multiplier, operands: list[tuple[str, Any, Array]]) -> DType:
    dtype = by.dtype
    for name, _, array in operands:
        dtype = promote(dtype, array.dtype)
        if array.dtype != by.dtype and any(is_tensor(given) for _, given, _ in operands):
            raise TypeError(
                f"{name} holds {name_of(array.dtype)} and the sparse matrix {name_of(by.dtype)}, "
                "but PyTorch types do not mix: convert one of them"
            )
        if by.planned and dtype != by.dtype:
            raise TypeError(f"{name} holds {array.dtype}, but the plan is for {name_of(by.dtype)}")
    return dtype


def multiply(by: Multiplier, dense: Any, out: Any, epilogue: Epilogue | None) -> Any:
    """Plain arrays of the matrix's type go straight to the library."""
    if by.result is not None:
        return convert_and_multiply(by, dense, out, epilogue)
    if out is not None:
        if _core.multiply(by.handle, by.side, dense, out, epilogue, by.counts, False):
            return out
    elif type(dense) is np.ndarray and dense.dtype is by.dtype and not (epilogue and epilogue.beta):
        shape = product_shape(by.shape, by.side == _core.RIGHT, dense.shape)
        c = (np.empty if len(shape) == 1 else empty)(shape, by.dtype)  # a vector needs no aligning
        if _core.multiply(by.handle, by.side, dense, c, epilogue, by.counts, False):
            return c
    return convert_and_multiply(by, dense, out, epilogue)


def _converted(x: Array, dtype: DType, copy: bool, name: str = "") -> Array:
    if dtype == BF16 and x.dtype != BF16:
        raise TypeError(f"{name} holds {x.dtype}, but the result is in bfloat16")
    return (x if dtype == BF16 else for_numpy(x)).astype(dtype, copy=copy)


def _copy_arrays(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.copy() if isinstance(x, np.ndarray) else x for x in items)


def _run(by: Multiplier, b: Array, c: Array, epilogue: Epilogue | None, copy: bool) -> bool:
    if epilogue:
        epilogue = epilogue.map(lambda x, name: _converted(as_input(x, name), c.dtype, copy, name))
    if copy and isinstance(by.handle, tuple):
        by = by._replace(handle=_copy_arrays(by.handle))
    return _core.multiply(
        by.handle, by.side, b.copy("K") if copy else b, c, epilogue, by.counts, True
    )


def convert_and_multiply(by: Multiplier, dense: Any, out: Any, epilogue: Epilogue | None) -> Any:
    b = as_input(dense, "the dense operand")
    shape = product_shape(by.shape, by.side == _core.RIGHT, b.shape)
    operands = [("the dense operand", dense, b)]
    if epilogue:
        operands += [(name, x, as_input(x, name)) for name, x in epilogue.operands().items()]
    if out is not None:
        operands.append(("out", out, c := as_output(out)))
    elif epilogue and epilogue.beta:
        raise ValueError("beta scales what out holds, so it needs out")
    dtype = _product_dtype(by, operands if by.result is None else operands[:1])
    result = dtype if by.result is None else by.result
    if out is None:
        c = empty(shape, result, dense)
    elif c.dtype != result or c.dtype not in CODES:
        raise TypeError(f"out holds {name_of(c.dtype)}, but the product is in {name_of(result)}")
    elif c.shape != shape:
        raise ValueError(f"out has shape {c.shape}, but the product has {shape}")
    # The library widens floats as it packs them, and computes in the wider of B's type and C's.
    if by.planned or b.dtype not in CODES or (dtype == F64 and result != F64):
        b = _converted(b, dtype, copy=False)
    done = _run(by, b, c, epilogue, copy=False) or _run(by, b, c, epilogue, copy=True)
    assert done, "only an overlap is left to refuse, and copies have none"
    return hand_back(c, out, dense)
