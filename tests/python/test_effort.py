"""Borrowed arrays, and planning that follows use."""

import itertools
import json
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import tilewise as tw
from support import random_sparse


@pytest.fixture(autouse=True)
def two_threads():
    """With more, a plan takes more products to earn."""
    tw.set_num_threads(2)
    yield
    tw.set_num_threads(0)


def searched():
    return tw.planning_counts()["searched"]


def messy(rng, format, index_type, m=37, k=29):
    """Unsorted, with repeats."""
    rows, columns = np.sort(rng.integers(m, size=300)), rng.integers(k, size=300)
    values = rng.standard_normal(300)
    if format == "coo":
        a = sp.coo_array((values, (rng.permutation(rows), columns)), (m, k))
        a.coords = tuple(x.astype(index_type) for x in a.coords)
        return a
    a = sp.csr_array((values, columns, np.searchsorted(rows, np.arange(m + 1))), (m, k))
    a.indptr, a.indices = a.indptr.astype(index_type), a.indices.astype(index_type)
    return a if format == "csr" else a.T


def as_torch(a):
    if a.format == "coo":
        return torch.sparse_coo_tensor(np.stack(a.coords), a.data, a.shape, check_invariants=False)
    make = getattr(torch, f"sparse_{a.format}_tensor")
    return make(a.indptr, a.indices, a.data, a.shape, check_invariants=False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_borrowed_matrices_on_either_side(rng, format, index_type):
    a = messy(rng, format, index_type)
    dense, values, before = a.toarray(), a.data.copy(), searched()
    m, k = a.shape
    for given in a, as_torch(a):
        for shape in (k,), (k, 20), (2, 3, k, 5):
            b = rng.standard_normal(shape)
            np.testing.assert_allclose(tw.matmul(given, b), dense @ b, atol=1e-12)
        for shape in (m,), (20, m), (2, 3, m):
            x, bias = rng.standard_normal(shape), rng.standard_normal(k)
            y = tw.matmul(torch.from_numpy(x), given, bias=bias, activation="relu")
            np.testing.assert_allclose(y.numpy(), np.maximum(x @ dense + bias, 0), atol=1e-12)
    assert searched() == before and np.array_equal(a.data, values)


def test_borrowed_arrays_are_neither_copied_nor_remembered(rng):
    a = sp.random_array((2000, 2000), density=0.05, format="csr", rng=rng)
    b, out = np.ones(2000), np.empty(2000)
    tracemalloc.start()
    tw.matmul(a, b, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nnz / 10
    a.data[:], a.indices[:] = 2, 0
    np.testing.assert_array_equal(tw.matmul(a, b), 2 * np.diff(a.indptr))


def test_arrays_that_cannot_be_read_as_they_are(rng):
    a, b = random_sparse(rng, 12, 12), rng.standard_normal(12)
    spare, mixed, strided = a.copy(), a.copy(), a.copy()
    spare.indices, spare.data = np.append(a.indices, np.int32(99)), np.append(a.data, np.nan)
    mixed.indptr = a.indptr.astype(np.int64)
    strided.data = np.repeat(a.data, 2)[::2]
    for given in spare, mixed, strided, a.tolil(), a.tobsr((2, 3)), sp.csr_matrix(a):
        np.testing.assert_allclose(tw.matmul(given, b), a @ b)
    for dtype in np.int8, bool:
        np.testing.assert_allclose(tw.matmul((a * 9).astype(dtype), b), (a * 9).astype(dtype) @ b)
    expected = a @ b
    np.testing.assert_allclose(tw.matmul(a, b, out=a.data[:12]), expected)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_bad_borrowed_matrix_is_named_and_leaves_the_output(rng, format):
    a = messy(rng, format, np.int64)
    b, out = np.ones(a.shape[1]), np.full(a.shape[0], 7.0)
    (a.col if format == "coo" else a.indices)[-1] = 1 << 32
    with pytest.raises(ValueError, match="4294967296"):
        tw.matmul(a, b, out=out, beta=1)
    a.data = a.data[:-1]
    with pytest.raises(ValueError, match="do not fit"):
        tw.matmul(a, b, out=out)
    assert np.all(out == 7)


def stencil(rng, side):
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
    a = sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))
    a.data[:] = rng.standard_normal(a.nnz)
    return a


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("n", [1, 3, 16, 40])
@pytest.mark.parametrize("kind", ["layer", "stencil"])
def test_use_earns_one_plan_and_keeps_the_bits(rng, kind, n, transposed):
    a = random_sparse(rng, 300, 300) if kind == "layer" else stencil(rng, 14)
    w, b, before = tw.SparseMatrix(a), rng.standard_normal((a.shape[0], n)), searched()
    a, w = (a.T, w.T) if transposed else (a, w)
    first = w @ b
    np.testing.assert_allclose(first, a @ b, atol=1e-12)
    assert searched() == before
    for _ in range(250):
        assert (w @ b).tobytes() == first.tobytes()
    assert searched() == before + 1


