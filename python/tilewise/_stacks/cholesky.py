"""Cholesky factors and triangular solves, over stacks of matrices."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._dense import (
    CODES,
    F32,
    F64,
    Array,
    as_flag,
    as_tensor,
    empty,
    float_dtype,
    floats_alike,
    hand_back,
    is_tensor,
    result_in,
)
from .._plan import Plan, TargetLike, count_of, open_target, pin, run_checked
from .operands import Shape, apart, broadcast, stack_in

_STRATEGIES = {None: 0, "lanes": 1, "whole": 2, "dealt": 3}


def _floats(a: Any, name: str) -> Array:
    return a if type(a) is np.ndarray and a.dtype in CODES else floats_alike(**{name: a})[0]


def _shape_of_solution(a: Array, b: Array) -> Shape:
    return broadcast(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]


def _solution_in(
    out: Any, a: Array, b: Array, like: Any, vectors: bool, right: bool = False
) -> tuple[Array, Array, Array]:
    """The result, and it and b as the library takes them: vectors as columns, or from the right as
    rows."""
    if not (as_flag(vectors, "vectors") and b.ndim > 1):
        x = stack_in(out, _shape_of_solution(a, b), like, b, a)
        return x, x, b
    x = result_in(out, broadcast(a.shape[:-2], b.shape[:-1]) + b.shape[-1:], b.dtype, like)
    axis = -2 if right and x.ndim else -1
    return x, np.expand_dims(x, axis), np.expand_dims(b, axis)


def _logdets_for(a: Array, like: Any) -> Array:
    return empty(a.shape[:-2], F64 if a.dtype == F64 else F32, like)


def _numbers(result: Array, like: Any) -> Any:
    return hand_back(result, None, like) if is_tensor(like) else result[()]


def _factor(
    plan: "_core.Plan | None",
    a: Any,
    upper: bool,
    out: Any,
    with_info: bool,
    counts: Array | None = None,
) -> Any:
    upper, matrices = as_flag(upper, "upper"), _floats(a, "a")
    factor = stack_in(out, matrices.shape, a, matrices)
    info = empty(matrices.shape[:-2], np.dtype(np.int32), a) if with_info else None
    if out is not None:
        matrices = apart(matrices, factor, replaces=True)
    try:
        _core.cholesky((upper, matrices, factor, info, None, None, None), plan, counts)
    finally:
        result = hand_back(factor, out, a)
    return result if info is None else (result, hand_back(info, None, a))


def cholesky(a: Any, *, upper: bool = False, out: Any = None) -> Any:
    """The lower L with L @ L.mT == a for each matrix of [..., N, N], or with `upper` its transpose.

    Only that triangle of `a` is read, and the factor's other one is zero. `out=a` works in place. A
    matrix that is not positive definite raises LinAlgError, after all of `out` has been written.
    """
    return _factor(None, a, upper, out, with_info=False)


def cholesky_ex(a: Any, *, upper: bool = False, out: Any = None) -> tuple[Any, Any]:
    """The factors, and LAPACK's info for each: 0, or the number, from 1, of the first pivot that is
    not positive. Such a factor holds NaN from that pivot on."""
    factor, info = _factor(None, a, upper, out, with_info=True)
    return factor, info


def _factor_and_solve(
    plan: "_core.Plan | None",
    a: Any,
    b: Any,
    upper: bool,
    out: Any,
    vectors: bool,
    factor: bool,
    logdet: bool,
) -> Any:
    upper = as_flag(upper, "upper")
    factor, logdet = as_flag(factor, "return_factor"), as_flag(logdet, "return_logdet")
    matrices, sides = floats_alike(a=a, b=b)
    like = None if matrices is a and sides is b else b if is_tensor(b) else a
    result, x, sides = _solution_in(out, matrices, sides, like, vectors)
    factors = stack_in(None, matrices.shape, a, matrices) if factor else None
    logdets = _logdets_for(matrices, a) if logdet else None
    if out is not None:
        matrices, sides = apart(matrices, x), apart(sides, x, replaces=True)
    try:
        _core.cholesky((upper, matrices, factors, None, logdets, sides, x), plan, None)
    finally:
        results = [hand_back(result, out, like)]
    results += [] if factors is None else [hand_back(factors, None, a)]
    results += [] if logdets is None else [_numbers(logdets, a)]
    return tuple(results) if factor or logdet else results[0]


def solve_positive(
    a: Any,
    b: Any,
    *,
    upper: bool = False,
    out: Any = None,
    vectors: bool = False,
    return_factor: bool = False,
    return_logdet: bool = False,
) -> Any:
    """The x with a @ x == b, for positive definite `a`: factors and solves in one pass.

    `b` is a vector [N], or [..., N, K] with leading axes that broadcast against a's. With `vectors`
    it is a stack of vectors, [..., N]. The factor and the log-determinant follow x in a tuple, in
    that order, if they are asked for.
    """
    return _factor_and_solve(None, a, b, upper, out, vectors, return_factor, return_logdet)


def logdet(a: Any, *, upper: bool = False) -> Any:
    """The logarithm of each positive definite matrix's determinant, in float32 or float64."""
    matrices = _floats(a, "a")
    logdets = _logdets_for(matrices, a)
    _core.cholesky((as_flag(upper, "upper"), matrices, None, None, logdets, None, None), None, None)
    return _numbers(logdets, a)


