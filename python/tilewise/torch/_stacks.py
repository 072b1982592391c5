"""Several matrices' rows as one matrix, and back."""

from collections.abc import Sequence

import numpy as np

from .._sparse import SparseMatrix


def _merge(arrays: Sequence[np.ndarray], owners: np.ndarray) -> np.ndarray:
    merged = np.empty(len(owners), arrays[0].dtype)
    for i, array in enumerate(arrays):
        merged[owners == i] = array
    return merged


def _indptr(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)])


def stack_rows(matrices: Sequence[SparseMatrix], owners: np.ndarray) -> SparseMatrix:
    """`owners` says which matrix gives each row its next."""
    lengths = _merge([np.diff(a.indptr) for a in matrices], owners)
    of_entries = owners.repeat(lengths)
    arrays = (
        _merge([getattr(a, name) for a in matrices], of_entries) for name in ("indices", "values")
    )
    shape = len(owners), matrices[0].shape[1]
    stack = SparseMatrix.from_arrays(
        "csr", shape, _indptr(lengths), *arrays, dtype=matrices[0].dtype
    )
    quantized = [a.quantized for a in matrices if a.quantized]
    if len(quantized) < len(matrices):
        return stack
    values, scales = zip(*quantized, strict=True)
    return stack.with_quantized(_merge(values, of_entries), _merge(scales, owners))


def rows_of(a: SparseMatrix, chosen: np.ndarray) -> SparseMatrix:
    lengths = np.diff(a.indptr)
    indptr, entries = _indptr(lengths[chosen]), chosen.repeat(lengths)
    shape, arrays = (len(indptr) - 1, a.shape[1]), (a.indices[entries], a.values[entries])
    rows = SparseMatrix.from_arrays("csr", shape, indptr, *arrays, dtype=a.dtype)
    if not a.quantized:
        return rows
    values, scales = a.quantized
    return rows.with_quantized(values[entries], scales[chosen])
