"""Distances and log-densities under stacks of Gaussians."""

from typing import Any

import numpy as np

from .. import _core
from .._dense import F32, F64, as_flag, floats_alike, hand_back, is_tensor, result_in
from .operands import apart, broadcast


def _measure(
    x: Any, mean: Any, covariance: Any, factored: bool, upper: bool, out: Any, densities: bool
) -> Any:
    given = {"covariance": covariance, "x": x} | ({} if mean is None else {"mean": mean})
    arrays = floats_alike(**given)
    like = next(filter(is_tensor, given.values()), None)
    shape = arrays[0].shape[:-2]
    for vectors in arrays[1:]:
        shape = broadcast(shape, vectors.shape[:-1])
    result = result_in(out, shape, F64 if arrays[0].dtype == F64 else F32, like)
    matrices, points, *rest = arrays if out is None else (apart(y, result) for y in arrays)
    flags = as_flag(upper, "upper"), as_flag(factored, "factored")
    try:
        _core.gaussian(matrices, *flags, rest[0] if rest else None, points, result, densities)
    finally:
        back = hand_back(result, out, like)
    return back[()] if out is None and isinstance(back, np.ndarray) else back


def mahalanobis_squared(
    x: Any,
    mean: Any,
    covariance: Any,
    *,
    factored: bool = False,
    upper: bool = False,
    out: Any = None,
) -> Any:
    """(x - mean) @ inv(covariance) @ (x - mean) for each vector, in float32 or float64.

    `x` and `mean` are [..., N] and `covariance` is [..., N, N], and their leading axes broadcast.
    `mean` may be None, for zero. With `factored`, `covariance` holds Cholesky factors. Only the
    lower triangle is read, or with `upper` the other.
    """
    return _measure(x, mean, covariance, factored, upper, out, densities=False)


def gaussian_logpdf(
    x: Any,
    mean: Any,
    covariance: Any,
    *,
    factored: bool = False,
    upper: bool = False,
    out: Any = None,
) -> Any:
    """The logarithm of the normal density at each vector. The arguments are those of
    `mahalanobis_squared`."""
    return _measure(x, mean, covariance, factored, upper, out, densities=True)
