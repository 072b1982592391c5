"""Products in f16 and bf16."""

import pickle

import numpy as np
import pytest
import torch

import tilewise as tw

HALVES = [torch.float16, torch.bfloat16]
VIEWS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: x.repeat_interleave(2, -1)[..., ::2],
]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("seed", range(40))
def test_a_product_is_summed_in_f32_and_rounded_once(dtype, seed):
    """Sums of small whole numbers are exact in f32, so the result is known to the bit."""
    rng = np.random.default_rng(seed)
    m, k, n = (int(rng.choice([1, 3, 17, 150, 300])) for _ in range(3))

    def whole(*shape):
        return rng.choice(VIEWS)(torch.from_numpy(rng.integers(-30, 30, shape)).to(dtype))

    a = whole(m, k) * torch.from_numpy(rng.random((m, k)) < rng.choice([0.03, 0.3, 1]))
    b, old, bias = whole(2, k, n), whole(2, m, n), whole(m, 1)[:, 0]
    w, exact = tw.SparseMatrix(a), a.double() @ b.double()
    assert torch.equal(w @ b, exact.to(dtype))
    assert torch.equal(b.mT @ w.T, exact.mT.to(dtype))
    expected = (exact / 2 - old.double() + bias.double()[:, None]).relu().to(dtype)
    options = {"alpha": 0.5, "beta": -1, "bias": bias, "activation": "relu"}
    kernel, bands = rng.choice(["sparse", "dense", "direct"]), int(rng.integers(1, 1 + min(k, 3)))
    plan = tw.plan_matmul(w, n, kernel=kernel, bands=bands)
    assert torch.equal(plan(b, out=old, **options), expected)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_value_comes_through(dtype):
    b = torch.arange(-(1 << 15), 1 << 15).to(torch.int16).view(dtype).reshape(256, 256)
    w = tw.SparseMatrix(torch.eye(256, dtype=dtype))
    for result in w @ b, b @ w:
        assert torch.equal(result.isnan(), b.isnan())
        assert torch.equal(result[~b.isnan()], b[~b.isnan()])


@pytest.mark.parametrize("dtype, name", [(torch.float16, "float16"), (torch.bfloat16, "bfloat16")])
def test_a_matrix_keeps_its_type(dtype, name):
    a = torch.tensor([[1.1, 0], [0, -300.7]], dtype=dtype)
    for w in (
        tw.SparseMatrix(a),
        tw.SparseMatrix(a.to_sparse()),
        tw.SparseMatrix(a.double(), dtype=name),
    ):
        for same in w, w.T, pickle.loads(pickle.dumps(w)), w.with_values(a.diagonal()):
            assert same.dtype == name
            assert np.array_equal(same.to_dense(), a.float())
            assert np.array_equal(same.to_scipy().data, same.values)
    assert (w @ np.ones(2, "f4")).dtype == "f4"
    with pytest.raises(TypeError, match="do not mix"):
        w @ torch.ones(2)


def test_numpy_halves_promote(rng):
    a, b = rng.integers(0, 9, (20, 30)), rng.integers(0, 9, (30, 5)).astype("f2")
    for own, result in ("f16", "f2"), ("bf16", "f4"), ("f32", "f4"), ("f64", "f8"):
        c = tw.SparseMatrix(a, dtype=own) @ b
        assert c.dtype == result and np.array_equal(c, a @ b)
