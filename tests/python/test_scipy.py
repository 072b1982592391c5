"""A SparseMatrix where a SciPy matrix would stand."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import scipy.special

import tilewise as tw
from support import random_sparse

ORACLES = {
    "sum_squares": lambda x, **options: np.sum(x * x, **options),
    "logsumexp": scipy.special.logsumexp,
} | {op: getattr(np, op) for op in ("sum", "mean", "prod", "min", "max", "all", "any")}


@pytest.fixture(params=["upright", "transposed"])
def pair(request, rng):
    """With empty lines, full lines of one sign, and a stored zero."""
    x = random_sparse(rng, 7, 12, 0.4).toarray()
    x[1], x[:, 2] = -1 - rng.random(12), -1 - rng.random(7)
    x[3, 3:], x[2:, 4], x[0, 0] = 0, 0, 9
    a = sp.csr_array(x)
    a.data[0] = x[0, 0] = 0
    return (tw.SparseMatrix(a), x) if request.param == "upright" else (tw.SparseMatrix(a).T, x.T)


@pytest.mark.parametrize("op", ORACLES)
def test_reductions_count_absent_entries_as_zeros(pair, op):
    w, x = pair
    for special in None, np.nan, np.inf, -np.inf:
        if special is not None:
            w = w.with_values(np.where(np.arange(w.nnz) % 13 == 5, special, w.values))
            x = w.to_dense()
        for axis, keepdims in (None, False), (0, False), (-1, False), (1, True), ((0, 1), True):
            with np.errstate(all="ignore"):
                expected = ORACLES[op](x, axis=axis, keepdims=keepdims)
            found = tw.reduce(w, op, axis, keepdims=keepdims)
            assert found.shape == expected.shape and found.dtype == expected.dtype
            np.testing.assert_allclose(found, expected, rtol=1e-13)


@pytest.mark.parametrize("op", ORACLES)
@pytest.mark.parametrize("shape", [(0, 3), (2, 3), (0, 0)])
def test_reductions_without_entries_are_the_dense_ones(op, shape):
    for axis in None, 0, 1:
        found = tw.reduce(tw.SparseMatrix(np.zeros(shape)), op, axis)
        np.testing.assert_allclose(found, tw.reduce(np.zeros(shape), op, axis))


def test_the_methods_and_the_options_of_reductions(pair):
    w, x = pair
    for op in "sum", "mean", "max", "min":
        assert np.allclose(getattr(w, op)(axis=1), getattr(x, op)(axis=1))
        assert np.isclose(getattr(np, op)(w), getattr(x, op)())
    out = np.ones(x.shape[1], "f4")
    assert tw.reduce(w, "sum_squares", 0, out=out, scale=2, update=True) is out
    assert np.allclose(out, 1 + 2 * (x * x).sum(0))
    assert np.allclose(
        tw.reduce_many([tw.Reduction(w), tw.Reduction(2 * x)]), x.sum() * np.r_[1, 2]
    )
    for held, given in ("f16", "f2"), ("bf16", "f4"), ("f32", "f4"):
        assert w.astype(held).sum().dtype == w.astype(held).trace().dtype == given
    assert w.sum(0, np.float32).dtype == "f4"
    for axis in 2, ():
        with pytest.raises(ValueError, match="axis"):
            w.sum(axis)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_scaling(pair, rng, dtype):
    w, x = pair[0].astype(dtype), pair[1].astype(dtype)
    m, k = x.shape
    arrays = [1 + rng.random(shape) for shape in ((), (k,), (1, k), (m, 1), (m, k))]
    for d in 3, -0.5, np.arange(k, 0, -1)[::-1], *arrays, *(d.astype(dtype) for d in arrays):
        for found, expected in (
            (w * d, x * d),
            (d * w, x * d),
            (w.multiply(d), x * d),
            (w / d, x / d),
        ):
            assert found.nnz == w.nnz and np.array_equal(found.toarray(), expected)
            assert np.ndim(d) == 0 or found.dtype == expected.dtype
    assert (w * 0.1).dtype == dtype
    assert np.array_equal((-w).toarray(), -x) and np.array_equal(abs(w).toarray(), abs(x))
    assert np.count_nonzero((w * np.inf).toarray()) == w.nnz
    for shape in (m,), (k, 1), (1, m, k):
        with pytest.raises(ValueError, match="broadcast"):
            w * np.ones(shape)


def test_diagonals(pair):
    w, x = pair
    for k in range(-14, 15):
        assert np.array_equal(w.diagonal(k), x.diagonal(k)) and np.isclose(w.trace(k), x.trace(k))


@pytest.mark.parametrize(
    "code",
    [
        "w[0]",
        "w[:,1:]",
        "w@w",
        "w@a",
        "a@w",
        "w*w",
        "w*a",
        "w+w",
        "w+a",
        "a-w",
        "1-w",
        "w**2",
        "1j*w",
        "w!=0",
        "w==a",
        "w>0",
        "1<=w",
        "np.ones((2,2))==w",
        "w.tocsc()",
        "tw.matmul(w,w)",
        "sla.expm(w)",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_is_left_to_scipy_says_so(code):
    a = sp.eye_array(2, format="csr")
    with pytest.raises((TypeError, AttributeError), match="to_scipy"):
        eval(code, globals(), {"a": a, "w": tw.SparseMatrix(a)})


def test_small_habits(rng):
    a = random_sparse(rng, 4, 4)
    w, dense = tw.SparseMatrix(a), a.toarray()
    assert w in [None, "w", w.T, w] and w != w.T and {w: 1}[w] == 1
    assert w.toarray(order="F").flags.f_contiguous
    assert np.array_equal(w.dot(2.0).toarray("F"), 2 * dense)
    assert np.allclose((w @ sla.aslinearoperator(a)) @ np.eye(4), dense @ dense)


@pytest.fixture
def definite(rng):
    a = random_sparse(rng, 50, 50)
    return a + a.T + 20 * sp.eye_array(50)


@pytest.mark.parametrize(
    "solver",
    [
        "bicg",
        "bicgstab",
        "cg",
        "cgs",
        "gcrotmk",
        "gmres",
        "lgmres",
        "lsmr",
        "lsqr",
        "minres",
        "qmr",
        "tfqmr",
    ],
)
def test_solvers(solver, definite, rng):
    a = definite if solver in ("cg", "minres") else sp.triu(definite, -5)
    for b in rng.random(50), rng.random(50) * (1 if solver == "minres" else 1 + 2j):
        assert np.allclose(a @ getattr(sla, solver)(tw.SparseMatrix(a), b)[0], b, atol=1e-3)


@pytest.mark.filterwarnings("ignore:The problem size")
def test_eigenvalues_singular_values_and_norms(definite, rng):
    w, spectrum = tw.SparseMatrix(definite), np.linalg.eigvalsh(definite.toarray())
    identity = tw.SparseMatrix(sp.eye_array(50))
    for found in (
        sla.eigs(w, 2)[0].real,
        sla.eigsh(w, 2, M=identity, Minv=identity)[0],
        sla.eigsh(w, 2, sigma=40)[0],
        sla.lobpcg(w, rng.random((50, 2)), B=identity, M=identity, maxiter=200)[0],
        sla.lobpcg(w, rng.random((50, 20)))[0][:2],
        *(sla.svds(w, 2, solver=name, maxiter=200)[1] for name in ("arpack", "lobpcg", "propack")),
    ):
        assert np.allclose(sorted(found), spectrum[-2:])
    assert 20 < sla.onenormest(w) <= abs(definite).sum(0).max() + 1e-9


@pytest.mark.filterwarnings("ignore:Trace of LinearOperator")
def test_the_exponential(rng):
    a, b = random_sparse(rng, 30, 30), rng.random((30, 2))
    w, exact = tw.SparseMatrix(a), scipy.linalg.expm(a.toarray())
    for x in b, b[:, 0], b * 1j:
        assert np.allclose(sla.expm_multiply(w, x), exact @ x)
    steps = sla.expm_multiply(w, b, start=0, stop=1, num=5, traceA=w.trace())
    assert np.allclose(steps[[0, -1]], [b, exact @ b])
    if hasattr(sla, "funm_multiply_krylov"):
        assert np.allclose(sla.funm_multiply_krylov(scipy.linalg.expm, w, b[:, 0]), exact @ b[:, 0])
    large = tw.SparseMatrix(sp.eye_array(200_000))  # whose dense form no machine would hold
    assert np.allclose(sla.expm_multiply(-large, np.ones(200_000)), np.exp(-1))
    assert np.allclose(sla.aslinearoperator(w) * b, a @ b)
