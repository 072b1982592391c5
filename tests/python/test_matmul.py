import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.lib.stride_tricks import as_strided

import tilewise as tw
from support import VIEWS, assert_product, public_matrices, random_sparse


@pytest.mark.parametrize("seed", range(150))
def test_random_products(seed):
    rng = np.random.default_rng(seed)
    m, k, n = (int(rng.choice([0, 1, 2, 7, 33, 130, 400])) for _ in range(3))
    dtype = rng.choice([np.float32, np.float64])
    a = random_sparse(rng, m, k, rng.choice([0.01, 0.1, 0.5, 1]), dtype)
    w = tw.SparseMatrix(a)

    def dense(*shape):
        return rng.choice(VIEWS)(rng.standard_normal(shape).astype(dtype))

    assert_product(w @ (b := dense(k, n)), a, b)
    assert_product(w.T @ (b := dense(m, n)), a.T, b)
    assert_product((x := dense(n, m)) @ w, x, a)
    assert_product(tw.matmul(x := dense(n, k), w.T, out=dense(n, m)), x, a.T)
    assert_product(w @ (v := dense(k)), a, v)
    assert_product((v := dense(m)) @ w, v, a)


@pytest.mark.parametrize("path", public_matrices("[dgs]*/*.gz"))
def test_real_matrices(rng, path):
    w = tw.read(path, dtype=np.float32)
    w = w.with_values(rng.standard_normal(w.nnz, np.float32))
    for n in 1, 5, 70:
        b = rng.standard_normal((w.shape[1], n), np.float32)
        assert_product(w @ b, w.to_scipy(), b)
        assert_product((b.T.copy() @ w.T).T, w.to_scipy(), b)
        assert tw.plan_matmul(w, n).report()["plan_bytes"] <= 2 * (8 * w.nnz + 4 * w.shape[0] + 4)


@pytest.mark.parametrize(
    "activation, limits", [(None, (-np.inf, np.inf)), ("relu", (0, None)), ((-1, 0.5), (-1, 0.5))]
)
def test_the_epilogue_on_either_side(rng, activation, limits):
    a, b = random_sparse(rng, 20, 30), rng.standard_normal((30, 20))
    w, bias, old = tw.SparseMatrix(a), rng.standard_normal(20), rng.standard_normal((20, 20))
    expected = np.clip(2 * (a @ b) - 0.5 * old + bias[:, None], *limits)
    options = {"alpha": 2, "beta": -0.5, "bias": bias, "activation": activation}
    out = old.copy()
    assert tw.matmul(w, b, out=out, **options) is out
    assert np.allclose(out, expected)
    assert np.allclose(tw.matmul(b.T, w.T, out=old.T.copy(), **options), expected.T)


def test_nan_passes_relu_and_absent_entries_do_not_spread_it():
    w = tw.SparseMatrix(np.eye(3))
    result = tw.matmul(w, np.array([np.nan, -np.inf, 3]), activation="relu")
    assert np.array_equal(result, [np.nan, 0, 3], equal_nan=True)


@pytest.mark.parametrize("sparse", ["f4", "f8"])
@pytest.mark.parametrize("dense", ["?", "i1", "u2", "i4", "i8", "f2", "f4", "f8", ">f4", ">f8"])
def test_types_promote_as_in_numpy(rng, sparse, dense):
    a, b = random_sparse(rng, 5, 6, 0.5, sparse), rng.integers(0, 2, (6, 3)).astype(dense)
    result = tw.SparseMatrix(a) @ b
    assert result.dtype == np.result_type(sparse, dense)
    assert_product(result, a, b)


@pytest.mark.parametrize("view", VIEWS)
def test_batches(rng, view):
    a = random_sparse(rng, 5, 6)
    b, x = view(rng.standard_normal((2, 3, 6, 4))), view(rng.standard_normal((2, 3, 4, 5)))
    assert_product(tw.SparseMatrix(a) @ b, a.toarray(), b)
    assert_product(
        tw.matmul(x, tw.SparseMatrix(a), out=view(np.empty((2, 3, 4, 6)))), x, a.toarray()
    )


def test_an_output_may_overlap_the_inputs(rng):
    a, b = random_sparse(rng, 40, 40), rng.standard_normal((3, 40, 40))
    w, c = tw.SparseMatrix(a), b.copy()
    assert_product(tw.matmul(w, c[0], out=c[0]), a, b[0])
    assert np.allclose(tw.matmul(w, b[1], out=c[1], bias=c[1, 0]), a @ b[1] + b[1, 0, :, None])
    c = b.copy()
    assert_product(tw.matmul(w, c[:2], out=c[1:]), a.toarray(), b[:2])


