"""Masks, sampled products and softmax."""

import json

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import tilewise as tw
from support import (
    KINDS,
    VIEWS,
    assert_product,
    public_matrices,
    random_mask,
    random_options,
    random_sparse,
    random_target,
    tilewise,
)


def assert_sampled(result, a, x, y, eps=None):
    a, x, y = sp.csr_array(a), np.asarray(x, "f8"), np.asarray(y, "f8")
    rows, columns = a.tocoo().coords
    assert np.array_equal(result.indptr, a.indptr) and np.array_equal(result.indices, a.indices)
    terms = x[rows] * y.T[columns]
    eps = eps or x.shape[1] * np.finfo(result.dtype).eps
    assert np.all(abs(result.values - terms.sum(1)) <= eps * abs(terms).sum(1))


def test_the_worked_examples():
    x = np.array([[1.0, 9, 2], [3, 9, 4]])[:, ::2]
    assert tw.sddmm(np.array([[0, 7], [7, 0]]), x, x).values.tolist() == [10, 15]
    assert tw.softmax(np.array([[-20000.0, -20000]])).values.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("seed", range(60))
def test_random_samples(seed):
    rng = np.random.default_rng(seed)
    m, k, depth = (int(rng.choice([0, 1, 7, 33, 130, 600])) for _ in range(3))
    a, dtype = random_mask(rng, rng.choice(KINDS), m, k), rng.choice(["f4", "f8"])
    x, y = (
        rng.choice(VIEWS)(rng.standard_normal(s).astype(dtype)) for s in ((m, depth), (depth, k))
    )
    w = tw.SparseMatrix(a)
    assert_sampled(tw.sddmm(w, x, y), a, x, y)
    assert_sampled(tw.sddmm(w.T, y.T, x.T), a.T, y.T, x.T)
    assert_sampled(tw.sddmm(w, x, y, scale=-0.5, out_dtype="f64"), a, -0.5 * x, y)
    for kernel in "direct", "dense":
        plan = tw.plan_sddmm(w, depth, dtype=dtype, kernel=kernel, transposed_y=seed % 2)
        assert_sampled(plan(x, y), a, x, y)


@pytest.mark.parametrize("seed", range(15))
def test_every_term_is_added_once_on_any_target(small_target, folder, seed):
    rng, planned = np.random.default_rng(seed), 0
    for kind in KINDS * 4:
        m, k, depth = (int(rng.choice([1, 5, 48, 130, 400])) for _ in range(3))
        a, target = random_mask(rng, kind, m, k), random_target(rng, small_target, folder)
        x, y = (rng.integers(1, 9, shape).astype("f4") for shape in ((m, depth), (depth, k)))
        options = random_options(rng, k, depth, ["dense", "direct"])
        try:
            plan = tw.plan_sddmm(a, depth, dtype="f32", target=target, **options)
        except ValueError as error:
            assert "no plan" in str(error) or "this product allows" in str(error)
            continue
        planned += 1
        (result, counts), report = plan.check(x, y), plan.report()
        assert np.array_equal(result.values, (x @ y)[a]), report
        assert np.array_equal(plan(x, y).values, result.values)
        assert counts == {key: report[key] for key in counts}, report
        share = options.pop("memory_proportion", 0.6)
        assert (
            counts["peak_tile_bytes"] <= share * tw.describe_target(target)["memory"][-1]["bytes"]
        )
        assert all(report[key] == options[key] for key in options.keys() - {"kernel"})
    assert planned >= 8


@pytest.mark.parametrize("path", public_matrices("graphs/*.gz"))
def test_real_graphs(rng, path):
    w = tw.read(path)
    x, y = (rng.standard_normal((length, 24), "f4") for length in w.shape)
    assert_sampled(tw.sddmm(w, x, y.T), w.to_scipy(), x, y.T)


def test_only_the_sampled_rows_count(rng):
    a = np.kron(rng.random((6, 6)) < 0.5, np.ones((8, 8), bool))
    x, y = np.ones((48, 20), "f4"), np.ones((20, 48), "f4")
    x[3, 19], y[0, 40] = np.nan, np.inf
    for kernel in "direct", "dense":
        result = tw.plan_sddmm(a, 20, dtype="f32", kernel=kernel)(x, y)
        assert np.array_equal(result.values, (x @ y)[a], equal_nan=True)


