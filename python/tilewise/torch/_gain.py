"""How many times as fast a layer would run sparse, by the planner's model of both."""

import functools

import numpy as np

from .._matmul import plan_matmul
from .._plan import get_num_threads
from .._sparse import SparseMatrix

# In the model's seconds, beside a product: PyTorch's own call, ours, and ours through autograd.
_DENSE_CALL, _SPARSE_CALL, _TRAINING_CALL = 5e-6, 1e-5, 4e-5
_PACKING = 2e-9  # an entry, for a layer that repacks at every pass
_LONGEST_SIDE = 1024  # beyond it, a dense product's time goes by its size
_BFLOAT16_SPEED = 2  # PyTorch's dense products may use dot-product instructions, and ours do not


def _seconds(weight: SparseMatrix, tokens: int) -> float:
    return float(plan_matmul(weight.T, tokens, side="right").report()["predicted_seconds"])


@functools.lru_cache
def _dense_seconds(shape: tuple[int, int], dtype: str, tokens: int, threads: int) -> float:
    return _seconds(SparseMatrix(np.ones(shape, np.float32), dtype=dtype), tokens)


def predict_gain(weight: SparseMatrix, tokens: int, trainable: bool) -> float:
    rows, columns = weight.shape
    sample = min(rows, _LONGEST_SIDE), min(columns, _LONGEST_SIDE)
    dense = _dense_seconds(sample, str(weight.dtype), tokens, get_num_threads())
    dense *= rows * columns / (sample[0] * sample[1])
    if weight.dtype == "bfloat16":
        dense /= _BFLOAT16_SPEED
    sparse = _seconds(weight, tokens) + trainable * _PACKING * weight.nnz
    return (dense + _DENSE_CALL) / (sparse + (_TRAINING_CALL if trainable else _SPARSE_CALL))