def cho_logdet(l: Any) -> Any:  # noqa: E741
    """The logarithm of each matrix's determinant, from its Cholesky factor, lower or upper."""
    factors = _floats(l, "l")
    logdets = _logdets_for(factors, l)
    _core.cho_logdet(factors, logdets)
    return _numbers(logdets, l)


def _invert(a: Any, upper: bool, out: Any, factored: bool) -> Any:
    matrices = _floats(a, "l" if factored else "a")
    inverse = stack_in(out, matrices.shape, a, matrices)
    try:
        _core.invert(
            matrices if out is None else apart(matrices, inverse), upper, factored, inverse
        )
    finally:
        result = hand_back(inverse, out, a)
    return result


def inverse_positive(a: Any, *, upper: bool = False, out: Any = None) -> Any:
    """The whole, symmetric inverse of each positive definite matrix."""
    return _invert(a, as_flag(upper, "upper"), out, factored=False)


def cho_inverse(l: Any, *, lower: bool, out: Any = None) -> Any:  # noqa: E741
    """The whole, symmetric inverse of each positive definite matrix, from its Cholesky factor."""
    return _invert(l, not as_flag(lower, "lower"), out, factored=True)


def _unrepeated(x: Any) -> Any:
    """Without the leading axes' repeats by a stride of 0, which a cast would fill in."""
    if type(x) is not np.ndarray or all(x.strides):
        return x
    return x[(*(slice(None if stride else 1) for stride in x.strides[:-2]), ...)]


def _solve(
    triangle: Any, b: Any, lower: bool, out: Any, vectors: bool, *options: tuple[int, bool, bool]
) -> Any:
    matrices, sides = floats_alike(l=_unrepeated(triangle), b=b)
    if type(triangle) is np.ndarray and matrices.shape != triangle.shape:
        matrices = np.broadcast_to(matrices, triangle.shape)
    like = None if matrices is triangle and sides is b else b if is_tensor(b) else triangle
    right = bool(options) and options[0][0] == _core.RIGHT
    result, x, sides = _solution_in(out, matrices, sides, like, vectors, right)
    if out is not None:
        matrices, sides = apart(matrices, x), apart(sides, x, replaces=True)
    try:
        _core.solve(matrices, as_flag(lower, "lower"), sides, x, *options)
    finally:
        back = hand_back(result, out, like)
    return back


def is_right(side: str) -> bool:
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    return side == "right"


def solve_triangular(
    l: Any,  # noqa: E741
    b: Any,
    *,
    lower: bool,
    side: str = "left",
    transpose: bool = False,
    unit_diagonal: bool = False,
    vectors: bool = False,
    out: Any = None,
) -> Any:
    """The x with t @ x == b, or x @ t == b from the right; t is l's triangle or its transpose.

    `b` is a vector [N], or matrices with leading axes that broadcast against l's, or with `vectors`
    a stack of vectors, [..., N]. A triangle that they share is not copied. `out=b` works in place.
    A zero on the diagonal raises LinAlgError.
    """
    flags = as_flag(transpose, "transpose"), as_flag(unit_diagonal, "unit_diagonal")
    return _solve(
        l, b, lower, out, vectors, (_core.RIGHT if is_right(side) else _core.LEFT, *flags)
    )


