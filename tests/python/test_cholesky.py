import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import torch

import tilewise as tw
from support import VIEWS, public_matrices, random_target, tilewise

STRATEGIES = ["lanes", "whole", "dealt"]


def positive(rng, batch, n, dtype=np.float64):
    g = rng.standard_normal((*batch, n, n + 3))
    return (g @ g.mT / (n + 3) + np.eye(n)).astype(dtype)


def conditioned(rng, n, condition, dtype):
    q = np.linalg.qr(rng.standard_normal((n, n)))[0]
    a = (q * np.geomspace(1, 1 / condition, n)) @ q.T
    return ((a + a.T) / 2).astype(dtype)


def spoilt(a, lower):
    """With NaN in the triangle that must not be read."""
    keep = np.tri(a.shape[-1], dtype=bool)
    return np.where(keep if lower else keep.T, a, np.nan).astype(a.dtype)


def assert_factor(factor, a, upper=False):
    """LAPACK's criterion."""
    assert factor.shape == a.shape and factor.dtype == a.dtype
    eps, n = np.finfo(a.dtype).eps, a.shape[-1]
    scale = abs(a).max(axis=(-1, -2), keepdims=True).astype(np.float64)
    low, a = (factor.mT if upper else factor) / np.sqrt(scale), a / scale
    assert not np.triu(low, 1).any()
    residual, norm = (np.linalg.norm(x, 1, axis=(-2, -1)) for x in (a - low @ low.mT, a))
    assert np.all(residual <= 30 * n * eps * norm)


def assert_solves(a, x, b):
    eps = np.finfo(x.dtype).eps
    a, x = a.astype(np.float64), x.astype(np.float64)
    if b.ndim == 1:
        x, b = x[..., None], b[:, None]
    bound = 4 * eps * (a.shape[-1] + 2) * (abs(a) @ abs(x)).max(-2, keepdims=True)
    assert np.all(abs(a @ x - b) <= bound)


def test_example():
    assert tw.cholesky([[4, 2], [2, 5]]).tolist() == [[2, 0], [1, 2]]
    assert tw.cholesky([[4, 2], [2, 5]], upper=True).tolist() == [[2, 1], [0, 2]]
    assert tw.solve_positive([[4, 2], [2, 5]], [8, 12]).tolist() == [1, 2]
    assert tw.logdet([[4, 2], [2, 5]]) == pytest.approx(np.log(16))