def test_dense_operands_are_not_copied(rng):
    w, x = tw.SparseMatrix(random_sparse(rng, 500, 500)), np.ones((2, 500, 1000))
    out = np.empty_like(x)
    tracemalloc.start()
    tw.matmul(w, x[0, :, ::2], out=out[0, :, :500])
    tw.matmul(x.transpose(0, 2, 1), w, out=out.transpose(0, 2, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


def test_a_scipy_operand_is_converted(rng):
    a, b = random_sparse(rng, 5, 5), rng.standard_normal((5, 5))
    assert_product(tw.matmul(a, b), a, b)
    assert_product(tw.matmul(b.tolist(), a), b, a)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_plan_keeps_its_pins_and_outlives_its_matrix(rng, side):
    a, b = random_sparse(rng, 90, 90), rng.standard_normal((90, 40))
    plan = tw.plan_matmul(a, 40, side=side, kernel="sparse", bands=3, n_split=2)
    report = plan.report()
    assert (report["bands"], report["n_split"], report["target"]) == (3, 2, "host")
    assert report["kernel"].startswith("sparse") and report["kernel"] in str(plan)
    if side == "left":
        assert_product(plan(b), a, b)
    else:
        assert_product(plan(np.array([b.T, b.T]))[1], b.T, a)


W = tw.SparseMatrix(np.ones((2, 3)))
B = np.ones((3, 4))


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: W @ B.T, ValueError, r"\(2, 3\) by shape \(4, 3\)"),
        (lambda: B @ W, ValueError, r"\(3, 4\) by shape \(2, 3\)"),
        (lambda: W @ 2.0, ValueError, "shape"),
        (lambda: W @ W.T, TypeError, "sparse"),
        (lambda: W @ sp.eye_array(3), TypeError, "sparse"),
        (lambda: sp.eye_array(2, format="csr") @ W, TypeError, "sparse"),
        (lambda: tw.matmul(W, W.T), TypeError, "sparse"),
        (lambda: W * B, ValueError, r"\(3, 4\)"),
        (lambda: B * W, ValueError, r"\(3, 4\)"),
        (lambda: W @ (B * 1j), TypeError, "complex"),
        (lambda: W @ np.ma.masked_equal(B, 1), TypeError, "mask"),
        (lambda: tw.matmul(W, B, np.ones((2, 4))), TypeError, "positional"),
        (lambda: tw.matmul(W, B, out=np.ones((2, 5))), ValueError, r"\(2, 5\)"),
        (lambda: tw.matmul(W, B, out=np.ones((2, 4), "f4")), TypeError, "float32"),
        (lambda: tw.matmul(W, B, out=np.ones((2, 4), int)), TypeError, "int64"),
        (lambda: tw.matmul(W, B, out=np.broadcast_to(1.0, (2, 4))), ValueError, "read-only"),
        (lambda: tw.matmul(W, B, out=[[0] * 4] * 2), TypeError, "list"),
        (
            lambda: tw.matmul(
                W, np.ones((2, 3, 4)), out=as_strided(np.ones((2, 4)), (2, 2, 4), (0, 32, 8))
            ),
            ValueError,
            "overlap",
        ),
        (lambda: tw.matmul(W, B, alpha="2"), TypeError, "alpha"),
        (lambda: tw.matmul(W, B, beta=1), ValueError, "needs out"),
        (lambda: tw.matmul(W, B, bias=np.ones(4)), ValueError, "bias"),
        (lambda: tw.matmul(W, B, activation="mish"), ValueError, "mish"),
        (lambda: tw.plan_matmul(W, -1), ValueError, "n must"),
        (lambda: tw.plan_matmul(W, 4, bands=0), ValueError, "bands"),
        (lambda: tw.plan_matmul(W, 5)(B), ValueError, "n = 5"),
        (lambda: tw.plan_matmul(W, 4, dtype="f32")(B), TypeError, "plan is for float32"),
        (lambda: tw.set_num_threads(-1), ValueError, "threads"),
    ],
)
def test_mistakes_name_their_cause(call, error, words):
    with pytest.raises(error, match=words or None):
        call()
