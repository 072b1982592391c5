"""Sparse x dense."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from . import _core
from ._dense import CODES, float_dtype, is_sparse
from ._plan import (
    Plan,
    TargetLike,
    count_of,
    effort_code,
    open_target,
    pin,
    proportion_of,
    run_checked,
)
from ._product import Activation, Multiplier, convert_and_multiply, epilogue_of, multiply
from ._sparse import SparseMatrix, as_matrix, refuse_two_sparse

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
) -> Any:
    """activation(alpha * a @ b + beta * out + bias), where one of a and b is sparse.

    The dense operand is a NumPy array or a PyTorch tensor with any strides, and the result is of
    the same kind. Axes before its last two are a batch. `bias` runs along the dimension that the
    sparse operand gives. `activation` is "relu", or a pair (min, max) to clamp to, where None is no
    limit.

    A SparseMatrix keeps its plans. A SciPy or PyTorch matrix is converted and planned every time.
    """
    if isinstance(a, SparseMatrix):
        by, dense = a._left, b
    elif isinstance(b, SparseMatrix):
        by, dense = b._right, a
    elif is_sparse(a):
        by, dense = SparseMatrix(a)._left, b
    elif is_sparse(b):
        by, dense = SparseMatrix(b)._right, a
    else:
        raise TypeError("neither operand is sparse: make one a SparseMatrix")
    plain = bias is None and activation is None and alpha is _ONE and beta is _ZERO
    epilogue = None if plain else epilogue_of(alpha, beta, bias, activation)
    if _core.multiply(by.handle, by.side, dense, out, epilogue, None):  # saves a Python call
        return out
    if isinstance(dense, SparseMatrix):
        refuse_two_sparse()
    return (multiply if out is None else convert_and_multiply)(by, dense, out, epilogue)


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
        alpha: float = 1.0,
        beta: float = 0.0,
        bias: Any = None,
        activation: Activation = None,
    ) -> Any:
        """As `matmul`."""
        return multiply(self._by, dense, out, epilogue_of(alpha, beta, bias, activation))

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
    partials: DTypeLike | None = None,
    target: TargetLike = "host",
    effort: str = "estimate",
    memory_proportion: float | None = None,
    reorder: bool = True,
    trace: bool = False,
    block_size: int | None = None,
    kernel: str | None = None,
    passes: int | None = None,
    n_split: int | None = None,
    k_split: int | None = None,
    bands: int | None = None,
    panel: int | None = None,
    block_rows: int | None = None,
) -> MatmulPlan:
    """Plans `a @ b` for a b of n columns or, with side="right", `x @ a` for an x of n rows.

    The plan is made for row-major operands with the leading axes `batch`, and is right for any.
    `effort="measure"` times the model's best few candidates. `trace` lists them all in the report.
    The options from `block_size` on pin a choice, under the name that `report()` gives it; `kernel`
    may also be just a family: "sparse", "direct" or "dense".
    """
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    matrix, n = as_matrix(a), count_of(n, "n", bits=41)
    by = matrix._left if side == "left" else matrix._right
    if dtype is not None:
        by = by._replace(dtype=float_dtype(dtype))
    items = math.prod(
        count_of(i, "batch") for i in (batch if isinstance(batch, Sequence) else [batch])
    )
    rows, columns = matrix.shape
    shapes = ((columns, n), (rows, n)) if side == "left" else ((n, rows), (n, columns))
    b, c = ((CODES[by.dtype], (count_of(items, "batch", bits=41), *shape)) for shape in shapes)
    pins = (
        pin(block_size, "block_size"),
        pin(passes, "passes"),
        pin(n_split, "n_split"),
        pin(k_split, "k_split"),
        pin(bands, "bands"),
        pin(panel, "panel"),
        pin(block_rows, "block_rows"),
    )
    handle = _core.plan_matmul(
        matrix._handle,
        by.side,
        b,
        c,
        0 if partials is None else CODES[float_dtype(partials, "partials")],
        open_target(target),
        effort_code(effort),
        proportion_of(memory_proportion),
        reorder,
        trace,
        kernel,
        pins,
    )
    return MatmulPlan(handle, by)