@pytest.mark.parametrize("n", [64, 200])
def test_a_layer_of_middling_width_sums_in_column_order(rng, n):
    a, b = random_sparse(rng, 300, 300).astype("f4"), rng.standard_normal((300, n), "f4")
    w, column = tw.SparseMatrix(a), tw.SparseMatrix(a) @ b[:, :2]
    assert {(w @ b)[:, :2].tobytes() for _ in range(100)} == {column.tobytes()}


def test_the_whole_epilogue_keeps_its_bits_too(rng):
    w = tw.SparseMatrix(random_sparse(rng, 200, 150, dtype=np.float32))
    x, y = rng.standard_normal((20, 150), np.float32), rng.standard_normal((20, 200), np.float32)
    for norm in None, tw.Norm():
        steps = {"bias": y[0], "scale": y[1], "residual": y, "activation": "gelu", "norm": norm}
        fresh = tw.SparseMatrix(w.to_scipy())
        assert len({tw.matmul(x, fresh.T, **steps).tobytes() for _ in range(150)}) == 1


@pytest.mark.parametrize(("n", "order"), [(256, "C"), (128, "F")])
def test_a_wide_product_of_a_layer_is_planned_at_once_and_once_only(rng, n, order):
    w, before = tw.SparseMatrix(random_sparse(rng, 200, 200)), searched()
    b = np.asarray(rng.standard_normal((200, n + 9)), order=order)
    first = w @ b
    assert searched() == before + 1
    for wider in range(n, n + 100, 3):
        w @ np.ones((200, wider), order=order)
    assert searched() == before + 1 and (w @ b).tobytes() == first.tobytes()


@pytest.mark.parametrize("kernel", ["sparse", "dense", "direct"])
@pytest.mark.parametrize("pins", [{}, {"bands": 7, "block_rows": 48}, {"k_split": 2}])
def test_a_plan_is_the_same_however_many_threads_build_it(rng, kernel, pins, tmp_path):
    a, b = random_sparse(rng, 333, 700, density=0.3), rng.standard_normal((700, 40))
    a, b, host, plans = a.astype("f4"), b.astype("f4"), tmp_path / "two.json", set()
    host.write_text(json.dumps(tw.describe_target()))
    for threads in 1, 2, 3, 7:
        tw.set_num_threads(threads)
        plan = tw.plan_matmul(tw.SparseMatrix(a), 40, target=host, kernel=kernel, **pins)
        np.testing.assert_allclose(plan(b), a @ b, atol=2e-4)
        plans.add((plan(b).tobytes(), plan.svg(), plan.report()["plan_bytes"]))
    assert len(plans) == 1


def test_changing_widths_share_a_few_plans(rng):
    a = random_sparse(rng, 300, 200)
    w, before = tw.SparseMatrix(a), searched()
    for n in rng.integers(1, 100, 500):
        b = rng.standard_normal((200, n))
        np.testing.assert_allclose(w @ b, a @ b, atol=1e-12)
    assert 2 <= searched() - before <= 5


def test_matrices_of_one_pattern_earn_its_plan_together(rng):
    a, b = random_sparse(rng, 300, 300), rng.standard_normal((300, 40))
    w, before = tw.SparseMatrix(a), searched()
    for step in range(80):
        np.testing.assert_allclose(w.with_values(step * a.data) @ b, step * a @ b, atol=1e-11)
    assert searched() == before + 1


def test_clustering_a_shuffled_mesh_keeps_the_bits(rng):
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(130, 130))
    order = rng.permutation(130**2)
    a = sp.csr_array(sp.kron(line, line, "csr")[order][:, order], dtype=np.float32)
    a.data[:] = rng.standard_normal(a.nnz)
    w, b = tw.SparseMatrix(a), rng.standard_normal((130**2, 256), np.float32)
    first, out, before = w @ b, np.empty_like(b), searched()
    for _ in range(30):
        tw.matmul(w, b, out=out)
    assert searched() - before in (1, 2)  # whether clusters may pay depends on the caches
    assert out.tobytes() == first.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stencil_is_multiplied_by_its_diagonals(rng, dtype):
    a = stencil(rng, 17).astype(dtype)
    plan, x = tw.plan_matmul(a, 1), rng.standard_normal(2 * 17**3).astype(dtype)
    assert plan.report()["kernel"].startswith("diagonal")
    x[[0, 16, 17, 17**3 - 1]] = np.inf
    for b in x[: 17**3], x[::2], x[::-2]:
        np.testing.assert_allclose(plan(b), a.astype(np.float64) @ b, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(4))