@pytest.mark.parametrize("seed", range(90))
def test_random_plans(seed, tmp_path):
    rng = np.random.default_rng(seed)
    strategy, upper = STRATEGIES[seed % 3], bool(rng.integers(2))
    n = int(rng.integers(1, rng.choice([6, 20, 65, 65 if strategy == "lanes" else 150])))
    batch = tuple(rng.choice([1, 2, 3, 37], rng.integers(3), p=[0.3, 0.3, 0.25, 0.15]))[: 400 // n]
    a = positive(rng, batch, n, rng.choice(["f2", "f4", "f4", "f8"]))
    b = rng.standard_normal([(n,), (n, 3), (*batch, n, 5), (2, *batch, n, 2)][seed % 4])
    b = b.astype(a.dtype)
    options = {"strategy": strategy, "upper": upper}
    if strategy != "lanes" and rng.random() < 0.7:
        options["block_size"] = rng.choice([1, 16, 40])
    if a.dtype != np.float64 and rng.random() < 0.5:
        options["target"] = random_target(rng, lambda **_: "ipu-mk2", tmp_path)
    plan = tw.plan_cholesky(a, b, **options)
    given, out, sides, x = (
        VIEWS[rng.integers(len(VIEWS))](y)
        for y in (
            spoilt(a, not upper),
            np.full_like(a, 7),
            b,
            np.zeros_like(tw.solve_positive(a, b)),
        )
    )
    assert plan(given, out=out) is out
    assert_factor(out, a, upper)
    solved = plan.solve(given, sides, out=x, return_factor=True, return_logdet=True)
    assert solved[0] is x and np.array_equal(solved[1], out)
    assert_solves(a, x, b)
    np.testing.assert_allclose(solved[2], np.linalg.slogdet(a.astype(float))[1], 1e-5, 1e-5)
    assert np.array_equal(plan(given, out=given), out)
    assert plan.report()["strategy"] == strategy


@pytest.mark.parametrize("seed", range(80))
def test_random_solves(seed):
    rng = np.random.default_rng(seed)
    n, k = (int(rng.integers(1, rng.choice([4, 20, 120]))) for _ in "nk")
    lower, right, transpose, unit = (bool(seed >> bit & 1) for bit in range(4))
    of_l, of_b = [((), ()), ((), (50,)), ((35,), (35,)), ((19, 1), (3,)), ((18,), ())][seed % 5]
    dtype = rng.choice(["f2", "f4", "f8"])
    a = positive(rng, of_l, n)
    low = np.linalg.cholesky(a).astype(dtype)
    t = low if lower else low.mT
    given = VIEWS[rng.integers(len(VIEWS))](spoilt(t, lower))
    shape = (n,) if not of_b and k < 3 else (*of_b, k, n) if right else (*of_b, n, k)
    b = VIEWS[rng.integers(len(VIEWS))](rng.standard_normal(shape).astype(dtype))
    if not right:
        assert_solves(low.astype(float) @ low.mT, tw.cho_solve(given, b, lower=lower), b)
    if unit:
        diagonal = np.eye(n, dtype=bool)
        given, t = np.where(diagonal, 0, given), np.where(diagonal, 1, t)
    side = "right" if right else "left"
    options = {"lower": lower, "side": side, "transpose": transpose, "unit_diagonal": unit}
    x = tw.solve_triangular(given, b, **options)
    turned = right and b.ndim > 1
    assert_solves(t.mT if transpose != right else t, x.mT if turned else x, b.mT if turned else b)
    if x.shape == b.shape:
        assert np.array_equal(tw.solve_triangular(given, b, out=b, **options), x)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_factors_what_lapack_does(rng, strategy, dtype):
    facts, potrf = np.finfo(dtype), scipy.linalg.get_lapack_funcs("potrf", dtype=dtype)
    for n in 2, 5, 24, 60 if strategy == "lanes" else 200:
        for condition in 10, facts.eps**-0.5, 0.1 / facts.eps:
            for scale in 1, facts.max / 4, facts.tiny / facts.eps:
                a = conditioned(rng, n, float(condition), dtype) * facts.dtype.type(scale)
                factor, info = tw.plan_cholesky(a, strategy=strategy).ex(a)
                if potrf(a, lower=True)[1] == 0:
                    assert info == 0
                    assert_factor(factor, a)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_underflow_at_every_scale(rng, strategy, dtype):
    """Gaussian kernel matrices, some with rows so small that subnormal elements matter."""
    facts, n = np.finfo(dtype), 60
    points = np.linspace(0, 1.2 * np.sqrt(-np.log(facts.smallest_subnormal)), n)
    kernel = np.exp(-((points - points[:, None]) ** 2)) + np.eye(n)
    scales = np.ones((20, n))
    scales[3], scales[5, -9:], scales[17, :9] = 3 * [2.0 ** (facts.minexp // 2 + 1)]
    a = (kernel * scales[:, None] * scales[..., None]).astype(dtype)
    plan = tw.plan_cholesky(a, strategy=strategy, block_size=None if strategy == "lanes" else 16)
    factor = plan(a)
    rescaled = a / scales[:, None] / scales[..., None]
    assert abs(factor / scales[..., None] - np.linalg.cholesky(rescaled)).max() < n * facts.eps
    assert np.array_equal(factor[4], plan(np.broadcast_to(a[4], a.shape))[4])
    a[19] = facts.smallest_normal / 4 * np.eye(n)
    assert np.array_equal(plan(a)[19], np.sqrt(a[19]))
    assert facts.smallest_normal / 2 > 0, "the caller's mode is as it was"


@pytest.mark.parametrize("path", public_matrices("spd/*"))
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_public_matrices(path, dtype):
    a = scipy.io.mmread(path).toarray().astype(dtype)
    factor, info = tw.cholesky_ex(a)
    # Past a condition number of 1 / eps, luck in rounding decides: msc01050 in f32 is such a case.
    scales = np.diag(a).astype(float) ** -0.5
    if info:
        assert np.linalg.eigvalsh(a * scales * scales[:, None])[0] < np.finfo(dtype).eps
    else:
        assert_factor(factor, a)


def test_info_examples():
    stack = np.array([[[4, 2], [2, 5]], [[1, 2], [2, 1]], np.eye(2)])
    factor, info = tw.cholesky_ex(stack)
    assert info.tolist() == [0, 2, 0] and info.dtype == np.int32
    assert factor[[0, 2]].tolist() == [[[2, 0], [1, 2]], [[1, 0], [0, 1]]]
    assert tw.cholesky_ex([[np.nan]])[1] == 1
    assert tw.cholesky_ex([[1, 1], [1, 1]])[1] == 2
    with pytest.raises(np.linalg.LinAlgError, match="matrix 1 is not positive definite: pivot 2"):
        tw.cholesky(stack)
    with pytest.raises(tw.LinAlgError, match=r"matrix \(0, 1\) is not"):
        tw.solve_positive(np.stack([stack, stack]), [1, 1])
    with pytest.raises(tw.LinAlgError, match="the matrix is not"):
        tw.logdet(stack[1])


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("bad", [-1, np.nan])
def test_a_bad_matrix_leaves_its_neighbours(rng, strategy, bad):
    n = 50
    good = positive(rng, (2 * n,), n, np.float32)
    a, each = good.copy(), np.arange(n)
    a[2 * each, each, each // 2 if np.isnan(bad) else each] = bad
    plan = tw.plan_cholesky(a, strategy=strategy, block_size=None if strategy == "lanes" else 16)
    factor, info = plan.ex(a)
    assert info[::2].tolist() == list(range(1, n + 1)) and not info[1::2].any()
    assert np.array_equal(factor[1::2], plan(good)[1::2])
    assert np.array_equal(factor[60, :30], plan(good)[60, :30])


@pytest.mark.parametrize("n", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_long_stack(rng, n, dtype):
    """Long enough for several vectors of matrices to go together, with a ragged end."""
    count = 5000 + n
    a, b = positive(rng, (count,), n, dtype), rng.standard_normal((count, n, 2)).astype(dtype)
    plan = tw.plan_cholesky(a, b, strategy="lanes")
    x, factor, logdet = plan.solve(a, b, return_factor=True, return_logdet=True)
    assert_factor(factor, a)
    assert_solves(a, x, b)
    np.testing.assert_allclose(logdet, np.linalg.slogdet(a.astype(float))[1], 1e-5, 1e-5)
    bad = (rng.random(count) < 0.01) | (np.arange(count) == count - 1)
    a[bad, -1, -1] = -1
    partial, info = plan.ex(a)
    assert np.array_equal(info, n * bad) and np.array_equal(partial[~bad], factor[~bad])


@pytest.mark.parametrize("n, k", [(4, 1), (4, 50), (90, 2)])
def test_singular_triangle(rng, n, k):
    low, b = np.linalg.cholesky(positive(rng, (40,), n)), np.ones((n, k))
    low[[21, 30], 2, 2] = 0
    with pytest.raises(tw.LinAlgError, match="matrix 21 is singular: pivot 3 is zero"):
        tw.cho_solve(low, b, lower=True)
    assert np.isfinite(tw.solve_triangular(low, b, lower=True, unit_diagonal=True)).all()
    assert tw.cho_logdet(low)[21] == -np.inf


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 4, 4), (2, 0, 70, 70)])
def test_nothing_to_do(shape):
    a, b = np.ones(shape), np.ones((*shape[:-1], 2))
    factor, info = tw.cholesky_ex(a)
    assert factor.shape == shape and info.shape == shape[:-2] and not info.any()
    assert tw.solve_positive(a, b).shape == tw.cho_solve(a, b, lower=True).shape == b.shape
    assert not tw.logdet(a).any() and not tw.cho_logdet(a).any()
    plan = tw.plan_cholesky(a, strategy="dealt")
    assert plan(plan.empty()).shape == shape and plan.report()["order"] == shape[-1]
    assert tw.cho_solve(np.eye(3), np.ones((3, 0)), lower=True).shape == (3, 0)


def test_logdet_past_the_range_of_a_product(rng):
    a = positive(rng, (3, 2), 40) * np.array([1e-300, 1e300])[:, None, None]
    expected = np.linalg.slogdet(a)[1]
    np.testing.assert_allclose(tw.logdet(a), expected, 1e-13)
    np.testing.assert_allclose(tw.cho_logdet(tw.cholesky(a, upper=True)), expected, 1e-13)


def test_a_shared_factor_is_not_copied(rng):
    low = np.linalg.cholesky(positive(rng, (), 300)).astype(np.float32)
    repeated, b = np.broadcast_to(low, (20_000, 300, 300)), rng.standard_normal((20_000, 300, 1))
    x = tw.solve_triangular(repeated, b, lower=True)  # a copy would take 14 GB
    assert_solves(low, x[::1000], b[::1000])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("n", [5, 70])
def test_torch(rng, dtype, n):
    a = torch.from_numpy(positive(rng, (20,), n)).to(dtype)
    factor, info = tw.cholesky_ex(a)
    assert factor.dtype == dtype and info.dtype == torch.int32
    expected = torch.linalg.cholesky(a.double())
    torch.testing.assert_close(factor.double(), expected, rtol=torch.finfo(dtype).eps, atol=1e-5)
    assert tw.cho_solve(factor, a, lower=True).dtype == dtype
    assert tw.logdet(a).dtype == torch.float32 and tw.plan_cholesky(a).empty().dtype == dtype
    version = a._version
    assert torch.equal(tw.cholesky(a, out=a), factor) and a._version > version
    with pytest.raises(ValueError, match="requires a gradient"):
        tw.cholesky(a.requires_grad_())


def test_overlap_that_is_not_in_place(rng):
    a = positive(rng, (41,), 6)
    expected = tw.cholesky(a[:-1])
    assert np.array_equal(tw.cholesky(a[:-1], out=a[1:]), expected)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("upper", [False, True])
def test_the_plans_own_layout(rng, strategy, upper):
    a = positive(rng, (3, 7), 20, np.float32)
    plan = tw.plan_cholesky(a.shape, strategy=strategy, upper=upper)
    own = plan.empty()
    own[...] = a
    assert own.strides[1 if strategy == "lanes" else 2 + upper] == 4
    assert np.array_equal(plan(own, out=own), plan(a))


def test_the_planner_follows_the_shape(folder):
    (folder / "cpu.json").write_text(json.dumps(tw.describe_target() | {"tiles": 4}))

    def report(*shape, **options):
        return tw.plan_cholesky(shape, target="cpu.json", **options).report()

    assert [report(count, n, n)["strategy"] for count, n in ((9000, 6), (64, 128), (1, 2000))] == [
        *STRATEGIES
    ]
    assert report(10**9, 6, 6)["scratch_bytes"] == report(9000, 6, 6)["scratch_bytes"]
    large = report(2000, 2000, trace=True)
    assert large["shared_bytes"] + 4 * large["scratch_bytes"] <= 1.02 * 4 * 2000 * 2001 / 2
    assert large["cycles"]["total"] <= min(c["counted_cycles"] for c in large["candidates"]) + 2
    pinned = report(500, 500, block_size=64)
    share = {"update": 2, "symmetric update": 1, "panel": 1, "diagonal": 1 / 3}
    flops = sum(
        share[p["role"]] * p["count"] * p["m"] * p["n"] * p["k"] for p in pinned["products"]
    )
    assert pinned["block_size"] == 64 and flops == pytest.approx(500**3 / 3)


@pytest.mark.parametrize("shape", [(3000, 5, 5), (9, 70, 70), (300, 300), (5, 100, 100)])
@pytest.mark.parametrize("tiles", [3, 1472])
def test_a_checked_run_agrees_with_the_report(rng, small_target, shape, tiles):
    a = positive(rng, shape[:-2], shape[-1], np.float32)
    plan = tw.plan_cholesky(a, target=small_target(tiles=tiles))
    factor, counted = plan.check(a)
    report = plan.report()
    assert counted == {name: report[name] for name in counted}
    assert report["priced_by"] == "half of peak" and np.array_equal(factor, plan(a))
    assert_factor(factor, a)
    ET.fromstring(plan.svg())


def test_bits_do_not_depend_on_threads(rng):
    a = positive(rng, (3,), 400, np.float32)
    plan = tw.plan_cholesky(a, strategy="dealt", block_size=48)
    expected = plan(a)
    try:
        for threads in 1, 2, 5:
            tw.set_num_threads(threads)
            assert np.array_equal(plan(a), expected)
    finally:
        tw.set_num_threads(0)


EYE = np.eye(3)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: tw.cholesky(np.ones((2, 3))), ValueError, r"\(2, 3\).*square"),
        (lambda: tw.cholesky(np.ones(3)), ValueError, "square"),
        (lambda: tw.cholesky(EYE * 1j), TypeError, "complex"),
        (lambda: tw.cholesky(EYE, out=np.ones((4, 4))), ValueError, r"must have \(3, 3\)"),
        (lambda: tw.cholesky(EYE, out=EYE.astype("f4")), TypeError, "out holds float32"),
        (lambda: tw.cho_solve(EYE, np.ones(4), lower=True), ValueError, r"b \(4,\)"),
        (lambda: tw.cho_solve(EYE, 1.0, lower=True), ValueError, r"b \(\)"),
        (lambda: tw.cho_solve([EYE] * 2, [EYE] * 3, lower=True), ValueError, "broadcast"),
        (lambda: tw.cho_solve(EYE, EYE), TypeError, "lower"),
        (lambda: tw.solve_triangular(EYE, EYE, lower=True, side="up"), ValueError, "side"),
        (lambda: tw.plan_cholesky(EYE, block_size=0), ValueError, "block_size must be at least 1"),
        (lambda: tw.plan_cholesky(EYE, strategy="fast"), ValueError, "strategy"),
        (lambda: tw.plan_cholesky((99, 99), strategy="lanes"), ValueError, "orders up to 64"),
        (lambda: tw.plan_cholesky((9000, 9000), strategy="dealt", block_size=1), ValueError, "128"),
        (lambda: tw.solve_triangular([[1]], [1], lower=True, transpose="N"), TypeError, "True or"),
        (lambda: tw.plan_cholesky((1 << 19, 1 << 19)), ValueError, "past the limit"),
        (lambda: tw.plan_cholesky(EYE, target="ipu-mk2"), TypeError, "no f64"),
        (lambda: tw.plan_cholesky((10**5, 10**5), target="ipu-mk2"), ValueError, "on one tile"),
        (lambda: tw.plan_cholesky(EYE)(np.eye(4)), ValueError, "of order 3"),
        (lambda: tw.plan_cholesky((3, 3))(EYE), TypeError, "plan is for f32"),
        (lambda: tw.plan_cholesky(EYE).solve(EYE, EYE), ValueError, "3 right-hand sides"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_command(rng, folder):
    a, b = positive(rng, (4, 1), 9, np.float32), rng.standard_normal((3, 9, 2))
    np.save("a.npy", a)
    np.save("b.npy", b)
    scipy.io.mmwrite("a.mtx", scipy.sparse.coo_array(a[0, 0].astype(float)), symmetry="symmetric")
    done = tilewise("cholesky", "a.npy", "-o", "l.npy", "--logdet", "d.npy", "--json")
    assert_factor(np.load("l.npy"), a)
    np.testing.assert_allclose(np.load("d.npy"), np.linalg.slogdet(a)[1], 1e-5)
    assert json.loads(done.stdout)["items"] == 4
    tilewise("cholesky", "a.mtx", "-o", "u.mtx", "--upper", "--block-size", 4)
    assert_factor(scipy.io.mmread("u.mtx"), a[0, 0].astype(float), upper=True)
    tilewise("cholesky", "a.npy", "--solve", "b.npy", "-o", "x.npy")
    assert_solves(a, np.load("x.npy"), b)

    a[2, 0, 4, 4] = -1
    np.save("a.npy", a)
    failed = tilewise("cholesky", "a.npy", "-o", "new.npy", status=1)
    assert "matrix (2, 0) is not positive definite: pivot 5" in failed.stderr
    assert not (folder / "new.npy").exists()
    tilewise("cholesky", "a.npy", "--info", "info.npy")
    assert np.load("info.npy").ravel().tolist() == [0, 0, 5, 0]
    assert (
        "block-size" in tilewise("cholesky", "a.npy", "--plan", "--block-size=0", status=2).stderr
    )
    assert "square" in tilewise("cholesky", "b.npy", "-o", "l.npy", status=1).stderr
