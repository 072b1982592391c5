"""Other libraries' sparse matrices as the arrays that the library imports and exports."""

import operator
import sys
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._dense import (
    CODES,
    F32,
    F64,
    Array,
    DType,
    as_input,
    detached,
    is_edge_index,
    is_tensor,
    view_tensor,
)

FORMATS = {"csr": _core.CSR, "csc": _core.CSC, "coo": _core.COO, "bsr": _core.BSR}
COMPRESSED: dict[type, int] = {}  # SciPy's CSR and CSC classes, once met, and their formats
_TRIANGLES = {None: _core.WHOLE, "lower": _core.LOWER, "upper": _core.UPPER}


class Arrays(NamedTuple):
    """tw_sparse_arrays. The library checks what the arrays hold, and this module their lengths."""

    format: int
    shape: tuple[int, int]
    block: tuple[int, int]
    outer: Array
    inner: Array
    values: Array


def as_values(x: Any, name: str) -> Array:
    """Integers and bools become float64."""
    array = as_input(x, name)
    native = array.dtype.newbyteorder("=")
    return array.astype(native if native in CODES else F64, copy=False)


def _as_indices(x: Any, name: str) -> Array:
    array = as_input(x, name)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not shape {array.shape}")
    return array


def _as_pair(pair: Any, name: str) -> tuple[int, int]:
    if len(pair) != 2:
        raise ValueError(f"{name} must have two dimensions, not {tuple(pair)}")
    if not all(hasattr(side, "__index__") and not isinstance(side, bool) for side in pair):
        raise TypeError(f"{name} must hold whole numbers, not {tuple(pair)}")
    first, second = map(operator.index, pair)
    if not (0 <= first < 1 << 63 and 0 <= second < 1 << 63):
        raise ValueError(f"{name} is out of range: {first, second}")
    return first, second


def block_shape(size: Any) -> tuple[int, int]:
    """From one side, or two."""
    pair = _as_pair(size if isinstance(size, tuple | list) else (size, size), "block_size")
    if 0 in pair:
        raise ValueError("block_size must be at least 1")
    return pair


def from_mask(
    mask: Array, block_size: Any, shape: Any, values: Any, triangle: str | None, dtype: DType | None
) -> "_core.Sparse":
    if triangle not in _TRIANGLES:
        raise ValueError(f'triangle must be "lower", "upper" or None, not {triangle!r}')
    block, values = block_shape(block_size), None if values is None else as_values(values, "values")
    if shape is None and values is not None and values.ndim == 2:
        shape = values.shape
    elif shape is None:
        shape = [blocks * size for blocks, size in zip(mask.shape, block, strict=True)]
    if dtype is None:
        dtype = F32 if values is None else values.dtype
    return _core.from_blocks(
        _as_pair(shape, "shape"), block, mask, values, CODES[dtype], _TRIANGLES[triangle]
    )


def _format_code(format: str) -> int:
    if format not in FORMATS:
        raise ValueError(f"there is no format {format!r}: use {', '.join(FORMATS)}")
    return FORMATS[format]


def _outer_length(format: str, shape: tuple[int, int], block_rows: int, count: int) -> int:
    return count if format == "coo" else shape[format == "csc"] // max(block_rows, 1) + 1


def _fits_int32(x: Array) -> bool:
    return bool(x.min(initial=0) >= 0 and x.max(initial=0) < 1 << 31)


def gather(format: str, shape: Any, outer: Any, inner: Any, values: Any) -> Arrays:
    code, shape = _format_code(format), _as_pair(shape, "a sparse matrix's shape")
    outer_name, inner_name = ("rows", "columns") if format == "coo" else ("indptr", "indices")
    outer, inner = _as_indices(outer, outer_name), _as_indices(inner, inner_name)
    values = as_input(values, "values")
    if values.dtype != bool:  # whose duplicates the library ors
        values = as_values(values, "values")
    if values.ndim != (3 if format == "bsr" else 1) or len(values) != len(inner):
        raise ValueError(
            f"values of shape {values.shape} do not fit {len(inner)} {inner_name} in {format}"
        )
    block = values.shape[1:] or (1, 1)
    if len(outer) != (length := _outer_length(format, shape, block[0], len(inner))):
        raise ValueError(f"{outer_name} has length {len(outer)}, but should have {length}")
    narrow = inner.dtype == np.int32 and (outer.dtype == np.int32 or _fits_int32(outer))
    index_type = np.int32 if narrow else np.int64
    outer, inner = (np.require(x, index_type, ("C", "A")) for x in (outer, inner))
    return Arrays(code, shape, block, outer, inner, np.require(values, None, ("C", "A")))


