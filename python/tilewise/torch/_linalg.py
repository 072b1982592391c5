"""Dense products, Cholesky factors and what follows from them, with gradients.

A positive definite operand is taken to be symmetric, and gets a symmetric gradient, as in PyTorch.
Where a gradient is wanted, its factor is made once and passed beside it as a constant. Backward
passes are made of the same operators, so they can be differentiated again.
"""

from typing import Any

import torch
from torch import Tensor

from .._dense import as_flag
from .._stacks import cholesky as plain
from .._stacks import gaussian
from .._stacks.gemm import multiply_dense
from ._operator import autocast, check_floats, define

Gradients = dict[str, Tensor]


def _symmetric(x: Tensor) -> Tensor:
    return (x + x.mT) / 2


def _batch(*shapes: torch.Size) -> torch.Size:
    return torch.Size(torch.broadcast_shapes(*shapes))


def _summed_product(a: Tensor, b: Tensor, like: Tensor) -> Tensor:
    """a @ b, summed over the axes along which `like` is broadcast. Those join the inner dimension,
    so a shared matrix's gradient is one product, and no stack of them is made."""
    batch = _batch(a.shape[:-2], b.shape[:-2])
    own = (1,) * (len(batch) + 2 - like.ndim) + like.shape[:-2]
    summed = [i for i, n in enumerate(batch) if own[i] == 1 and n != 1]
    if summed:
        places = list(range(-1 - len(summed), -1))
        a, b = (
            x.expand(*batch, -1, -1).movedim(summed, places).flatten(places[0]) for x in (a, b.mT)
        )
        b = b.mT
    return _gemm_op(a, b).reshape(like.shape)


