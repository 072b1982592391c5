import copy
import gc
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import tilewise as tw
from support import ROOT, random_sparse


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


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("dtype", [None, "f32", "bf16"])
def test_repeated_bools_are_true(format, dtype):
    outer = [0] * 5 if format == "coo" else [0, 5, 5]
    values = np.array([1, 0, 1, 0, 0], bool).reshape((5, 1, 1) if format == "bsr" else 5)
    inner = [0, 0, 0, 1, 1]
    arrays = (values, (outer, inner)) if format == "coo" else (values, inner, outer)
    for w in (
        tw.SparseMatrix(getattr(sp, f"{format}_array")(arrays, shape=(2, 2)), dtype=dtype),
        tw.SparseMatrix.from_arrays(format, (2, 2), outer, inner, values, dtype=dtype),
    ):
        assert w.values.tolist() == [1, 0]


def test_repeated_bools_of_pytorch_are_true():
    torch = pytest.importorskip("torch")
    a = torch.sparse_coo_tensor([[0, 0], [0, 0]], [True, True], check_invariants=True)
    assert tw.SparseMatrix(a).values.tolist() == [1]


@pytest.mark.parametrize("seed", range(60))
def test_any_arrays_become_canonical(seed):
    """Rows are empty, short or long, and sorted or not; sums follow the given order to the bit."""
    rng = np.random.default_rng(seed)
    format = ["csr", "csc", "coo", "bsr"][seed % 4]
    block = rng.choice([1, 3, 37], 2) if format == "bsr" else np.array([1, 1])
    grid = rng.choice([1, 5, 60, 70_000 // block.max()], 2)
    count = rng.choice([0, 1, 300, 5000]) // block.prod() + (format == "bsr")
    rows, columns = (rng.integers(0, side, count) for side in grid)
    lines, indices = (columns, rows) if format == "csc" else (rows, columns)
    order = np.lexsort((indices * rng.integers(2), lines * (format != "coo" or rng.integers(2))))
    rows, columns, lines, indices = (x[order] for x in (rows, columns, lines, indices))
    if format != "coo":
        lines = np.searchsorted(lines, np.arange(grid[int(format == "csc")] + 1))
    values = rng.standard_normal((count, *block)).astype(rng.choice(["f2", "f4", "f8"]))
    given = values if format == "bsr" else values.ravel()
    shape, index_type = tuple(grid * block), rng.choice(["i4", "i8"])
    lines, indices = lines.astype(index_type), indices.astype(index_type)
    w = tw.SparseMatrix.from_arrays(format, shape, lines, indices, given)

    i, j = np.indices(block)
    i, j = rows[:, None, None] * block[0] + i, columns[:, None, None] * block[1] + j
    keys, places = np.unique((i * shape[1] + j).ravel(), return_inverse=True)
    assert np.array_equal(w.indptr, np.searchsorted(keys, np.arange(shape[0] + 1) * shape[1]))
    assert np.array_equal(w.indices, keys % shape[1])
    assert np.array_equal(w.values, np.bincount(places, values.ravel()).astype(values.dtype))
    ones = np.ones(given.shape)
    arrays = (ones, (lines, indices)) if format == "coo" else (ones, indices, lines)
    a = getattr(sp, f"{format}_array")(arrays, shape=shape)
    assert np.array_equal(tw.entry_positions(a).ravel(), places)


@pytest.mark.parametrize("convert", [np.asarray, np.array, np.linalg.norm, lambda w: np.array([w])])
def test_numpy_is_told_of_to_dense(convert):
    with pytest.raises(TypeError, match="to_dense"):
        convert(tw.SparseMatrix(np.eye(2)))


def test_the_first_releases_pickles_open():
    matrices = pickle.loads((ROOT / "tests/stored/sparse-matrices-0.1.0.pickle").read_bytes())
    assert list(matrices) == ["float64", "float32", "float16", "bfloat16"]
    for dtype, (w, transpose) in matrices.items():
        assert w.dtype == transpose.dtype == dtype and w.nnz == 4  # with a stored zero
        assert w.to_dense().tolist() == [[1.5, 0, -2], [0, 0, 0], [0, 0.25, 0], [0, 0, 0]]
        assert np.array_equal(transpose.to_dense(), w.to_dense().T)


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
        (("csr", (2, 3), [1, 1, 2], [0, 1], [1, 1]), ValueError, "start at 0"),
        (("csr", (2, 0), [0, 0, 1], [0], [1]), ValueError, "row 1"),
        (("csc", (2, 3), [0, 1, 1, 2], [0, 2], [1, 1]), ValueError, "column 2"),
        (("bsr", (2, 4), [0, 1], [2], np.ones((1, 2, 2))), ValueError, "block row 0"),
        (("coo", (2, 3), np.int32([-(1 << 31)]), np.int32([0]), [1]), ValueError, "entry 0"),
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


@pytest.mark.parametrize("format", ["csc", "coo"])
@pytest.mark.parametrize("repeated", [0, 1023, 1024, 70_000])
def test_one_duplicate_among_entries_in_column_order(rng, format, repeated):
    columns, rows = np.divmod(np.sort(rng.choice(10**6, 70_001, replace=False)), 200)
    rows, columns = (np.insert(x, repeated, x[repeated]) for x in (rows, columns))
    values, shape = rng.integers(1, 9, len(rows)).astype(float), (200, 5000)
    arrays = np.searchsorted(columns, range(5001)), rows
    w = tw.SparseMatrix.from_arrays(
        format, shape, *(arrays if format == "csc" else (rows, columns)), values
    )
    expected = sp.csr_array((values, (rows, columns)), shape)
    assert w.nnz == 70_001 and np.array_equal(w.indices, expected.indices)
    assert np.array_equal(w.to_dense(), expected.toarray())


@pytest.mark.parametrize(
    "call, flag",
    [
        (tw.plan_matmul, "reorder"),
        (tw.plan_matmul, "trace"),
        (tw.plan_sddmm, "transposed_y"),
        (lambda a, _, **flags: tw.solve_positive(a, a, **flags), "return_logdet"),
        (lambda a, _, **flags: tw.plan_cholesky(a, **flags), "trace"),
    ],
)
def test_a_word_is_no_flag(call, flag):
    with pytest.raises(TypeError, match=f"{flag} must be True or False"):
        call(np.eye(2), 2, **{flag: "no"})
