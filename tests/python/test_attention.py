import numpy as np
import pytest
import torch

import tilewise as tw
from support import VIEWS, by_columns, run_python


def reference(q, k, v, layout, block, causal=False, scale=None):
    """In float64. A masked key's value is never touched."""
    q, k, v = (
        torch.as_tensor(x.copy() if isinstance(x, np.ndarray) else x).double() for x in (q, k, v)
    )
    seen = np.kron(layout, np.ones(block, bool))[..., : q.shape[-2], : k.shape[-2]]
    seen = torch.tensor(np.tril(seen) if causal else seen)
    scores = q @ k.mT * (scale or max(q.shape[-1], 1) ** -0.5)
    weights = scores.masked_fill(~seen, -torch.inf).softmax(-1).masked_fill(~seen, 0)
    if v.isfinite().all():
        return (weights @ v).numpy()
    return (
        (weights[..., None] * v[..., None, :, :]).masked_fill(~seen[..., None], 0).sum(-2).numpy()
    )


@pytest.mark.parametrize("seed", range(80))
def test_random_attention(seed):
    rng = np.random.default_rng(seed)
    queries, keys = (int(rng.choice([0, 1, 15, 64, 100, 333])) for _ in range(2))
    depth, value_depth = (int(rng.choice([0, 1, 5, 16, 64, 70])) for _ in range(2))
    block = tuple(int(size) for size in rng.choice([1, 3, 8, 16, 32, 64, 100], 2))
    leading, dtype = [(2, 3), (1, 2), (3,), ()][seed % 4], rng.choice(["f4", "f8"])
    grid = -(-queries // block[0]), -(-keys // block[1])
    own = [rng.choice([1, n]) for n in leading[rng.integers(0, 3) :]]
    layout = rng.random((*own, *grid)) < rng.choice([0.1, 0.5, 1])
    q, k, v = (
        rng.choice(VIEWS)(rng.standard_normal((*leading, *shape)).astype(dtype))
        for shape in ((queries, depth), (keys, depth), (keys, value_depth))
    )
    options = {"causal": bool(seed % 3 == 0), "scale": rng.choice([None, 0.3])}
    result = tw.attention(q, k, v, layout, block_size=block, **options)
    expected = reference(q, k, v, layout, block, **options)
    assert result.dtype == dtype and np.allclose(result, expected, 0, 100 * np.finfo(dtype).eps)
    out = rng.choice(VIEWS)(np.full(result.shape, np.nan, dtype))
    assert tw.plan_attention(q, k, v, layout, block_size=block, **options)(q, k, v, out=out) is out
    assert np.array_equal(out, result)


@pytest.mark.parametrize("block, causal", [(4, False), (16, True), (64, True)])
def test_masked_keys_take_no_part_and_a_masked_row_gives_zeros(rng, block, causal):
    q, k, v = (rng.standard_normal((1, 1, 128, 8), "f4") for _ in range(3))
    layout = np.eye(128 // block, dtype=bool)
    layout[-1] = False
    k[..., 10, 0], v[..., 11, 3], v[..., 30, :], q[..., 127, :] = np.nan, np.inf, np.nan, np.nan
    result = tw.attention(q, k, v, layout, causal=causal)
    assert np.allclose(result, reference(q, k, v, layout, (block, block), causal), 0, 1e-5, True)
    assert np.isfinite(result[..., :8, :]).all() and not result[..., -block:, :].any()


def test_huge_scores_do_not_overflow():
    q, k = np.full((1, 1), 200, "f4"), np.array([[-100], [-100], [-900]], "f4")
    assert tw.attention(q, k, np.array([[1], [3], [9]], "f4"), [[True]]).item() == 2


@pytest.mark.parametrize("half, eps", [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_short_types_and_tensors(rng, half, eps):
    q, k, v = (
        torch.from_numpy(rng.standard_normal((2, 96, 3, 40))).to(half).transpose(1, 2)
        for _ in range(3)
    )
    layout = torch.from_numpy(rng.random((3, 6, 6)) < 0.6)
    expected = reference(q, k, v, layout.numpy(), (16, 16))
    result = tw.attention(q, k, v, layout)
    assert result.dtype == half and np.allclose(result.double(), expected, eps, 1e-5)
    assert np.allclose(tw.attention(q, k, v, layout, out_dtype="f32"), expected, 0, 1e-5)


def test_the_same_bits_on_any_threads_and_in_place(rng):
    q, k, v = (rng.standard_normal((1, 3, 512, 32), "f4") for _ in range(3))
    layout, results = rng.random((16, 16)) < 0.4, []
    for threads in 1, 2, 3, 0:
        tw.set_num_threads(threads)
        results.append(tw.attention(q, k, v, layout))
    results.append(tw.attention(q, k, v, layout, out=k))
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("length", "depth"), [(7, 3), (64, 16), (115, 70), (200, 29)])
def test_transposed_operands_give_the_same_bits(rng, dtype, length, depth):
    operands = rng.standard_normal((4, 2, length, depth)).astype(dtype)
    results = [
        (tw.attention(q, k, v, causal=True), *tw.attention_gradient(q, k, v, None, gradient))
        for q, k, v, gradient in (operands, by_columns(operands))
    ]
    assert all(map(np.array_equal, *results))


def test_plans_are_cached_by_the_layouts_content(rng):
    q, k, v = rng.standard_normal((3, 2, 72, 8), "f4")
    layout = rng.random((2, 9, 9)) < 0.5
    tw.attention(q, k, v, layout)
    before = tw.planning_counts()["searched"]
    tw.attention(q, k, v, np.asfortranarray(layout))
    assert tw.planning_counts()["searched"] == before
    layout[1, 8, 8] ^= True
    assert np.allclose(tw.attention(q, k, v, layout), reference(q, k, v, layout, (8, 8)), 0, 1e-5)


@pytest.mark.parametrize("causal", [False, True])
def test_dense_and_padded(rng, causal):
    q, k, v = rng.standard_normal((3, 2, 3, 37, 8), "f4")
    expected = reference(q, k, v, np.ones((1, 1), bool), (37, 37), causal)
    assert np.allclose(tw.attention(q, k, v, causal=causal), expected, 0, 1e-5)
    kept = np.arange(37) < np.reshape([20, 37], (2, 1, 1, 1))
    expected = reference(q, k, v, kept, (37, 1), causal)
    assert np.allclose(tw.attention(q, k, v, kept, causal=causal), expected, 0, 1e-5)


def dense(q, k, v, seen, bias=0):
    scores = (q @ k.mT * max(q.shape[-1], 1) ** -0.5 + bias).masked_fill(~seen, -1e300)
    return (scores.softmax(-1) * seen) @ v


@pytest.mark.parametrize("seed", range(60))
def test_random_gradients_and_biases(seed):
    rng = np.random.default_rng(seed)
    queries, keys = (int(rng.choice([0, 1, 3, 20, 37, 70, 210])) for _ in range(2))
    depth, value_depth = (int(rng.choice([0, 1, 5, 16, 40, 70])) for _ in range(2))
    block, causal = tuple(map(int, rng.choice([1, 3, 16, 64, 100], 2))), bool(seed % 2)
    leading, dtype = [(2, 3), (2,), ()][seed % 3], rng.choice(["f4", "f8"])
    grid = -(-queries // block[0]), -(-keys // block[1])
    layout = rng.random((*leading[rng.integers(2) :], *grid)) < rng.choice([0.2, 0.6, 1])
    shapes = (queries, depth), (keys, depth), (keys, value_depth), (queries, value_depth)
    *given, gradient = (
        rng.choice(VIEWS)(rng.standard_normal((*leading, *shape)).astype(dtype)) for shape in shapes
    )
    shape = [rng.choice([1, n, n]) for n in (*leading, queries, keys)][rng.integers(2) :]
    bias = rng.choice(VIEWS)(rng.standard_normal(shape).astype(rng.choice(["f2", "f4", "f8"])))
    options = {"causal": causal, "block_size": block, "bias": bias if seed % 4 > 1 else None}
    seen = np.kron(layout, np.ones(block, bool))[..., :queries, :keys]
    exact = [torch.tensor(x.astype(float), requires_grad=True) for x in given]
    out = dense(
        *exact,
        torch.tensor(np.tril(seen) if causal else seen),
        torch.tensor(bias.astype(float)) * (seed % 4 > 1),
    )
    expected = out.detach(), *torch.autograd.grad(out, exact, torch.tensor(gradient.astype(float)))
    results = []
    for threads in 1, 3, 0:
        tw.set_num_threads(threads)
        results.append(tw.attention_gradient(*given, layout, gradient, **options))
        assert all(map(np.array_equal, results[0], results[-1]))
    for ours, theirs in zip(
        (tw.attention(*given, layout, **options), *results[0]), expected, strict=True
    ):
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-4 if dtype == "f4" else 1e-12)


@pytest.mark.parametrize("seed", range(24))
def test_gradients_have_the_same_bits_by_items_and_by_tiles(seed):
    """One thread takes whole items, and seven share out the tiles of two."""
    rng = np.random.default_rng(seed)
    (queries, keys), depths = rng.integers(200, 400, 2), rng.choice([24, 37, 64, 80], 2)
    shapes = zip((queries, keys, keys, queries), depths.repeat(2), strict=True)
    dtype = rng.choice(["f4", "f8", "f2"])
    operands = [rng.standard_normal((2, *shape)).astype(dtype) for shape in shapes]
    layout = rng.random((2, -(-queries // 5), -(-keys // 7))) < rng.choice([0.1, 0.6])
    layout[:, 0], layout[:, :, 1] = False, False
    if seed % 2:
        operands[seed // 2 % 4][0, rng.choice([2, 9, 100])] = np.nan
    bias = np.where(rng.random((queries, keys)) < 0.1, -np.inf, 0.5) if seed % 3 == 0 else None
    q, k, v, gradient = operands
    options, results = {"block_size": (5, 7), "causal": seed % 5 == 0, "bias": bias}, []
    for threads in 1, 7:
        tw.set_num_threads(threads)
        results.append(tw.attention_gradient(q, k, v, layout, gradient, **options))
    tw.set_num_threads(0)
    for by_items, by_tiles in zip(*results, strict=True):
        assert np.array_equal(by_items, by_tiles, equal_nan=True)
    assert not results[0][1][:, 7:14].any() and not results[0][2][:, 7:14].any()


def test_masked_rows_take_no_part_in_gradients(rng):
    q, k, v, gradient = rng.standard_normal((4, 40, 8), "f4")
    layout = np.eye(5, dtype=bool)
    expected = tw.attention_gradient(q, k, v, layout, gradient)
    q[0], k[9], v[17], gradient[26] = np.nan, np.inf, np.nan, np.inf
    for ours, clean in zip(tw.attention_gradient(q, k, v, layout, gradient), expected, strict=True):
        assert np.allclose(ours[32:], clean[32:], 0, 1e-5)


@pytest.mark.parametrize("queries", [1, 3, 8])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_few_queries_skip_hidden_keys(rng, queries, dtype):
    shapes = (queries, 37), (150, 37), (150, 20), (queries, 20)
    q, k, v, gradient = (torch.from_numpy(rng.standard_normal((4, *s))).to(dtype) for s in shapes)
    seen = torch.from_numpy(rng.random((4, 1, 150)) < np.reshape([0, 0.4, 0.99, 1], (4, 1, 1)))
    exact = [x.double().clone().requires_grad_() for x in (q, k, v)]
    out = dense(*exact, seen, 0)
    expected = *torch.autograd.grad(out, exact, gradient.double()), out.detach()
    k[~seen[:, 0]], v[~seen[:, 0]] = torch.nan, torch.inf
    for values in v, v.mT.contiguous().mT:
        results = tw.attention_gradient(q, k, values, seen, gradient, block_size=(queries, 1))
        results += (tw.attention(q, k, values, seen, block_size=(queries, 1)),)
        for ours, theirs in zip(results, expected, strict=True):
            torch.testing.assert_close(ours, theirs.to(dtype))


@pytest.mark.parametrize("queries", [2, 3, 4, 8])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("biased", [False, True])
def test_few_queries_each_see_their_own_keys(rng, queries, dtype, biased):
    shapes = (queries, 37), (150, 37), (150, 20), (150, queries)
    q, k, v, bias = (torch.from_numpy(rng.standard_normal((4, *s))).to(dtype) for s in shapes)
    seen = torch.from_numpy(rng.random((4, queries, 150)) < np.reshape([0, 0.1, 0.9, 1], (4, 1, 1)))
    seen[2, 0] = False
    expected = dense(q.double(), k.double(), v.double(), seen, bias.mT.double() * biased).to(dtype)
    options = {"block_size": 1, "bias": bias.mT if biased else None}
    torch.testing.assert_close(tw.attention(q, k, v, seen, **options), expected)
    k[~seen[:, 1]], v[~seen[:, 1]] = torch.nan, torch.inf
    torch.testing.assert_close(tw.attention(q, k, v, seen, **options)[:, 1], expected[:, 1])


def test_gradients_of_huge_scores_are_finite(rng):
    q, k, v, gradient = rng.standard_normal((4, 50, 24), "f4")
    at_q, at_k, at_v = tw.attention_gradient(1e6 * q, 1e6 * k, v, None, gradient)
    assert not at_q.any() and not at_k.any()
    assert np.allclose(at_v, np.eye(50)[(q @ k.T).argmax(1)].T @ gradient, 0, 1e-5)


@pytest.mark.parametrize("queries", [1, 20])
def test_an_additive_mask_means_what_it_does_in_pytorch(rng, queries):
    q, k, v = (torch.from_numpy(rng.standard_normal((3, n, 8), "f4")) for n in (queries, 120, 120))
    bias = torch.zeros(3, 1, 120)
    bias[0, :, :100], bias[1], bias[2, :, 5:] = -torch.inf, torch.finfo().min, -10000
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)
    torch.testing.assert_close(tw.attention(q, k, v, bias=bias), expected)
    with pytest.raises(ValueError, match="does not broadcast"):
        tw.attention(q, k, v, bias=bias[..., :7])
    with pytest.raises(TypeError, match="a mask is a layout"):
        tw.attention(q, k, v, bias=bias == 0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("queries", [1, 20])
def test_weights_are_right_down_through_the_subnormals(dtype, queries):
    info = np.finfo(dtype)
    scores = np.linspace(1.1 * np.log(info.smallest_subnormal), 0, 150).astype(dtype)
    weights = np.exp(scores.astype(np.longdouble))
    weights /= weights.sum()
    close = {"rtol": 8 * info.eps, "atol": 2 * info.smallest_subnormal}
    row = tw.SparseMatrix.from_arrays("coo", (1, 150), [0] * 150, range(150), scores)
    np.testing.assert_allclose(tw.softmax(row).values, weights, **close)
    q, k = np.ones((queries, 1), dtype), scores[:, None]
    np.testing.assert_allclose(
        tw.attention(q, k[::-1], np.eye(150, dtype=dtype))[-1, ::-1], weights, **close
    )
    for value in info.max / 4, 64 * info.smallest_subnormal:
        result = tw.attention(q, k, np.full((150, 1), value))
        np.testing.assert_allclose(result, value, **close)


def test_a_checked_run_on_a_described_target_counts_what_was_planned(rng):
    q, k, v = rng.standard_normal((3, 4, 256, 32), "f4")
    layout = rng.random((8, 8)) < 0.5
    plan = tw.plan_attention(q, k, v, layout, causal=True, target="ipu-mk2")
    (result, counts), report = plan.check(q, k, v), plan.report()
    assert np.allclose(result, reference(q, k, v, layout, (32, 32), True), 0, 1e-5)
    assert report["tiles_used"] > 8 and counts["exchange_bytes"] > 0
    assert counts == {key: report[key] for key in counts}
    deep = np.ones((1, 4096), "f4")
    with pytest.raises(ValueError, match="bytes on one tile"):
        tw.plan_attention(deep, deep, deep, target="ipu-mk2")


def test_a_long_window_takes_little_memory():
    code = """
import resource, numpy as np, tilewise as tw
q = np.ones((1, 1, 32768, 64), "f4")
layout = sum(np.eye(1024, k=k, dtype="i1") for k in (-1, 0, 1)) > 0
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert np.allclose(tw.attention(q, q, q, layout, causal=True)[..., ::999, :], 1)
print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / q.nbytes)"""
    assert float(run_python(code)) < 2


Q, ALL = np.ones((1, 2, 8, 4), "f4"), np.ones((2, 2), bool)


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: tw.attention(Q, Q[..., :3], Q, ALL), ValueError, "depths differ"),
        (lambda: tw.attention(Q, Q, Q[:, :, :4], ALL), ValueError, "lengths differ"),
        (lambda: tw.attention(Q, Q[:, :1], Q, ALL), ValueError, "leading axes"),
        (lambda: tw.attention(Q[0, 0, 0], Q, Q, ALL), ValueError, "length, depth"),
        (lambda: tw.attention(Q, Q, Q, np.ones((3, 2), bool)), ValueError, "give the block size"),
        (lambda: tw.attention(*[np.ones((100, 4))] * 3, np.eye(4) > 0), ValueError, "block_size"),
        (lambda: tw.attention(Q, Q, Q, np.eye(2, dtype=int) * -10000), ValueError, "0 and 1"),
        (lambda: tw.SparseMatrix.from_mask([[0, 255]], 2), ValueError, "0 and 1"),
        (lambda: tw.attention(Q, Q, Q, ALL, causal="False"), TypeError, "True or False"),
        (lambda: tw.attention(Q, Q, Q, ALL, causal=ALL), TypeError, "True or False"),
        (lambda: tw.attention(Q, Q, Q, ALL, block_size=True), TypeError, "whole numbers"),
        (lambda: tw.attention(Q, Q, Q, ALL, block_size=3), ValueError, r"makes \(3, 3\)"),
        (lambda: tw.attention(Q, Q, Q, ALL, block_size=0), ValueError, "block_size"),
        (
            lambda: tw.attention(Q, Q, Q, np.ones((3, 2, 2), bool)),
            ValueError,
            r"match q's \(1, 2\)",
        ),
        (lambda: tw.attention(Q, Q, Q, ALL[0]), ValueError, "two axes"),
        (lambda: tw.attention(Q, Q, Q, np.zeros((2, 2))), TypeError, "bools"),
        (lambda: tw.attention(Q, Q, Q, ALL, scale=np.nan), ValueError, "scale"),
        (lambda: tw.attention(Q, Q, Q, ALL, scale=1e39), ValueError, "scale"),
        (lambda: tw.attention(Q, Q, Q, tw.SparseMatrix(ALL)), TypeError, "dense array"),
        (lambda: tw.attention(Q, Q, Q, ALL, out=Q.astype("f8")), TypeError, "out holds float64"),
        (lambda: tw.attention(Q, Q, Q, ALL, out=Q[..., :2].copy()), ValueError, "depths differ"),
        (lambda: tw.attention(torch.ones(8, 4).half(), Q, Q, ALL), TypeError, "do not mix"),
        (lambda: tw.plan_attention(Q, Q, Q, ALL)(Q[0], Q[0], Q[0]), ValueError, "the plan is for"),
    ],
)
def test_mistakes_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
