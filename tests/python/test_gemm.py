import json
import runpy
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import torch

import tilewise as tw
from support import ROOT, VIEWS, assert_product, by_columns, random_target

STRATEGIES = ["lanes", "tiles", "dots", "packed"]


def test_example():
    assert tw.matmul([[1, 2], [3, 4]], [[[1], [1]], [[0], [2]]]).tolist() == [
        [[3], [7]],
        [[4], [8]],
    ]
    assert tw.matmul([1, 2], [3, 4]) == 11 and np.isscalar(tw.matmul([1, 2], [3, 4]))


@pytest.mark.parametrize(
    "left, right",
    [
        ((5,), (7, 5, 3)),
        ((7, 3, 5), (5,)),
        ((4, 1, 3, 5), (6, 5, 2)),
        ((3, 5), (40, 5, 1)),
        ((2, 40, 1, 5), (2, 1, 5, 4)),
        ((0, 3, 5), (5, 2)),
        ((2, 3, 0), (2, 0, 4)),
        ((2, 0, 3), (3, 4)),
        ((0,), (0,)),
        ((1, 700), (700, 900)),
        ((900, 700), (700,)),
        ((600, 300), (300, 550)),
        ((9, 5000), (5000, 9)),
        ((30_000, 3), (3, 3)),
        ((5000, 4, 4), (5000, 4, 2)),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_numpys_shapes(rng, left, right, dtype):
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in (left, right))
    for first, second in (0, 0), (0, 1), (1, 0), (1, 1):
        x, y = by_columns(a) if first else a, by_columns(b) if second else b
        assert_product(np.asarray(tw.matmul(x, y)), a, b)


@pytest.mark.parametrize("seed", range(80))
def test_random_plans(seed, tmp_path):
    rng, strategy = np.random.default_rng(seed), STRATEGIES[seed % 4]
    m, k, n = rng.integers(1, rng.choice([5, 20, 65 if strategy == "lanes" else 200], 3))
    batch = [(), (3,), (37,), (2, 19)][rng.integers(4)][: 10**5 // (m * n * k)]
    views = [*VIEWS, by_columns] if strategy in ("lanes", "packed") else [VIEWS[0], VIEWS[4]]
    dtype = rng.choice(["f4", "f8", "f2"][: 2 + (len(views) > 2)])
    a, b, old = (
        views[rng.integers(len(views))](rng.integers(-2, 3, shape).astype(dtype))
        for shape in ((*batch, m, k), (*batch[rng.integers(2) :], k, n), (*batch, m, n))
    )
    b = by_columns(b) if strategy == "dots" or seed % 8 == 1 else b
    target = "host" if dtype == "f8" else random_target(rng, lambda **_: "ipu-mk2", tmp_path)
    if strategy == "lanes" and b.ndim < a.ndim:  # folding would make one tall product
        b = np.broadcast_to(b, (*batch, k, n)).copy()
    expected = 2 * a.astype(float) @ b - old
    plan = tw.plan_gemm(a, b, out=old, strategy=strategy, target=target)
    assert plan(a, b, out=old, alpha=2, beta=-1) is old and np.array_equal(old, expected)
    assert plan.report()["strategy"] == strategy


def test_a_chain_stays_in_lanes(rng):
    root = rng.standard_normal((3, 50, 4, 4))
    for like in np.asarray, torch.from_numpy:
        p = tw.plan_cholesky(like(root), strategy="lanes").empty()
        p[...] = like(root @ root.mT + np.eye(4))
        product = tw.matmul(like(root[0, 0]), p.mT)
        results = product, tw.cholesky(p), tw.solve_positive(p, product), tw.inverse_positive(p)
        assert all(type(x) is type(p) and np.asarray(x).strides[:2] == (400, 8) for x in results)
        np.testing.assert_allclose(
            np.asarray(p) @ np.asarray(results[2]), root[0, 0] @ np.asarray(p)
        )
    assert tw.plan_gemm(p, p).report()["strategy"] == "lanes"


def test_the_planner_follows_the_shape(folder):
    (folder / "cpu.json").write_text(json.dumps(tw.describe_target() | {"tiles": 4}))

    def plan(left, right, **options):
        a, b = np.empty(left, "f4"), np.empty(right, "f4")
        b = b.mT if right == (9000, 2, 2) else b
        return tw.plan_gemm(a, b, target="cpu.json", **options)

    shapes = (
        [(9000, 2, 2), (9000, 2, 2)],
        [(90, 32, 32)] * 2,
        [(900, 900), (900,)],
        [(2000, 2000)] * 2,
    )
    assert [plan(*pair).report()["strategy"] for pair in shapes] == STRATEGIES
    folded = plan((9000, 6, 6), (6, 6), trace=True)
    report = folded.report()
    assert (report["m"], report["items"], report["tiles_used"]) == (54_000, 1, 4)
    assert len(report["candidates"]) > 1 and "gemm" in str(folded)
    ET.fromstring(folded.svg())


def test_bits_do_not_depend_on_threads(rng):
    a, b = rng.standard_normal((2, 3, 150, 150))
    plan = tw.plan_gemm(a, b)
    expected = plan(a, b)
    try:
        for threads in 1, 5:
            tw.set_num_threads(threads)
            assert np.array_equal(plan(a, b), expected)
    finally:
        tw.set_num_threads(0)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_inf_and_nan_stay_where_they_belong(rng, strategy):
    a, b = rng.standard_normal((20, 5, 7)), by_columns(rng.standard_normal((20, 7, 3)))
    a[3, 2, 6], b[7, 0, 1], out = np.inf, np.nan, np.full((20, 5, 3), np.nan)
    np.testing.assert_allclose(tw.plan_gemm(a, b, strategy=strategy)(a, b, out=out), a @ b)


def test_out_may_be_an_operand(rng):
    a = rng.standard_normal((30, 20, 20))
    expected = a @ a + a
    np.testing.assert_allclose(tw.matmul(a, a, out=a, beta=1), expected)


def test_types():
    assert tw.matmul(np.ones((2, 2), "f4"), np.ones(2)).dtype == np.float64
    x = torch.full((3, 2, 1000), 1 + 2**-7, dtype=torch.bfloat16)
    assert torch.equal(tw.matmul(x, x.mT), (x.double() @ x.double().mT).bfloat16())
    assert tw.matmul(torch.ones(3), torch.ones(3)).shape == ()
    with pytest.raises(ValueError, match="requires a gradient"):
        tw.matmul(x.requires_grad_(), x.mT)


A = np.ones((4, 2, 3))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: tw.matmul(A, A), ValueError, r"a has shape \(4, 2, 3\) and b \(4, 2, 3\)"),
        (lambda: tw.matmul(A, A.mT[:3]), ValueError, "broadcast"),
        (lambda: tw.matmul(A, 2.0), ValueError, r"b \(\)"),
        (lambda: tw.matmul(A, A.mT, out=A.copy()), ValueError, r"must have \(4, 2, 2\)"),
        (lambda: tw.matmul(A, A.mT, beta=1), ValueError, "needs out"),
        (lambda: tw.matmul(A, A.mT, activation="relu"), TypeError, "only out, alpha and beta"),
        (lambda: tw.matmul(A * 1j, A.mT), TypeError, "complex"),
        (lambda: tw.matmul(torch.ones(3), np.ones(3)), TypeError, "do not mix"),
        (lambda: tw.plan_gemm(A, A.mT, strategy="fast"), ValueError, '"fast"'),
        (lambda: tw.plan_gemm(np.ones(99), np.ones(99), strategy="lanes"), ValueError, "above 64"),
        (lambda: tw.plan_gemm(A, A.mT.copy(), strategy="dots"), ValueError, "contiguous"),
        (lambda: tw.plan_gemm(A, A.mT)(A, A.mT.copy()), ValueError, "not the plan's"),
        (lambda: tw.plan_gemm(A, A.mT, target="ipu-mk2"), TypeError, "no f64"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "script",
    [
        "kalman_filters.py --filters 50",
        "gaussian_mixture.py --points 900",
        "gaussian_processes.py --processes 3",
    ],
)
def test_the_examples_run(script, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("sys.argv", [*script.split(), "--seconds=0"])
    runpy.run_path(str(ROOT / "examples" / script.split()[0]))
    assert "tilewise" in capsys.readouterr().out
