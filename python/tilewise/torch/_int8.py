"""Quantized weights. A layer's plan cannot tell an int8 zero from padding, so they hold none."""

import numpy as np
import torch
from torch import Tensor

from .._sparse import SparseMatrix


def without_zeros(matrix: SparseMatrix) -> SparseMatrix:
    """Any matrix that is not quantized keeps its zeros."""
    if (quantized := matrix.quantized) is None or quantized[0].all():
        return matrix
    values, scales = quantized
    kept = values != 0
    indptr = matrix.indptr - np.searchsorted(np.flatnonzero(~kept), matrix.indptr)
    arrays = indptr, matrix.indices[kept], matrix.values[kept]
    pattern = SparseMatrix.from_arrays("csr", matrix.shape, *arrays, dtype=matrix.dtype)
    return pattern.with_quantized(values[kept], scales)


def as_floats(matrix: SparseMatrix) -> SparseMatrix:
    """The same values, in a matrix whose products do not round their dense operand."""
    return matrix * 1 if matrix.quantized else matrix


def can_take(weight: Tensor) -> bool:
    return weight.dtype != torch.float64 and bool(torch.isfinite(weight).all())


def is_asked_for(quantize: str | None, trainable: bool) -> bool:
    if quantize is not None and not (isinstance(quantize, str) and quantize == "int8"):
        raise ValueError(f'quantize must be None or "int8", not {quantize!r}')
    if quantize and trainable:
        raise ValueError("quantized layers are frozen: train the model first, and quantize it then")
    return quantize is not None