def _of_scipy(a: Any) -> Arrays:
    if a.format not in FORMATS:
        a = a.tocoo()
    if a.format == "coo":
        return gather("coo", _as_pair(a.shape, "a sparse matrix's shape"), a.row, a.col, a.data)
    used = slice(max(a.indptr[-1], 0) if len(a.indptr) else 0)  # SciPy allows spare room
    return gather(a.format, a.shape, a.indptr, a.indices[used], a.data[used])


def _of_torch(a: Any) -> Arrays:
    if is_edge_index(a):
        rows, columns = a.as_tensor()
        return gather("coo", a.get_sparse_size(), rows, columns, np.ones(len(rows), F32))
    shape = _as_pair(a.shape, "a sparse matrix's shape")
    if a.dense_dim():
        raise ValueError("a sparse tensor with a dense dimension is not a sparse matrix")
    format = str(a.layout).removeprefix("torch.sparse_")
    if format in ("csr", "bsr"):
        return gather(format, shape, a.crow_indices(), a.col_indices(), a.values())
    if format == "csc":
        return gather(format, shape, a.ccol_indices(), a.row_indices(), a.values())
    a = a.to_sparse_coo()
    rows, columns = a._indices()  # indices() would need it coalesced
    return gather("coo", shape, rows, columns, a._values())


def own_arrays(a: Any) -> tuple[Any, ...]:
    """Those of the usual formats, unchecked, for `can_borrow`. The others give ()."""
    if code := COMPRESSED.get(type(a)):
        return code, *a.shape, a.indptr, a.indices, a.data
    if not is_tensor(a):
        format = a.format
        if format == "csr" or format == "csc":
            if type(a).__module__.startswith("scipy."):
                COMPRESSED[type(a)] = FORMATS[format]
            return FORMATS[format], *a.shape, a.indptr, a.indices, a.data
        return (
            (_core.COO, *a.shape, a.row, a.col, a.data) if format == "coo" and a.ndim == 2 else ()
        )
    torch, a = sys.modules["torch"], detached(a, "the matrix")
    if type(a) is not torch.Tensor or not a.is_floating_point() or a.is_neg():
        return ()
    if a.layout is torch.sparse_csr:
        code, tensors = _core.CSR, (a.crow_indices(), a.col_indices(), a.values())
    elif a.layout is torch.sparse_csc:
        code, tensors = _core.CSC, (a.ccol_indices(), a.row_indices(), a.values())
    else:
        return ()
    return code, *a.shape, *map(view_tensor, tensors)


def arrays_of(a: Any) -> Arrays:
    return _of_torch(detached(a, "the matrix")) if is_tensor(a) else _of_scipy(a)


def export(handle: "_core.Sparse", dtype: DType, format: str, block_size: Any) -> Arrays:
    code = _format_code(format)
    shape, count, _ = _core.measure(handle)
    if block_size is not None and format != "bsr":
        raise ValueError(f"block_size goes with the format bsr, not {format}")
    block = (1, 1) if block_size is None else block_shape(block_size)
    if format == "bsr":
        count = _core.count_blocks(handle, block)
    index_type = np.int32 if count < 1 << 31 else np.int64
    outer = np.empty(_outer_length(format, shape, block[0], count), index_type)
    values = np.empty((count, *block) if format == "bsr" else count, dtype)
    arrays = Arrays(code, shape, block, outer, np.empty(count, index_type), values)
    _core.to_arrays(handle, arrays)
    return arrays