def cho_solve(l: Any, b: Any, *, lower: bool, vectors: bool = False, out: Any = None) -> Any:  # noqa: E741
    """The x with a @ x == b, from a's factor. The shapes are those of `solve_triangular`."""
    return _solve(l, b, lower, out, vectors)


class CholeskyPlan(Plan):
    """Cholesky factors and solves, for a fixed order, number of matrices and type."""

    def __init__(self, handle: "_core.Plan", upper: bool, for_torch: bool) -> None:
        super().__init__(handle)
        self._upper, self._for_torch = upper, for_torch

    def __call__(self, a: Any, *, out: Any = None) -> Any:
        """The matrices' factors, as `cholesky` gives them."""
        return _factor(self._handle, a, self._upper, out, with_info=False)

    def ex(self, a: Any, *, out: Any = None) -> tuple[Any, Any]:
        """The factors and LAPACK's info for each, as `cholesky_ex` gives them."""
        factor, info = _factor(self._handle, a, self._upper, out, with_info=True)
        return factor, info

    def solve(
        self,
        a: Any,
        b: Any,
        *,
        out: Any = None,
        vectors: bool = False,
        return_factor: bool = False,
        return_logdet: bool = False,
    ) -> Any:
        """`solve_positive`, for as many right-hand sides as were planned."""
        return _factor_and_solve(
            self._handle, a, b, self._upper, out, vectors, return_factor, return_logdet
        )

    def check(self, a: Any, *, tile_bytes: int | None = None) -> tuple[Any, dict[str, int]]:
        """Runs tile by tile, and gives the factors with the bytes that were moved and held."""
        return run_checked(
            lambda counts: _factor(self._handle, a, self._upper, None, False, counts), tile_bytes
        )

    def empty(self) -> Any:
        """An uninitialised input, or output, with strides that the plan need not transpose. It is
        a PyTorch tensor if the plan was made from one."""
        array = _core.create_cholesky_input(self._handle)
        return as_tensor(array) if self._for_torch else array


def plan_cholesky(
    a: Any,
    b: Any = None,
    *,
    dtype: DTypeLike | None = None,
    upper: bool = False,
    target: TargetLike = "host",
    strategy: str | None = None,
    block_size: int | None = None,
    trace: bool = False,
) -> CholeskyPlan:
    """Plans for matrices like `a`, and for any right-hand sides like `b`.

    Each is an array, or a shape as a tuple; `dtype` defaults to a's, or float32. `strategy` pins
    "lanes", "whole" or "dealt". `block_size` is rounded up to whole vectors.
    """
    if strategy not in _STRATEGIES:
        raise ValueError(f'strategy must be "lanes", "whole" or "dealt", not {strategy!r}')
    given = {name: x for name, x in (("a", a), ("b", b)) if name == "a" or x is not None}
    arrays = {name: x for name, x in given.items() if not isinstance(x, tuple)}
    natural = floats_alike(**arrays)[0].dtype if arrays else F32
    element = np.empty((), natural if dtype is None else float_dtype(dtype))
    matrices, *rest = (
        np.broadcast_to(element, [count_of(n, f"a length of {name}") for n in _shape_of(x)])
        for name, x in given.items()
    )
    sides = rest[0] if rest else None
    x = None if sides is None else np.broadcast_to(element, _shape_of_solution(matrices, sides))
    handle = _core.plan_cholesky(
        (as_flag(upper, "upper"), matrices, None, None, None, sides, x),
        open_target(target),
        pin(block_size, "block_size"),
        _STRATEGIES[strategy],
        as_flag(trace, "trace"),
    )
    return CholeskyPlan(handle, upper, is_tensor(a))


def _shape_of(x: Any) -> tuple[int, ...]:
    return x if isinstance(x, tuple) else tuple(np.shape(x))
