"""Dense x dense = sparse, and the softmax of its rows."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._dense import CODES, Array, as_flag, as_number, float_dtype, floats_alike, optional_code
from ._options import Options, translate
from ._plan import Plan, count_of, run_checked
from ._sparse import SparseMatrix, as_matrix, is_batch, wrap


def sddmm(a: Any, x: Any, y: Any, *, scale: float = 1.0, out_dtype: DTypeLike | None = None) -> Any:
    """scale * x @ y at a's entries, as a SparseMatrix that shares a's pattern. a's values are
    ignored.

    With a list of patterns, or one pattern and 3-D operands, x and y are batches, and the result is
    a list.
    """
    x, y = floats_alike(x=x, y=y)
    scale, code = as_number(scale, "scale"), optional_code(out_dtype, "out_dtype")
    if not is_batch(a) and x.ndim != 3:
        return wrap(_core.sddmm(as_matrix(a)._handle, x, y, code, scale, None))
    patterns: Sequence[SparseMatrix] = a if is_batch(a) else [as_matrix(a)] * len(x)
    if x.ndim != 3 or y.ndim != 3 or not len(patterns) == len(x) == len(y):
        raise ValueError(
            f"x has shape {x.shape} and y {y.shape}, but must be batches of {len(patterns)}"
        )
    handles = tuple(w._handle for w in patterns)
    return list(map(wrap, _core.sddmm_each(handles, x, y, code, scale)))


class SddmmPlan(Plan):
    """A sampled product on one pattern, for operands of one depth and type."""

    def _run(self, x: Any, y: Any, scale: float, counts: Array | None) -> SparseMatrix:
        x, y = floats_alike(x=x, y=y)
        return wrap(_core.sddmm(self._handle, x, y, 0, as_number(scale, "scale"), counts))

    def __call__(self, x: Any, y: Any, *, scale: float = 1.0) -> SparseMatrix:
        """scale * x @ y at the planned pattern's entries."""
        return self._run(x, y, scale, None)

    def check(
        self, x: Any, y: Any, *, tile_bytes: int | None = None
    ) -> tuple[SparseMatrix, dict[str, int]]:
        """Runs tile by tile, with each tile's memory capped at `tile_bytes` or else the target's.

        Returns the result, and the bytes that were moved and held, to compare with `report()`.
        """
        return run_checked(lambda counts: self._run(x, y, 1.0, counts), tile_bytes)


def plan_sddmm(
    a: Any,
    depth: int,
    *,
    dtype: DTypeLike | None = None,
    out_dtype: DTypeLike | None = None,
    transposed_y: bool = False,
    **options: Unpack[Options],
) -> SddmmPlan:
    """Plans `sddmm(a, x, y)` for an x of `depth` columns, in `dtype` or else a's type.

    The plan is made for a row-major x and y, or with `transposed_y` for the transpose of a
    row-major array, and is right for any. The options are `plan_matmul`'s, with the depth for n.
    """
    matrix, depth = as_matrix(a), count_of(depth, "depth")
    code = CODES[matrix._left.dtype if dtype is None else float_dtype(dtype)]
    (rows, columns), transposed_y = matrix.shape, as_flag(transposed_y, "transposed_y")
    x, y = (code, (rows, depth)), (code, (columns, depth) if transposed_y else (depth, columns))
    result = optional_code(out_dtype, "out_dtype")
    return SddmmPlan(
        _core.plan_sddmm(matrix._handle, x, y, transposed_y, result, translate(options))
    )


def softmax(scores: Any, *, scale: float = 1.0) -> Any:
    """The softmax of scale times each row's entries, on the same pattern; or of each of a list."""
    if is_batch(scores):
        return [softmax(one, scale=scale) for one in scores]
    return wrap(_core.softmax(as_matrix(scores)._handle, as_number(scale, "scale")))


def softmax_gradient(weights: Any, gradient: Any, *, scale: float = 1.0) -> Any:
    """The gradient at the scores, from `weights = softmax(scores, scale=scale)` and the gradient at
    those: a SparseMatrix with their pattern, or an array in the order of their values. With a
    list of weights, `gradient` has an item for each."""
    if is_batch(weights):
        if len(gradient) != len(weights):
            raise ValueError(f"there are {len(weights)} weights, but {len(gradient)} gradients")
        pairs = zip(weights, gradient, strict=True)
        return [softmax_gradient(one, its, scale=scale) for one, its in pairs]
    weights = as_matrix(weights)
    if isinstance(gradient, SparseMatrix):
        if not (
            gradient.shape == weights.shape
            and np.array_equal(gradient.indptr, weights.indptr)
            and np.array_equal(gradient.indices, weights.indices)
        ):
            raise ValueError("the gradient's pattern is not that of the weights")
        gradient = gradient.values
    elif np.shape(gradient) != (weights.nnz,):
        raise ValueError(
            f"the gradient has shape {np.shape(gradient)}, but there are {weights.nnz} weights"
        )
    handles = weights._handle, weights.with_values(gradient)._handle
    return wrap(_core.softmax_gradient(*handles, as_number(scale, "scale")))
