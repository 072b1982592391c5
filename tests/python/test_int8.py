"""Quantized matrices and their products. The kernels' own tests are in C."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import tilewise as tw
from support import quantized_tokens

rng = np.random.default_rng(0)


def pruned(m, k, zeros, run=1):
    mask = (rng.random((m, k // run)) >= zeros).repeat(run, 1)
    return (rng.standard_normal((m, k)) * mask).astype(np.float32)


def test_each_row_is_rounded_to_multiples_of_its_own_scale():
    a = pruned(9, 40, 0.5) * np.logspace(-30, 30, 9, dtype=np.float32)[:, None]
    a[3] = 0
    w = tw.SparseMatrix(a.astype(float))
    q = w.quantize()
    values, scales = q.quantized
    assert w.quantized is None and q.dtype == np.float32 and "int8" in repr(q)
    assert np.array_equal(scales, abs(a).max(1) / 127) and abs(values).max() == 127
    assert np.array_equal(q.indices, w.indices)
    assert np.array_equal(q.values, values * scales.repeat(np.diff(q.indptr)))
    assert np.all(abs(q.to_dense() - a) <= 0.5001 * scales[:, None])
    assert np.array_equal(q.quantize().quantized[0], values)


@pytest.mark.parametrize("run", [1, 4])
def test_a_product_rounds_each_token_and_sums_exactly(run):
    w = tw.SparseMatrix(pruned(70, 300, 0.8, run)).quantize()
    x = (rng.standard_normal((33, 300)) * np.logspace(-9, 9, 33)[:, None]).astype(np.float32)
    (values, scales), (steps, step) = w.quantized, quantized_tokens(x)
    exact = steps @ w.with_values(values).to_dense().T.astype(np.int64)
    expected = exact.astype(np.float32) * scales * step
    assert np.array_equal(x @ w.T, expected)
    assert np.array_equal(w @ np.ascontiguousarray(x.T), expected.T)
    assert np.array_equal(w @ x[7], expected[7])
    assert np.array_equal(x @ tw.SparseMatrix(w.to_dense().T).quantize(side="right"), x @ w.T)
    assert torch.equal(torch.from_numpy(x) @ w.T, torch.from_numpy(expected))


def test_other_uses_see_the_rounded_values():
    w = tw.SparseMatrix(pruned(20, 20, 0.5)).quantize()
    a, x = w.to_dense().astype(float), rng.standard_normal((20, 5))
    np.testing.assert_allclose(w @ x, a @ x, atol=1e-12)
    np.testing.assert_allclose(w.T @ x.astype(np.float32), a.T @ x, atol=1e-5)
    np.testing.assert_allclose(w.sum(axis=1), a.sum(1), atol=1e-5)
    assert (2 * w).quantized is None and w.astype(float).quantized is None
    assert np.array_equal(w.astype("bfloat16").quantized[0], w.quantized[0])


@pytest.mark.parametrize(
    "zeros, run, family", [(0.8, 1, "gathered"), (0.8, 4, "sparse"), (0.1, 1, ("dense", "sparse"))]
)
def test_the_pattern_chooses_the_format(zeros, run, family):
    """Without a dot-product instruction the dense kernel saves nothing, as loads are no limit."""
    w = tw.SparseMatrix(pruned(256, 512, zeros, run)).quantize()
    plan = tw.plan_matmul(w, 128)
    report = plan.report()
    assert report["kernel"].startswith(family)
    assert report["quantized"] == "int8" and report["entries"] == w.nnz
    assert plan.svg().startswith("<svg")
    b = rng.standard_normal((512, 128), np.float32)
    result, counts = plan.check(b)
    assert np.array_equal(result, w @ b)
    assert counts["exchange_bytes"] == report["exchange_bytes"]
    assert np.array_equal(tw.plan_matmul(w, 128, effort="measure")(b), result)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pickles_and_copies_stay_quantized(side, dtype):
    w = tw.SparseMatrix(pruned(12, 12, 0.5), dtype=dtype).quantize(side=side)
    x = torch.randn(12, 12).to(getattr(torch, dtype))
    for other in pickle.loads(pickle.dumps(w)), copy.deepcopy(w):
        assert repr(other) == repr(w)
        assert torch.equal(other @ x, w @ x) and torch.equal(x @ other, x @ w)
    assert b"tilewise._" not in pickle.dumps(w)


def test_what_cannot_be_quantized_is_refused():
    for value in np.inf, np.nan, 1e39:
        with pytest.raises(ValueError, match=r"cannot quantize .* at \(1, 0\)"):
            tw.SparseMatrix(np.array([[1.0], [value]])).quantize()
    w = tw.SparseMatrix(np.eye(3))
    ones = np.ones(3, np.int8)
    with pytest.raises(TypeError, match="int8 is needed"):
        w.with_quantized(np.ones(3), ones)
    with pytest.raises(ValueError, match="has 3 entries"):
        w.with_quantized(ones[:2], ones)
    with pytest.raises(ValueError, match="has 3 rows"):
        w.with_quantized(ones, ones[:2])
    with pytest.raises(ValueError, match="scale of row 1 is nan"):
        w.with_quantized(ones, [1, np.nan, 1])
    with pytest.raises(ValueError, match="processors with caches"):
        tw.plan_matmul(w.quantize(), 8, target="ipu-mk2")
    with pytest.raises(ValueError, match="keeps its rows whole"):
        tw.plan_matmul(w.quantize(), 8, strips="rows")


def test_a_long_sum_is_split_under_an_epilogue():
    k = 200_000
    w = tw.SparseMatrix(sp.csr_array(np.ones((2, k), np.float32))).quantize()
    result = tw.matmul(w, np.ones((k, 3), np.float32), alpha=2, bias=np.float32([0, -k]))
    np.testing.assert_allclose(result, [[2 * k] * 3, [k] * 3], rtol=1e-6)