@pytest.mark.parametrize("seed", range(24))
def test_blocks_with_gaps_are_exact_on_every_tile(seed):
    """Depths cover several strips and every remainder of a piece, in whole and in 16-bit lanes."""
    rng = np.random.default_rng(seed)
    side, depth = rng.choice([4, 8, 16]), [1, 3, 34, 71, 133, 300][seed % 6]
    a = np.kron(rng.random((7, 9)) < 0.5, np.ones((side, side), bool))[: 6 * side + 1, :-3]
    a &= rng.random(a.shape) >= [0, 0.01, 0.4][seed // 8]
    x, y = (rng.integers(-9, 9, (length, depth)).astype("f4") for length in a.shape)
    for dtype in torch.float32, torch.bfloat16:
        left, right = torch.from_numpy(x).to(dtype), torch.from_numpy(y).to(dtype).T
        for kernel in "direct", "dense":
            plan = tw.plan_sddmm(a, depth, dtype=dtype, out_dtype="f32", kernel=kernel)
            for other in right, right.contiguous():
                assert np.array_equal(plan(left, other, scale=0.5).values, (x @ y.T)[a] / 2)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_input_and_output_types_are_chosen_apart(rng, half):
    a = np.kron(rng.random((4, 5)) < 0.6, np.ones((16, 16), bool))
    x, y = (torch.from_numpy(rng.integers(-20, 20, s)).to(half) for s in ((64, 700), (700, 80)))
    exact = (x.double() @ y.double())[a]
    assert np.array_equal(tw.sddmm(a, x, y).values, exact.to(half).float())
    assert np.array_equal(tw.sddmm(a, x, y, out_dtype="f32").values, exact)
    assert np.array_equal(
        tw.sddmm(a, x.float(), y.float(), out_dtype=half).values, exact.to(half).float()
    )
    w = tw.SparseMatrix(a, dtype=half)
    assert torch.equal(tw.matmul(x.T, w, out_dtype="f32"), x.T.float() @ torch.tensor(a).float())
    plan = tw.plan_matmul(w.astype("f64"), 700, out_dtype=half)
    assert torch.equal(plan(y.T.double()), (torch.tensor(a).double() @ y.T.double()).to(half))


@pytest.mark.parametrize("block", [(1, 1), (4, 16), (16, 2), (32, 32), (7, 5)])
@pytest.mark.parametrize("triangle", [None, "lower", "upper"])
def test_masks_with_any_blocks_and_ragged_edges(rng, block, triangle):
    shape, dense = (75, 90), rng.standard_normal((75, 90))
    mask = rng.random([-(-length // size) for length, size in zip(shape, block, strict=True)]) < 0.5
    whole = np.kron(mask, np.ones(block, bool))
    kept = {None: np.asarray, "lower": np.tril, "upper": np.triu}[triangle](whole[:75, :90])
    w = tw.SparseMatrix.from_mask(mask, block, values=dense, triangle=triangle)
    assert np.array_equal(w.to_dense(), dense * kept) and w.nnz == kept.sum()
    padded = np.pad(dense, [(0, a - b) for a, b in zip(whole.shape, shape, strict=True)])
    blocks = padded.reshape(len(mask), block[0], -1, block[1]).swapaxes(1, 2)[mask]
    same = tw.SparseMatrix.from_mask(mask, block, shape=shape, values=blocks, triangle=triangle)
    assert np.array_equal(same.values, w.values)
    x, y = rng.standard_normal((33, 75)), rng.standard_normal((33, 90))
    assert_product(x @ w, x, dense * kept)
    assert_product(y @ w.T, y, (dense * kept).T)
    assert_sampled(tw.sddmm(w, x.T, y), kept, x.T, y)


def test_a_batch_with_a_mask_each(rng):
    masks, dense = rng.random((3, 4, 5)) < 0.5, rng.standard_normal((3, 32, 40))
    each = tw.SparseMatrix.from_mask(masks, 8, values=dense)
    dense *= np.kron(masks, np.ones((8, 8)))
    x, y = rng.standard_normal((3, 32, 9)), rng.standard_normal((3, 9, 40))
    assert_product(tw.matmul(each, y.mT), dense, y.mT)
    assert_product(tw.matmul(torch.from_numpy(x).mT, each).numpy(), x.mT, dense)
    assert np.allclose(tw.matmul(each, y.mT, out=x.copy(), beta=1), dense @ y.mT + x)
    for i, result in enumerate(tw.sddmm(each, x, y)):
        assert_sampled(result, dense[i], x[i], y[i])
    assert_sampled(tw.sddmm(each[0], x, y)[2], dense[0], x[2], y[2])


@pytest.mark.parametrize("dtype, eps", [("f8", 1e-14), ("f4", 4e-6), ("f2", 2e-3)])
@pytest.mark.parametrize("seed", range(8))
def test_softmax_and_its_gradient(dtype, eps, seed):
    rng = np.random.default_rng(seed)
    mask = random_mask(rng, KINDS[seed % 5], *rng.choice([1, 20, 300], 2))
    w = tw.SparseMatrix(mask.T).T if seed % 2 else tw.SparseMatrix(mask)
    scores, upstream = (rng.standard_normal(w.nnz).astype(dtype) for _ in range(2))
    leaf = torch.tensor(scores, dtype=torch.float64, requires_grad=True)
    filled = torch.full(mask.shape, -1e300, dtype=torch.float64).masked_scatter(
        torch.tensor(mask), 3 * leaf
    )
    expected = filled.softmax(1)[torch.tensor(mask)]
    expected.backward(torch.tensor(upstream).double())
    weights = tw.softmax(w.with_values(scores), scale=3)
    assert weights.dtype == dtype and np.allclose(weights.values, expected.detach(), eps, eps / 100)
    for given in upstream, w.with_values(upstream):
        assert np.allclose(
            tw.softmax_gradient(weights, given, scale=3).values, leaf.grad, 0, 9 * eps
        )


def test_softmax_of_what_is_not_finite():
    rows = np.array([[-np.inf, 1, -900], [-np.inf] * 3, [np.nan, 1, 2], [1e30, 1, -1e30]], "f4")
    expected = [[0, 1, 0], [0, 0, 0], [np.nan] * 3, [1, 0, 0]]
    assert np.array_equal(tw.softmax(rows).to_dense(), expected, equal_nan=True)


def test_the_operations_share_one_pattern_and_its_schedules(rng):
    w, x = tw.SparseMatrix(random_sparse(rng, 50, 50)), rng.standard_normal((50, 16))
    for turn in range(2):
        before = tw.planning_counts()["searched"]
        weights = tw.softmax(tw.sddmm(w, x, x.T))
        assert_product(weights.T @ (weights @ x), weights.to_dense().T @ weights.to_dense(), x)
        assert np.shares_memory(weights.indices, w.indices)
        assert (tw.planning_counts()["searched"] > before) == (turn == 0)


W, X = tw.SparseMatrix(np.ones((2, 3))), np.ones((2, 4))


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: tw.sddmm(W, X, np.ones((4, 2))), ValueError, r"\(2, 4\).*\(4, 2\).*\(2, 3\)"),
        (lambda: tw.sddmm(W, X, np.ones(4)), ValueError, "shape"),
        (lambda: tw.sddmm([W, W], X, X), ValueError, "batches of 2"),
        (lambda: tw.sddmm(W, torch.ones(2, 4), np.ones((4, 3))), TypeError, "do not mix"),
        (lambda: tw.sddmm(W, torch.ones(2, 4, requires_grad=True), X), ValueError, "gradient"),
        (lambda: tw.sddmm(W, X, np.ones((4, 3)), out_dtype=int), TypeError, "out_dtype"),
        (lambda: tw.plan_sddmm(W, 5)(X, np.ones((4, 3))), ValueError, "depth of 5"),
        (
            lambda: tw.plan_sddmm(W, 4, dtype="f32")(X, np.ones((4, 3))),
            TypeError,
            "plan is for f32",
        ),
        (lambda: tw.plan_sddmm(W, 4, kernel="sparse"), ValueError, "no kernel"),
        (lambda: tw.plan_sddmm(W, 4, band=2), TypeError, "no option 'band'"),
        (lambda: tw.softmax_gradient(W, W.T), ValueError, "pattern"),
        (lambda: tw.softmax_gradient(W, X), ValueError, "6 weights"),
        (lambda: tw.matmul([W, W.T], np.ones((2, 3, 1))), ValueError, "one shape"),
        (lambda: tw.matmul([W, W], np.ones((3, 3, 1))), ValueError, "batch of 2"),
        (lambda: tw.SparseMatrix.from_mask(X, 4), TypeError, "bools"),
        (lambda: tw.SparseMatrix.from_mask(X > 0, 0), ValueError, "block_size"),
        (lambda: tw.SparseMatrix.from_mask(X > 0, 4, shape=(9, 16)), ValueError, r"makes \(3, 4\)"),
        (
            lambda: tw.SparseMatrix.from_mask(X > 0, 1, values=np.ones((7, 1, 1))),
            ValueError,
            r"\(8, 1, 1\)",
        ),
        (lambda: tw.SparseMatrix.from_mask(X > 0, 1, triangle="left"), ValueError, "left"),
    ],
)
def test_mistakes_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_the_commands(folder, rng):
    tw.write("a.mtx", a := random_sparse(rng, 30, 40))
    np.save("x.npy", x := rng.random((30, 9), "f4"))
    np.save("y.npy", y := rng.random((40, 9), "f4"))
    tilewise(*["sddmm", "a.mtx", "x.npy", "y.npy", "--transpose-y", "-o", "s.mtx"])
    assert_sampled(tw.read("s.mtx", dtype="f32"), a, x, y.T)
    tilewise(
        *[
            "sddmm",
            "a.mtx",
            "x.npy",
            "y.npy",
            "--transpose-y",
            "--softmax",
            "--scale",
            "2",
            "-o",
            "s.npy",
        ]
    )
    assert np.allclose(np.load("s.npy"), tw.softmax(tw.sddmm(a, x, y.T), scale=2).to_dense())
    assert (
        "shape" in tilewise(*["sddmm", "a.mtx", "x.npy", "y.npy", "-o", "s.mtx"], status=1).stderr
    )
    words = "plan a.mtx --op sddmm -n 64 --target ipu-mk2 --n-split 2 --json --svg s.svg"
    plan = tw.plan_sddmm(a, 64, dtype="f32", target="ipu-mk2", n_split=2)
    assert json.loads(tilewise(*words.split()).stdout) == plan.report()
    assert (folder / "s.svg").read_text() == plan.svg() and "sddmm" in plan.svg()


@pytest.mark.parametrize(
    ("scores", "scale", "weights"),
    [
        ([2, 3], 2e38, [0, 1]),
        ([-2, -3], 2e38, [1, 0]),
        ([2, 3], -2e38, [1, 0]),
        ([-np.inf, 1], -1, [0, 1]),
        ([-np.inf, 1, 5], 0, [0, 0.5, 0.5]),
        ([np.inf, 1, np.inf], 2, [0.5, 0, 0.5]),
    ],
)
def test_softmax_at_extremes(scores, scale, weights):
    assert list(tw.softmax(np.float32([scores]), scale=scale).values) == weights


@pytest.mark.parametrize("scale", [np.nan, np.inf, 1e39])
def test_softmax_refuses_a_scale_past_f32(scale):
    with pytest.raises(ValueError, match="scale is"):
        tw.softmax(np.ones((1, 2), np.float32), scale=scale)


def test_softmax_gradient_of_a_batch():
    weights = [tw.SparseMatrix(np.array([[0.25, 0.75]]))] * 2
    gradients = tw.softmax_gradient(weights, [[1.0, 0.0], [0.0, 2.0]])
    assert [list(one.values) for one in gradients] == [[3 / 16, -3 / 16], [-3 / 8, 3 / 8]]
    with pytest.raises(ValueError, match="2 weights, but 1 gradients"):
        tw.softmax_gradient(weights, [[1.0, 0.0]])
    with pytest.raises(ValueError, match="the gradient has shape"):
        tw.softmax_gradient(weights[0], [1.0])


def test_the_command_rounds_after_the_softmax(folder):
    for name, array in {"a": [[1, 1]], "x": [[1]], "y": [[3000, 3001]]}.items():
        np.save(name, np.float32(array))
    tilewise("sddmm", "a.npy", "x.npy", "y.npy", "--softmax", "--out-dtype", "f16", "-o", "s.npy")
    assert np.allclose(np.load("s.npy"), [[1 / (1 + np.e), np.e / (1 + np.e)]], atol=1e-3)
