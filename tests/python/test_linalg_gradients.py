"""Dense products, factors, solves and reductions against PyTorch's own gradients."""

import itertools

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import tilewise as tw
import tilewise.torch as twt


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def definite(root):
    return root @ root.mT + torch.eye(root.shape[-1])


def assert_like(ours, theirs, *inputs):
    """The same values, and the same gradients."""
    results = ours(*inputs), theirs(*inputs)
    assert_close(*results)
    weights = torch.randn_like(results[0])
    assert_close(*(torch.autograd.grad(y, inputs, weights) for y in results))


def assert_differentiable(function, *inputs):
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize(
    "left, right",
    [
        ((2, 3, 4), (2, 4, 5)),
        ((3, 4), (2, 6, 4, 5)),
        ((2, 1, 3, 4), (6, 4, 5)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((0, 3, 4), (4, 5)),
    ],
)
def test_matmul(left, right):
    assert_like(twt.matmul, torch.matmul, leaf(*left), leaf(*right))
    assert_differentiable(twt.matmul, leaf(*left), leaf(*right))


def density(x, mean, a):
    return torch.distributions.MultivariateNormal(mean, a).log_prob(x)


def solved(a, b):
    return torch.cholesky_solve(b, torch.linalg.cholesky(a))


POSITIVE = {
    "cholesky": (twt.cholesky, torch.linalg.cholesky),
    "upper": (
        lambda a: twt.cholesky(a, upper=True),
        lambda a: torch.linalg.cholesky(a, upper=True),
    ),
    "logdet": (twt.logdet, torch.logdet),
    "inverse": (twt.inverse_positive, lambda a: torch.cholesky_inverse(torch.linalg.cholesky(a))),
    "solve": (twt.solve_positive, solved, (3, 1, 4, 2)),
    "vectors": (
        lambda a, b: twt.solve_positive(a, b, upper=True, vectors=True),
        lambda a, b: solved(a, b[..., None])[..., 0],
        (2, 4),
    ),
    "density": (
        lambda a, x, mean: twt.gaussian_logpdf(x, mean, a),
        lambda a, x, mean: density(x, mean, a),
        (5, 1, 4),
        (2, 4),
    ),
    "distance": (
        lambda a, x: twt.mahalanobis_squared(x, None, a),
        lambda a, x: solved(a, x[:, None])[..., 0] @ x,
        (4,),
    ),
}


@pytest.mark.parametrize("name", POSITIVE)
def test_positive_definite_operands(name):
    ours, theirs, *shapes = POSITIVE[name]
    root, rest = leaf(2, 4, 4), [leaf(*shape) for shape in shapes]
    assert_like(ours, theirs, definite(root).detach().requires_grad_(), *rest)
    assert_differentiable(lambda root, *rest: ours(definite(root), *rest), root, *rest)
    with torch.no_grad():
        assert_close(ours(definite(root), *rest), theirs(definite(root), *rest))


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("right", [True, False])
def test_triangles(lower, right):
    t = (leaf(2, 1, 3, 3) / 4 + 2 * torch.eye(3)).detach().requires_grad_()
    for transpose, unit in itertools.product([True, False], repeat=2):
        options = {"lower": lower, "side": "right" if right else "left", "transpose": transpose}

        def ours(t, b, options=options | {"unit_diagonal": unit}):
            return twt.solve_triangular(t, b, **options)

        def theirs(t, b, upper=lower == transpose, transpose=transpose, unit=unit):
            t = t.mT if transpose else t
            return torch.linalg.solve_triangular(
                t, b, upper=upper, left=not right, unitriangular=unit
            )

        assert_like(ours, theirs, t, leaf(4, 3, 3))
        b = leaf(3)
        assert_close(
            ours(t, b), tw.solve_triangular(t.detach(), b.detach(), **options, unit_diagonal=unit)
        )
    assert_differentiable(ours, t, leaf(4, 3, 3))
    b = leaf(3) if right else leaf(4, 3, 2)
    assert_close(
        twt.cho_solve(t, b, lower=lower), tw.cho_solve(t.detach(), b.detach(), lower=lower)
    )
    assert_differentiable(lambda t, b: twt.cho_solve(t, b, lower=lower), t, b)


REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "logsumexp": torch.logsumexp,
    "sum_squares": lambda x, axes: x.square().sum(axes),
    "prod": lambda x, axes: x.prod(axes[1]).prod(axes[0]),
}


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduce(op):
    ties_and_zeros = leaf(3, 4, 2).round().detach().requires_grad_()
    assert_like(
        lambda x: twt.reduce(x, op, (0, -1)), lambda x: REDUCTIONS[op](x, (0, 2)), ties_and_zeros
    )
    assert_differentiable(lambda x: twt.reduce(x, op, 1, keepdims=True), leaf(3, 4, 2))
    assert gradcheck(lambda x: twt.reduce(x, op), leaf(2, 2))
    assert gradcheck(lambda x: twt.reduce(x, op), leaf())


def test_compiled():
    def loss(root, x):
        a = twt.matmul(root, root.mT) + torch.eye(3)
        low, shared = twt.cholesky(a), twt.matmul(x, root[0])
        y = twt.solve_positive(a, x, vectors=True) + twt.cho_solve(
            low, shared, lower=True, vectors=True
        )
        z = twt.solve_triangular(low, twt.inverse_positive(a), lower=True)
        terms = twt.logdet(a) + twt.gaussian_logpdf(y, x, a) + twt.reduce(z, "max", (1, 2))
        return twt.reduce(terms, "logsumexp")

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    for count in 5, 7:
        assert_like(compiled, loss, leaf(count, 3, 3), leaf(count, 3))


def test_fakes_agree_with_results():
    in_lanes = definite(leaf(20, 3, 3)).detach().permute(1, 2, 0).contiguous().permute(2, 0, 1)
    ops = torch.ops.tilewise
    for op, *arguments in (
        (ops.gemm, in_lanes, in_lanes),
        (ops.cholesky, in_lanes, False),
        (ops.solve_positive, in_lanes, in_lanes, None, False),
        (ops.logdet, in_lanes.bfloat16(), None, False),
    ):
        torch.library.opcheck(op.default, tuple(arguments), test_utils="test_faketensor")


def test_16_bits():
    a, x = (2 * torch.eye(3)).bfloat16().requires_grad_(), torch.ones(3).bfloat16()
    (twt.logdet(a) + twt.gaussian_logpdf(x, None, a)).backward()
    assert torch.equal(a.grad, (torch.eye(3) / 4 + 1 / 8).bfloat16())


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda x: twt.cholesky(-definite(x)), tw.LinAlgError, "not positive definite"),
        (lambda x: twt.matmul(x, x.float()), TypeError, "do not mix"),
        (lambda x: twt.matmul(x, x[:2]), ValueError, r"a has shape \(3, 3\) and b \(2, 3\)"),
        (lambda x: twt.logdet(x.detach().numpy()), TypeError, "dense tensor"),
        (lambda x: twt.gaussian_logpdf(x, x[:, :1], x), ValueError, r"mean \(3, 1\)"),
        (lambda x: twt.reduce(x, "any"), ValueError, "with a gradient"),
        (lambda x: twt.reduce(x, "sum", (0, -2)), ValueError, "different axes"),
        (lambda x: twt.reduce(x, "sum", True), TypeError, "whole number"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(leaf(3, 3))
