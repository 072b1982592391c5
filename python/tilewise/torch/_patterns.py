"""From a sparse matrix in tensors to the library's, and back.

Operators and checkpoints see only tensors. What was planned for a pattern, and a frozen layer's
packed values, are remembered here for as long as the tensors' memory lives.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._dense import as_tensor, view_tensor
from .._sparse import SparseMatrix, own_values

_WITNESSES = 32  # values that are compared, to notice most of the writes that no version counts


class Pattern(NamedTuple):
    """In canonical CSR order."""

    indptr: Tensor
    indices: Tensor
    columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.indptr.shape[0] - 1, self.columns

    def coordinates(self) -> tuple[Tensor, Tensor]:
        """Each entry's row and column."""
        rows = torch.repeat_interleave(self.indptr.diff(), output_size=self.indices.shape[0])
        return rows, self.indices


_patterns: weakref.WeakKeyDictionary[Any, tuple[Any, SparseMatrix]] = weakref.WeakKeyDictionary()
_frozen: weakref.WeakKeyDictionary[Any, tuple[Any, SparseMatrix]] = weakref.WeakKeyDictionary()


def _stamp(tensor: Tensor) -> object:
    """It changes when the tensor does. Inference tensors count no versions, and never match."""
    if tensor.is_inference():
        return object()
    storage = weakref.ref(tensor.untyped_storage())
    return storage, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor._version


def _stamp_of(pattern: Pattern) -> object:
    return _stamp(pattern.indptr), _stamp(pattern.indices), pattern.columns


def _views(stamp: Any) -> list[Any]:
    """A pattern's stamp without the versions."""
    return [part[:-1] if isinstance(part, tuple) else part for part in stamp]


def _has(matrix: SparseMatrix, pattern: Pattern) -> bool:
    return (
        matrix.shape == pattern.shape
        and np.array_equal(matrix.indptr, pattern.indptr.numpy())
        and np.array_equal(matrix.indices, pattern.indices.numpy())
    )


def _bare(matrix: SparseMatrix) -> SparseMatrix:
    """Its values are never read, so they are as short as can be."""
    return matrix.with_values(np.zeros(matrix.nnz, np.float16))


def planned(pattern: Pattern, rewritten: bool = False) -> SparseMatrix:
    """A matrix that holds the pattern's schedules. Only a checkpoint may have `rewritten` it."""
    storage, stamp = pattern.indices.untyped_storage(), _stamp_of(pattern)
    known, matrix = _patterns.get(storage, (None, None))
    if matrix is not None and known == stamp:
        return matrix
    if matrix is None or not _has(matrix, pattern):
        if matrix is not None and not rewritten and _views(known) == _views(stamp):
            raise RuntimeError(
                "a sparse layer's indptr or indices were overwritten. Only load_state_dict may "
                "change them: to average a model's weights, leave its buffers out"
            )
        values = np.zeros(pattern.indices.shape, np.float16)
        matrix = SparseMatrix.from_arrays("csr", pattern.shape, *pattern[:2], values)
        if not _has(matrix, pattern):
            raise ValueError("each row's indices must ascend, without duplicates")
    _patterns[storage] = stamp, matrix
    return matrix


def join(pattern: Pattern, values: Tensor, frozen: bool = False) -> SparseMatrix:
    """Unless the values are frozen, they are read anew: optimisers write them unannounced."""
    bare, storage = planned(pattern), values.untyped_storage()
    if not frozen:
        _frozen.pop(storage, None)
        return bare.with_values(values)
    array = view_tensor(values)
    stamp = bare, _stamp(values), array[:: len(array) // _WITNESSES + 1].tobytes()
    known, matrix = _frozen.get(storage, (None, None))
    if matrix is None or known != stamp:
        matrix = bare.with_values(array)
        _frozen[storage] = stamp, matrix
    return matrix


def values_of(matrix: SparseMatrix) -> Tensor:
    return as_tensor(own_values(matrix).copy())


def split(matrix: SparseMatrix) -> tuple[Pattern, Tensor]:
    """New tensors, whose pattern shares the matrix's schedules."""
    with torch.inference_mode(False):
        pattern = Pattern(
            torch.tensor(matrix.indptr), torch.tensor(matrix.indices), matrix.shape[1]
        )
        _patterns[pattern.indices.untyped_storage()] = _stamp_of(pattern), _bare(matrix)
        return pattern, values_of(matrix)