def test_slices_with_hubs_and_empty_rows_give_the_unpacked_bits(seed, dtype):
    rng = np.random.default_rng(seed)
    lengths = rng.permutation([*rng.integers(6, size=200), 29 + seed, 100, 297 + seed])
    dense = rng.permuted(np.arange(300) < lengths[:, None], axis=1) * rng.random(300, dtype)
    a, x = sp.csr_array(dense), rng.standard_normal(600).astype(dtype)
    x[rng.integers(600, size=20 * (seed % 2))] = np.inf
    for kernel, bands in ("sliced", 1), ("sliced", 3), ("sliced-far", 1), ("sliced-far", 2):
        plan = tw.plan_matmul(a, 1, kernel=kernel, bands=bands, k_split=1)
        for b in x[:300], x[::-2]:
            np.testing.assert_allclose(plan(b), a.astype(np.float64) @ b, atol=1e-4)
            np.testing.assert_array_equal(plan(b), tw.SparseMatrix(a) @ b)


@pytest.mark.parametrize("k", [1 << 16, (1 << 16) + 1])
@pytest.mark.parametrize("kernel", [None, "sliced"])
def test_slices_reach_the_last_of_many_columns(rng, k, kernel):
    columns = np.append(rng.integers(k, size=4999), k - 1)
    a = sp.csr_array((rng.random(5000), (np.arange(5000) // 5, columns)), (1000, k))
    x = rng.standard_normal(k)
    np.testing.assert_allclose(tw.plan_matmul(a, 1, kernel=kernel)(x), a @ x, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("m", [300, 17000, 30000])
def test_borrowed_rows_of_every_length_meet_only_their_own_entries(rng, m, dtype):
    pointers = np.cumsum([0, 1, 0, 2, *rng.integers(30, size=m - 3)])
    columns, x = rng.integers(500, size=pointers[-1]), rng.standard_normal(1000).astype(dtype)
    a = sp.csr_array((rng.random(len(columns), dtype), columns, pointers), (m, 500))
    x[[6, 8]] = np.inf
    for index_type in np.int32, np.int64:
        a.indptr, a.indices = a.indptr.astype(index_type), a.indices.astype(index_type)
        for b in x[:500], x[::2]:
            np.testing.assert_allclose(tw.matmul(a, b), a @ b, atol=1e-4)


def test_a_large_graph_keeps_its_bits_from_the_left(rng):
    ends = (30000 * rng.random((2, 150000)) ** 3).astype(int)
    a, x = sp.csr_array((rng.random(150000), ends), (30000, 30000)), rng.standard_normal(30000)
    x[rng.integers(30000, size=50)] = np.inf
    w, before = tw.SparseMatrix(a), searched()
    first = x @ w
    np.testing.assert_allclose(first, x @ a, atol=1e-12)
    for _ in range(100):
        assert (x @ w).tobytes() == first.tobytes()
    assert searched() > before


def test_a_result_past_the_caches_is_stored_whole(rng, tmp_path):
    isa = tw.plan_matmul(np.eye(2), 64, kernel="direct").report()["kernel"].split("-")[-1]
    levels = [(32 << 10, 128), (64 << 10, 42), (64 << 10, 11), (1 << 30, 3)]
    described = {"name": "small", "isa": isa, "tiles": 2}
    described |= {"hertz": 3e9, "exchange_rate": 12, "barrier_cycles": 4500}
    described["memory"] = [{"bytes": size, "rate": rate} for size, rate in levels]
    (target := tmp_path / "small.json").write_text(json.dumps(described))
    a = sp.random_array((1001, 60), density=0.1, format="csr", rng=rng)
    for kernel, n, offset in itertools.product(["direct", "sparse"], [32, 36], [0, 1]):
        b, memory = rng.standard_normal((60, n)), np.empty(1001 * n + 9)
        out = memory[-memory.ctypes.data % 64 // 8 + offset :][: 1001 * n].reshape(1001, n)
        tw.plan_matmul(a, n, kernel=kernel, target=target)(b, out=out)
        np.testing.assert_allclose(out, a @ b, atol=1e-12)
