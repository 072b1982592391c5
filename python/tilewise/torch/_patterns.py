"""From a sparse matrix in tensors to the library's, and back.

Operators see only tensors. Each pattern remembers one matrix, with its schedules and packed values,
for as long as the pattern's memory lives. That matrix is used only if it equals the tensors bit for
bit, so no write can leave it stale. Tensors that `lend` gave are equal by their address.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._dense import Array, as_tensor, view_tensor
from .._sparse import SparseMatrix, own_values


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

    def to_dense(self, values: Tensor) -> Tensor:
        shape = self.indptr.shape[0] - 1, self.columns  # PyTorch 2.10 cannot compile the property
        return values.new_zeros(shape).index_put_(self.coordinates(), values)


class _Known(NamedTuple):
    matrix: SparseMatrix
    indptr: Array
    indices: Array
    values: Array


_known: weakref.WeakKeyDictionary[Any, _Known] = weakref.WeakKeyDictionary()


def _remember(pattern: Pattern, matrix: SparseMatrix) -> _Known:
    known = _Known(matrix, matrix.indptr, matrix.indices, own_values(matrix))
    _known[pattern.indices.untyped_storage()] = known
    return known


def _recall(pattern: Pattern) -> _Known:
    known = _known.get(pattern.indices.untyped_storage())
    if (
        known is not None
        and known.matrix.shape[1] == pattern.columns
        and _core.same_bits(known.indptr, view_tensor(pattern.indptr))
        and _core.same_bits(known.indices, view_tensor(pattern.indices))
    ):
        return known
    return _remember(pattern, validated(pattern))


def bare(matrix: SparseMatrix) -> SparseMatrix:
    """The pattern and its schedules. The values are never read, so they are as short as can be."""
    return matrix.with_values(np.zeros(matrix.nnz, np.float16))


def validated(pattern: Pattern, values: Any = None) -> SparseMatrix:
    """A new matrix, which without `values` is bare."""
    indptr, indices = (view_tensor(x.cpu()) for x in pattern[:2])
    values = np.zeros(indices.shape, np.float16) if values is None else values
    matrix = SparseMatrix.from_arrays("csr", pattern.shape, indptr, indices, values)
    if not _core.same_bits(matrix.indices, np.ascontiguousarray(indices, np.int32)):
        raise ValueError("each row's indices must ascend, without duplicates")
    return matrix


def planned(pattern: Pattern) -> SparseMatrix:
    """A matrix that holds the pattern's schedules."""
    return _recall(pattern).matrix


def join(pattern: Pattern, values: Tensor, keep: bool = False) -> SparseMatrix:
    """With `keep` the matrix is remembered, and stays packed until the values change."""
    known, array = _recall(pattern), view_tensor(values.resolve_neg().contiguous())
    if _core.same_bits(known.values, array):
        return known.matrix
    matrix = known.matrix.with_values(array)
    if keep:
        _remember(pattern, matrix)
    return matrix


def values_of(matrix: SparseMatrix) -> Tensor:
    """A copy, in PyTorch's memory."""
    return _alias(own_values(matrix)).clone()


def _alias(array: Array) -> Tensor:
    return as_tensor(_core.view_memory(array, array.ctypes.data, len(array), array.dtype))


@torch.inference_mode(False)
def lend(matrix: SparseMatrix) -> tuple[Pattern, Tensor]:
    """Tensors on the matrix's own memory. Nothing may write to them, so users never get them."""
    pattern = Pattern(_alias(matrix.indptr), _alias(matrix.indices), matrix.shape[1])
    return pattern, _alias(_remember(pattern, matrix).values)
