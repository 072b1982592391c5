"""The epilogue's edges. differential.py tries its combinations."""

import numpy as np
import pytest

import differential
import tilewise as tw
from support import ACTIVATIONS, random_sparse


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu"])
def test_activations_over_the_whole_range(name, dtype):
    edges = [0, 1e-30, 87, 89, 710, 1e12, 3e38, np.inf, np.nan]
    x = np.concatenate([np.linspace(-12, 12, 4801), edges, np.negative(edges)]).astype(dtype)
    y = tw.matmul(tw.SparseMatrix(np.ones((1, 1), dtype)), x[None], activation=name)[0]
    with np.errstate(invalid="ignore"):
        expected = ACTIVATIONS[name](x.astype(np.float64))
    finite = np.isfinite(expected)
    assert np.array_equal(y[~finite], expected[~finite], equal_nan=True)
    allowed = 2 * np.finfo(dtype).eps * np.maximum(abs(expected), np.minimum(abs(x), 6))
    assert np.all(abs(y[finite] - expected[finite]) <= allowed[finite])


@pytest.mark.parametrize("seeds", [range(i, 240, 2) for i in range(2)], ids=["even", "odd"])
def test_random_epilogues(seeds):
    try:
        for seed in seeds:
            problem = differential.Problem(seed, [])
            problem.target = None
            differential.epilogue(problem)
    finally:
        tw.set_num_threads(0)


@pytest.mark.parametrize("block_rows", [16, 96])
@pytest.mark.parametrize("order", "CF")
def test_norm_keeps_its_digits_beside_a_large_mean(rng, order, block_rows):
    w, x = random_sparse(rng, 96, 40, dtype=np.float32), rng.standard_normal((37, 40), np.float32)
    plan, bias = tw.plan_matmul(w.T, 37, side="right", block_rows=block_rows), np.full(96, 1e3, "f")
    y = plan(x, bias=bias).astype(float)
    expected = (y - y.mean(1, keepdims=True)) / np.sqrt(y.var(1, keepdims=True) + 1e-5)
    out = np.empty((37, 96), np.float32, order)
    assert np.allclose(plan(x, out=out, bias=bias, norm=tw.Norm()), expected, atol=3e-4)


def test_operands_may_be_the_output_and_follow_a_list_of_matrices(rng):
    ws, x = [random_sparse(rng, 9, 7) for _ in range(2)], rng.standard_normal((2, 7, 5))
    out = rng.standard_normal((2, 9, 5))
    expected = (np.stack([w @ item for w, item in zip(ws, x, strict=True)]) + out) * out
    first = out[0].copy()
    assert np.allclose(tw.matmul(ws[0], x[0], out=first, residual=first, gate=first), expected[0])
    tw.matmul(list(map(tw.SparseMatrix, ws)), x, out=out, residual=out, gate=out)
    assert np.allclose(out, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"residual": np.ones((3, 5))}, r"residual has shape \(3, 5\)"),
        ({"gate": np.ones(4)}, r"gate has shape \(4\,\)"),
        ({"scale": np.ones(5)}, "scale has shape .* 4 outputs"),
        ({"norm": tw.Norm(np.ones(5))}, "norm's weight has shape"),
        ({"norm": tw.Norm(eps=-1)}, "epsilon is -1"),
        ({"norm": "layer"}, "tilewise.Norm"),
        ({"activation": "swish"}, '"silu"'),
    ],
)
def test_bad_epilogues_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tw.matmul(tw.SparseMatrix(np.eye(4)), np.ones((4, 5)), **options)
