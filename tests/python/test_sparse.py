import copy
import gc
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import tilewise as tw
from support import random_sparse


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scipy_formats_come_in_exactly(rng, format, dtype):
    a = random_sparse(rng, 12, 18, dtype=dtype)
    w = tw.SparseMatrix(a.asformat(format))
    assert (w.shape, w.dtype) == (a.shape, dtype)
    assert np.array_equal(w.to_dense(), a.toarray())


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
def test_scipy_formats_go_out_exactly(rng, format):
    a = random_sparse(rng, 12, 18)
    block = (3, 2) if format == "bsr" else None
    for w, expected in (tw.SparseMatrix(a), a), (tw.SparseMatrix(a).T, a.T):
        back = w.to_scipy(format, block_size=block)
        assert back.format == format
        assert np.array_equal(back.toarray(), expected.toarray())
        again = tw.SparseMatrix.from_arrays(format, w.shape, *w.to_arrays(format, block_size=block))
        assert np.array_equal(again.to_dense(), expected.toarray())


def test_arrays_are_canonical_read_only_and_outlive_the_matrix(rng):
    a = random_sparse(rng, 9, 7)
    w = tw.SparseMatrix(a).T
    arrays = w.indptr, w.indices, w.values
    del w
    gc.collect()
    expected = a.T.tocsr()
    for array, want in zip(arrays, (expected.indptr, expected.indices, expected.data), strict=True):
        assert np.array_equal(array, want)
        with pytest.raises(ValueError):
            array.setflags(write=True)


def test_unsorted_duplicates_are_summed_and_the_input_is_left_alone():
    a = sp.csr_array(([4.0, 1, 2, 3], [3, 0, 1, 1], [0, 4]), shape=(1, 4))
    for array in a.data, a.indices, a.indptr:
        array.setflags(write=False)
    w = tw.SparseMatrix(a)
    assert (w.indices.tolist(), w.values.tolist()) == ([0, 1, 3], [1, 5, 4])
    assert tw.entry_positions(a).tolist() == [2, 0, 1, 1]
    assert a.indices.tolist() == [3, 0, 1, 1]


def test_duplicates_are_summed_in_the_type_asked_for():
    a = sp.coo_array((np.float32([1e8, 1]), ([0, 0], [0, 0])))
    assert tw.SparseMatrix(a, dtype="f64").values.tolist() == [1e8 + 1]


def test_stored_zeros_stay_and_dense_zeros_go():
    assert tw.SparseMatrix(sp.csr_array(([0.0], [0], [0, 1]), shape=(1, 2))).nnz == 1
    assert tw.SparseMatrix([[0.0, -0.0, np.nan]]).nnz == 1


@pytest.mark.parametrize(
    "given, held",
    [("i1", "f8"), ("u8", "f8"), ("?", "f8"), ("f2", "f2"), (">f4", "f4"), (">f8", "f8")],
)
def test_value_types(given, held):
    assert tw.SparseMatrix(np.eye(2, dtype=given)).dtype == held
    assert tw.SparseMatrix(np.eye(2, dtype=given), dtype="float32").dtype == np.float32


def test_with_values_follows_each_matrix_s_own_order(rng):
    upright = tw.SparseMatrix(random_sparse(rng, 8, 11))
    for w in upright, upright.T:
        values = rng.standard_normal(w.nnz)
        fresh = w.with_values(values)
        expected = sp.csr_array((values, w.indices, w.indptr), w.shape).toarray()
        assert np.array_equal(fresh.values, values)
        assert np.array_equal(fresh @ np.eye(w.shape[1]), expected)
        with pytest.raises(ValueError, match="entries"):
            w.with_values(values[1:])


def test_pickles_and_copies(rng):
    w = tw.SparseMatrix(random_sparse(rng, 5, 6, dtype=np.float32)).T
    assert b"tilewise._" not in pickle.dumps(w)
    for other in pickle.loads(pickle.dumps(w)), copy.deepcopy(w):
        assert other.dtype == w.dtype and np.array_equal(other.to_dense(), w.to_dense())


@pytest.mark.parametrize(
    "arrays, error, words",
    [
        (("csr", (2, 3), [0, 1, 2], [0, 3], [1, 1]), ValueError, "row 1"),
        (("csr", (2, 3), [0, 1, 2], [-1, 0], [1, 1]), ValueError, "row 0"),
        (("csr", (3, 3), [0, 2, 1, 2], [0, 1], [1, 1]), ValueError, "row 1"),
        (("csr", (2, 3), [0, 1, 5], [0, 1], [1, 1]), ValueError, "5"),
        (("csr", (2, 3), [0, 2], [0, 1], [1, 1]), ValueError, "indptr has length 2"),
        (("coo", (2, 3), [0, 1], [0, 1], [1]), ValueError, "values of shape"),
        (("coo", (2, 3), [0.5], [0], [1]), TypeError, "integers"),
        (("coo", (2, 3), [0], [1 << 32], [1]), ValueError, "4294967296"),
        (("coo", (2, 3), [0], [0], [1j]), TypeError, "complex"),
        (("coo", (1 << 31, 3), [], [], []), ValueError, "2147483647"),
        (("bsr", (3, 4), [0, 1], [0], np.ones((1, 2, 2))), ValueError, "block"),
        (("ell", (2, 3), [], [], []), ValueError, "no format"),
    ],
)
def test_bad_arrays_name_the_cause(arrays, error, words):
    with pytest.raises(error, match=words):
        tw.SparseMatrix.from_arrays(*arrays)


@pytest.mark.parametrize(
    "a", [np.ones(3), np.ones((2, 2, 2)), sp.coo_array(np.ones(3)), "a.mtx", None]
)
def test_what_is_no_matrix_is_refused(a):
    with pytest.raises((ValueError, TypeError)):
        tw.SparseMatrix(a)


@pytest.mark.parametrize("solver", ["cg", "gmres", "bicg", "lsqr"])
def test_scipys_solvers_take_a_matrix(solver, rng):
    a, b = random_sparse(rng, 50, 50) + 20 * sp.eye_array(50), rng.random(50)
    a = a + a.T if solver == "cg" else a
    x = getattr(scipy.sparse.linalg, solver)(tw.SparseMatrix(a), b)[0]
    assert np.allclose(a @ x, b, atol=1e-4)


def test_scipy_finds_singular_values(rng):
    a = random_sparse(rng, 40, 60)
    found = scipy.sparse.linalg.svds(tw.SparseMatrix(a), 3, return_singular_vectors=False)
    assert np.allclose(sorted(found), np.linalg.svd(a.toarray())[1][2::-1])
