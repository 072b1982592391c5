"""Inverses, distances and densities, and stacks of vectors."""

import numpy as np
import pytest
import scipy.stats
import torch

import tilewise as tw
from support import VIEWS
from test_cholesky import assert_solves, positive, spoilt


def assert_near(result, expected, dtype):
    assert result.shape == expected.shape
    assert abs(result - expected).max() <= 40 * np.finfo(dtype).eps * max(abs(expected).max(), 1)


def test_example():
    a = [[4, 2], [2, 5]]
    assert (16 * tw.inverse_positive(a)).tolist() == [[5, -2], [-2, 4]]
    assert tw.mahalanobis_squared([3, 4], [1, 1], a) == 2
    expected = scipy.stats.multivariate_normal([1, 1], a).logpdf([[3, 4], [0, 0]])
    np.testing.assert_allclose(tw.gaussian_logpdf([[3, 4], [0, 0]], [1, 1], a), expected)


SIZES = [((), 1), ((70,), 3), ((2, 19), 9), ((40,), 40), ((3,), 17), ((2,), 130), ((), 450)]


@pytest.mark.parametrize("batch, n", SIZES)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_inverses(rng, batch, n, dtype):
    a = positive(rng, batch, n, dtype)
    expected, low = np.linalg.inv(a.astype(float)), np.linalg.cholesky(a.astype(float))
    for lower in True, False:
        first, second = (VIEWS[i] for i in rng.integers(len(VIEWS), size=2))
        factor = first(spoilt((low if lower else low.mT).astype(dtype), lower))
        given = second(spoilt(a, lower))
        for inverse in (
            tw.cho_inverse(factor, lower=lower, out=second(np.zeros_like(a))),
            tw.inverse_positive(given, upper=not lower, out=given),
        ):
            assert_near(inverse, expected, dtype)
            assert np.array_equal(inverse, inverse.mT)


@pytest.mark.parametrize(
    "of_x, of_mean, of_a",
    [
        ((), (), ()),
        ((500,), None, ()),
        ((70,), (70,), (70,)),
        ((90, 1), (5,), (5,)),
        ((3, 1), (40,), (40,)),
        ((2,), (50, 2), (50, 1)),
        ((), (45,), ()),
        ((), None, (4, 9)),
    ],
)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_distances_and_densities(rng, of_x, of_mean, of_a, dtype):
    for n in 1, 3, 18, 70:
        a, x = positive(rng, of_a, n, dtype), rng.standard_normal((*of_x, n)).astype(dtype)
        mean = None if of_mean is None else rng.standard_normal((*of_mean, n)).astype(dtype)
        exact, d = a.astype(float), x.astype(float) - (0 if mean is None else mean)
        squared = np.einsum("...i,...ij,...j->...", d, np.linalg.inv(exact), d)
        density = -(squared + np.linalg.slogdet(2 * np.pi * exact)[1]) / 2
        view, upper = VIEWS[rng.integers(len(VIEWS))], bool(rng.integers(2))
        factor = np.linalg.cholesky(exact, upper=upper).astype(dtype)
        for matrices, factored in (a, False), (factor, True):
            operands = view(x), mean, view(spoilt(matrices, not upper))
            options = {"factored": factored, "upper": upper}
            assert_near(tw.mahalanobis_squared(*operands, **options), squared, dtype)
            assert_near(tw.gaussian_logpdf(*operands, **options), density, dtype)


@pytest.mark.parametrize("n", [4, 90])
def test_vectors_are_never_taken_for_a_matrix(rng, n):
    a, b = positive(rng, (n,), n), rng.standard_normal((n, n))
    low = np.linalg.cholesky(a)
    for x in tw.solve_positive(a, b, vectors=True), tw.cho_solve(low, b, lower=True, vectors=True):
        assert_solves(a, x[..., None], b[..., None])
    x = tw.solve_triangular(low, b, lower=True, side="right", vectors=True)
    assert_solves(low.mT, x[..., None], b[..., None])
    assert tw.solve_positive(a, b).shape == (n, n, n)
    expected = tw.solve_positive(a[0], b.T).T
    np.testing.assert_allclose(tw.solve_positive(a[0], b, vectors=True, out=b), expected, 0, 1e-14)


@pytest.mark.parametrize("n", [17, 33, 200])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_few_right_hand_sides(rng, n, dtype):
    low = np.linalg.cholesky(positive(rng, (), n)).astype(dtype)
    for case in range(16):
        lower, transpose, by_columns, several = (bool(case >> bit & 1) for bit in range(4))
        t, b = low if lower else low.T, rng.standard_normal((n, 1 + several)).astype(dtype)
        given = np.array(spoilt(t, lower), order="F" if by_columns else "C")
        x = tw.solve_triangular(given, b, lower=lower, transpose=transpose)
        assert_solves(t.T if transpose else t, x, b)


@pytest.mark.parametrize("n", [3, 70])
def test_bad_matrices_are_named(rng, n):
    a = positive(rng, (30,), n)
    low, x = np.linalg.cholesky(a), np.ones(n)
    a[21, 2, 2], low[21, 2, 2] = -1, 0
    for call in lambda: tw.inverse_positive(a), lambda: tw.gaussian_logpdf(x, x, a):
        with pytest.raises(tw.LinAlgError, match="matrix 21 is not positive definite: pivot 3"):
            call()
    with pytest.raises(tw.LinAlgError, match="matrix 21 is singular: pivot 3"):
        tw.cho_inverse(low, lower=True)
    with pytest.raises(tw.LinAlgError, match="matrix 21 is singular: pivot 3"):
        tw.mahalanobis_squared(x, None, low, factored=True)


def test_nothing_to_do():
    for shape in (0, 0), (3, 0, 0), (0, 4, 4):
        assert tw.inverse_positive(np.ones(shape)).shape == shape
    assert tw.gaussian_logpdf(np.ones((0, 3)), None, np.eye(3)).shape == (0,)
    assert tw.gaussian_logpdf(np.ones((50, 0)), None, np.eye(0)).tolist() == [0] * 50
    assert tw.mahalanobis_squared(np.ones(0), np.ones(0), np.ones((2, 0, 0))).tolist() == [0, 0]


def test_tensors():
    a, x = 4 * torch.eye(2, dtype=torch.bfloat16), torch.ones(3, 2, dtype=torch.bfloat16)
    assert torch.equal(tw.inverse_positive(a), a / 16)
    assert torch.equal(tw.mahalanobis_squared(x, None, a), torch.full((3,), 0.5))


@pytest.mark.parametrize(
    "x, mean, message",
    [
        (np.ones(2), None, r"covariance has shape \(4, 3, 3\) and x \(2,\)"),
        (np.ones(3), np.ones(1), r"mean must be \(..., N\)"),
        (np.ones((5, 3)), None, "broadcast"),
        (1.0, None, r"x \(\)"),
    ],
)
def test_refusals(x, mean, message):
    with pytest.raises(ValueError, match=message):
        tw.gaussian_logpdf(x, mean, np.tile(np.eye(3), (4, 1, 1)))
