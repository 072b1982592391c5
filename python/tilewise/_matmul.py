"""Sparse x dense."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

from numpy.typing import DTypeLike

from . import _core
from ._borrowed import borrow_matrix
from ._dense import (
    CODES,
    as_input,
    float_dtype,
    is_sparse,
)
from ._epilogue import Activation, Norm, epilogue_of
from ._formats import COMPRESSED
from ._options import Options, translate
from ._plan import Plan, count_of, run_checked
from ._product import Multiplier, convert_and_multiply, multiply
from ._sparse import SparseMatrix, as_matrix, is_batch, refuse_two_sparse
from ._stacks.gemm import multiply_dense

_ONE, _ZERO = 1.0, 0.0  # known by identity, which is quick, and which no tensor passes


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    alpha: float = _ONE,
    beta: float = _ZERO,
    bias: Any = None,
    activation: Activation = None,
    scale: Any = None,
    residual: Any = None,
    gate: Any = None,
    norm: Norm | None = None,
    out_dtype: DTypeLike | None = None,
) -> Any:
    """norm(activation(alpha * scale * a @ b + bias + beta * out + residual) * gate), where one of a
    and b is sparse.

    The dense operand is a NumPy array or a PyTorch tensor with any strides, and the result is of
    the same kind. Axes before its last two are a batch. `bias`, `scale` and `norm`, a `Norm`, run
    along the dimension that the sparse operand gives. `residual` and `gate` have the result's
    shape. `activation` is "relu", "gelu", "gelu_tanh", "silu", or a pair (min, max) to clamp to,
    where None is no limit. `out_dtype` rounds or widens the result, and is then the type of `out`
    and of the epilogue's operands too.

    A SciPy or PyTorch matrix is read in place, and nothing is kept. A SparseMatrix is planned once
    its products would have repaid that.
    A list of SparseMatrix gives each item of the dense operand's first axis a matrix of its own.

    Two dense operands broadcast as in NumPy, and take only `out`, `alpha` and `beta`.
    """
    if isinstance(a, SparseMatrix):
        by, dense = a._left, b
    elif isinstance(b, SparseMatrix):
        by, dense = b._right, a
    elif type(a) in COMPRESSED or is_sparse(a):
        by, dense = borrow_matrix(a, _core.LEFT), b
    elif is_sparse(b):
        by, dense = borrow_matrix(b, _core.RIGHT), a
    elif is_batch(a) or is_batch(b):
        dense = b if is_batch(a) else a
        by = _for_each([w._left for w in a] if is_batch(a) else [w._right for w in b], dense)
    else:
        extras = bias, activation, scale, residual, gate, norm, out_dtype
        if any(x is not None for x in extras):
            raise TypeError("a product of two dense operands takes only out, alpha and beta")
        return multiply_dense(a, b, out, alpha, beta)
    plain = bias is None and activation is None and alpha is _ONE and beta is _ZERO
    plain = plain and scale is None and residual is None and gate is None and norm is None
    epilogue = (
        None if plain else epilogue_of(alpha, beta, bias, activation, scale, residual, gate, norm)
    )
    if out_dtype is not None:
        by = by._replace(result=float_dtype(out_dtype, "out_dtype"))
    elif _core.multiply(by.handle, by.side, dense, out, epilogue, None, False):  # saves a call
        return out
    if isinstance(dense, SparseMatrix):
        refuse_two_sparse()
    return (multiply if out is None else convert_and_multiply)(by, dense, out, epilogue)


def _for_each(each: list[Multiplier], dense: Any) -> Multiplier:
    if len({(by.shape, by.dtype) for by in each}) > 1:
        raise ValueError("the matrices of a batch must have one shape and type")
    shape = as_input(dense, "the dense operand").shape
    if len(shape) < 3 or shape[0] != len(each):
        raise ValueError(f"the dense operand has shape {shape}, but must be a batch of {len(each)}")
    return each[0]._replace(handle=tuple(by.handle for by in each))


class MatmulPlan(Plan):
    """A product with one sparse matrix's values, for dense operands of one shape and type."""

    def __init__(self, handle: "_core.Plan", by: Multiplier) -> None:
        super().__init__(handle)
        self._by = by._replace(handle=handle, planned=True)

    def __call__(
        self,
        dense: Any,
        *,
        out: Any = None,
        alpha: float = _ONE,
        beta: float = _ZERO,
        bias: Any = None,
        activation: Activation = None,
        scale: Any = None,
        residual: Any = None,
        gate: Any = None,
        norm: Norm | None = None,
    ) -> Any:
        """The planned matrix's product with a dense operand. The options are `matmul`'s."""
        plain = bias is None and activation is None and alpha is _ONE and beta is _ZERO
        if plain and scale is None and residual is None and gate is None and norm is None:
            return multiply(self._by, dense, out, None)
        epilogue = epilogue_of(alpha, beta, bias, activation, scale, residual, gate, norm)
        return multiply(self._by, dense, out, epilogue)

    def check(self, dense: Any, *, tile_bytes: int | None = None) -> tuple[Any, dict[str, int]]:
        """Runs tile by tile, with each tile's memory capped at `tile_bytes` or else the target's.
        Returns the result, and the counts to compare with `report()`."""
        return run_checked(
            lambda counts: multiply(self._by._replace(counts=counts), dense, None, None), tile_bytes
        )


def plan_matmul(
    a: Any,
    n: int,
    *,
    side: str = "left",
    batch: int | Sequence[int] = (),
    dtype: DTypeLike | None = None,
    out_dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> MatmulPlan:
    """Plans `a @ b` for a b of n columns or, with side="right", `x @ a` for an x of n rows.

    The plan is made for row-major operands with the leading axes `batch`, and is right for any.

    The options are `target`, `effort` ("measure" times the model's best few candidates),
    `partials`, `memory_proportion`, `reorder`, `trace` (the report lists every candidate) and a
    ready-made `partition`. `block_size`, `strips`, `kernel`, `passes`, `n_split`, `k_split`,
    `bands`, `panel` and `block_rows` pin a choice, under the name that `report()` gives it.
    `kernel` may be just a family, such as "sparse", "direct" or "dense".
    """
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    matrix, n = as_matrix(a), count_of(n, "n")
    by = matrix._left if side == "left" else matrix._right
    if dtype is not None:
        by = by._replace(dtype=float_dtype(dtype))
    items = math.prod(
        count_of(i, "batch") for i in (batch if isinstance(batch, Sequence) else [batch])
    )
    rows, columns = matrix.shape
    shapes = ((columns, n), (rows, n)) if side == "left" else ((n, rows), (n, columns))
    if out_dtype is not None:
        by = by._replace(result=float_dtype(out_dtype, "out_dtype"))
    types = by.dtype, by.dtype if by.result is None else by.result
    items = count_of(items, "batch")
    b, c = ((CODES[own], (items, *shape)) for own, shape in zip(types, shapes, strict=True))
    return MatmulPlan(_core.plan_matmul(matrix._handle, by.side, b, c, translate(options)), by)