def _like_product(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty(*_batch(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], b.shape[-1])


def _row_major(result: Tensor) -> Tensor:
    """What tracers are told. A stack in lanes would give one in lanes."""
    return result.contiguous()


def _gemm(a: Tensor, b: Tensor) -> Tensor:
    return _row_major(multiply_dense(a, b, None, 1.0, 0.0))


def _gemm_backward(wanted: set[str], g: Tensor, a: Tensor, b: Tensor) -> Gradients:
    found = {"a": _summed_product(g, b.mT, a)} if "a" in wanted else {}
    return found | ({"b": _summed_product(a.mT, g, b)} if "b" in wanted else {})


def _like_first(a: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(a.shape)


def _cholesky(a: Tensor, upper: bool) -> Tensor:
    return _row_major(plain.cholesky(a, upper=upper))


def _cholesky_backward(_: set[str], g: Tensor, a: Tensor, upper: bool, factor: Tensor) -> Gradients:
    """L^-T S L^-1, where S is symmetric, with half of the lower triangle of L^T G."""
    low, g = (factor.mT, g.mT) if upper else (factor, g)
    middle = _gemm_op(low.mT, g).tril()
    middle = (middle + middle.tril(-1).mT) / 2
    half = _triangular_op(low.mT, middle, False, False)
    return {"a": _symmetric(_triangular_op(low.mT, half.mT, False, False))}


def _triangle(x: Tensor, lower: bool, unit: bool = False) -> Tensor:
    return x.tril(-unit) if lower else x.triu(int(unit))


def _solve_triangular(t: Tensor, b: Tensor, lower: bool, unit: bool) -> Tensor:
    return _row_major(plain.solve_triangular(t, b, lower=lower, unit_diagonal=unit))


def _triangular_backward(
    wanted: set[str], g: Tensor, t: Tensor, b: Tensor, lower: bool, unit: bool, x: Tensor
) -> Gradients:
    at_b = _triangular_op(t.mT, g, not lower, unit)
    found = {"t": -_triangle(_summed_product(at_b, x.mT, t), lower, unit)} if "t" in wanted else {}
    return found | ({"b": at_b.sum_to_size(b.shape)} if "b" in wanted else {})


def _solve_positive(a: Tensor, b: Tensor, factor: Tensor | None, upper: bool) -> Tensor:
    if factor is None:
        return _row_major(plain.solve_positive(a, b, upper=upper))
    return _row_major(plain.cho_solve(factor, b, lower=not upper))


def _positive_backward(
    wanted: set[str], g: Tensor, a: Tensor, b: Tensor, factor: Tensor, upper: bool, x: Tensor
) -> Gradients:
    at_b = _positive_op(a, g, factor, upper)
    found = {"a": -_symmetric(_summed_product(at_b, x.mT, a))} if "a" in wanted else {}
    return found | ({"b": at_b.sum_to_size(b.shape)} if "b" in wanted else {})


def _inverse_positive(a: Tensor, factor: Tensor | None, upper: bool) -> Tensor:
    if factor is None:
        return _row_major(plain.inverse_positive(a, upper=upper))
    return _row_major(plain.cho_inverse(factor, lower=not upper))


def _inverse_backward(_: set[str], g: Tensor, *rest: Any) -> Gradients:
    inverse = rest[-1]
    return {"a": -_symmetric(_gemm_op(_gemm_op(inverse, g), inverse))}


def _numbers(like: Tensor, shape: torch.Size) -> Tensor:
    return like.new_empty(shape, dtype=torch.promote_types(like.dtype, torch.float32))


def _logdet(a: Tensor, factor: Tensor | None, upper: bool) -> Tensor:
    result: Tensor = plain.logdet(a, upper=upper) if factor is None else plain.cho_logdet(factor)
    return result


def _logdet_backward(_: set[str], g: Tensor, a: Tensor, factor: Tensor, upper: bool) -> Gradients:
    return {"a": g[..., None, None] * _inverse_op(a, factor, upper)}


def _gaussian_form(
    x: Tensor, a: Tensor, factor: Tensor | None, upper: bool, density: bool
) -> Tensor:
    measure = gaussian.gaussian_logpdf if density else gaussian.mahalanobis_squared
    result: Tensor = measure(
        x, None, a if factor is None else factor, factored=factor is not None, upper=upper
    )
    return result


def _gaussian_backward(
    wanted: set[str], g: Tensor, x: Tensor, a: Tensor, factor: Tensor, upper: bool, density: bool
) -> Gradients:
    """With w = A^-1 x, a distance has the gradients 2 w and -w w^T."""
    w = _positive_op(a, x[..., None], factor, upper)
    g = (-g / 2 if density else g).to(x.dtype)[..., None, None]
    found = {"x": (2 * g * w)[..., 0].sum_to_size(x.shape)} if "x" in wanted else {}
    if "a" in wanted:
        found["a"] = _summed_product(-g * w, w.mT, a)
        if density:
            weights = g.sum_to_size(*a.shape[:-2], 1, 1)
            found["a"] = found["a"].addcmul(weights, _inverse_op(a, factor, upper))
    return found


def _like_solution(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return _like_product(a, b)


_gemm_op = define(_gemm, _like_product, _gemm_backward)
_cholesky_op = define(_cholesky, _like_first, _cholesky_backward, keep_result=True)
_triangular_op = define(_solve_triangular, _like_solution, _triangular_backward, keep_result=True)
_positive_op = define(_solve_positive, _like_solution, _positive_backward, keep_result=True)
_inverse_op = define(_inverse_positive, _like_first, _inverse_backward, keep_result=True)
_logdet_op = define(_logdet, lambda a, *_: _numbers(a, a.shape[:-2]), _logdet_backward)
_gaussian_op = define(
    _gaussian_form,
    lambda x, a, *_: _numbers(a, _batch(x.shape[:-1], a.shape[:-2])),
    _gaussian_backward,
)


def _factor_for_backward(a: Tensor, upper: bool, *others: Tensor) -> Tensor | None:
    differentiates = torch.is_grad_enabled() and any(x.requires_grad for x in (a, *others))
    return _cholesky_op(a.detach(), upper) if differentiates else None


def dense_matmul(a: Tensor, b: Tensor) -> Tensor:
    result, (a, b) = autocast(a, b)
    check_floats(a=a, b=b)
    c: Tensor = _gemm_op(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    c = c.squeeze([axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])
    return c if result is None else c.to(result)


def cholesky(a: Tensor, *, upper: bool = False) -> Tensor:
    """`tilewise.cholesky`, with a symmetric gradient."""
    check_floats(a=a)
    factor: Tensor = _cholesky_op(a, as_flag(upper, "upper"))
    return factor


def _as_columns(b: Tensor, vectors: bool) -> tuple[Tensor, bool]:
    vectors = as_flag(vectors, "vectors") or b.ndim == 1
    return b[..., None] if vectors else b, vectors


def solve_positive(a: Tensor, b: Tensor, *, upper: bool = False, vectors: bool = False) -> Tensor:
    """`tilewise.solve_positive`, with gradients. The one at `a` is symmetric."""
    check_floats(a=a, b=b)
    (b, vectors), upper = _as_columns(b, vectors), as_flag(upper, "upper")
    x: Tensor = _positive_op(a, b, _factor_for_backward(a, upper, b), upper)
    return x[..., 0] if vectors else x


def solve_triangular(
    l: Tensor,  # noqa: E741
    b: Tensor,
    *,
    lower: bool,
    side: str = "left",
    transpose: bool = False,
    unit_diagonal: bool = False,
    vectors: bool = False,
) -> Tensor:
    """`tilewise.solve_triangular`, with gradients. The one at `l` is zero where l is not read."""
    check_floats(l=l, b=b)
    right = plain.is_right(side)
    b, vectors = _as_columns(b, vectors)
    flipped, by_rows = as_flag(transpose, "transpose") != right, right and not vectors
    flags = as_flag(lower, "lower") != flipped, as_flag(unit_diagonal, "unit_diagonal")
    x: Tensor = _triangular_op(l.mT if flipped else l, b.mT if by_rows else b, *flags)
    return x[..., 0] if vectors else x.mT if by_rows else x


def cho_solve(l: Tensor, b: Tensor, *, lower: bool, vectors: bool = False) -> Tensor:  # noqa: E741
    """`tilewise.cho_solve`, with gradients. The one at `l` is zero where l is not read."""
    lower = as_flag(lower, "lower")
    half = solve_triangular(l, b, lower=lower, transpose=not lower, vectors=vectors)
    vectors = vectors or b.ndim == 1
    return solve_triangular(l, half, lower=lower, transpose=lower, vectors=vectors)


def inverse_positive(a: Tensor, *, upper: bool = False) -> Tensor:
    """`tilewise.inverse_positive`, with a symmetric gradient."""
    check_floats(a=a)
    inverse: Tensor = _inverse_op(a, None, as_flag(upper, "upper"))
    return inverse


def logdet(a: Tensor, *, upper: bool = False) -> Tensor:
    """`tilewise.logdet`, with a symmetric gradient."""
    check_floats(a=a)
    upper = as_flag(upper, "upper")
    result: Tensor = _logdet_op(a, _factor_for_backward(a, upper), upper)
    return result


def _measure(x: Tensor, mean: Tensor | None, a: Tensor, upper: bool, density: bool) -> Tensor:
    check_floats(x=x, mean=mean, covariance=a)
    if mean is not None and mean.shape[-1:] != x.shape[-1:]:
        raise ValueError(f"x has shape {tuple(x.shape)}, but mean {tuple(mean.shape)}")
    x, upper = x if mean is None else x - mean, as_flag(upper, "upper")
    result: Tensor = _gaussian_op(x, a, _factor_for_backward(a, upper, x), upper, density)
    return result


def mahalanobis_squared(
    x: Tensor, mean: Tensor | None, covariance: Tensor, *, upper: bool = False
) -> Tensor:
    """`tilewise.mahalanobis_squared`, with gradients at all three."""
    return _measure(x, mean, covariance, upper, density=False)


def gaussian_logpdf(
    x: Tensor, mean: Tensor | None, covariance: Tensor, *, upper: bool = False
) -> Tensor:
    """`tilewise.gaussian_logpdf`, with gradients at all three."""
    return _measure(x, mean, covariance, upper, density=True)
