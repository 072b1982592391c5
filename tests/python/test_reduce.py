import itertools
import math
import tracemalloc

import numpy as np
import pytest
import torch

import tilewise as tw
from support import OPS, random_view, reference

INTEGERS = "i1", "u1", "i2", "u2", "u4", "i4", "i8", "u8"

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def default_threads():
    yield
    tw.set_num_threads(0)


@pytest.mark.parametrize("seed", range(400))
def test_random_reductions_give_the_same_right_bits_on_any_threads(seed):
    rng = np.random.default_rng(seed)
    op, dtype = OPS[seed % 9], rng.choice(["f8", "f4", "f4", "f2", *INTEGERS[seed % 2 :: 2], "?"])
    x, axis = random_view(rng, dtype, op)
    expected, tolerance = reference(x, op, axis)
    results = []
    for threads in 1, 2, 3, 13:
        tw.set_num_threads(threads)
        results.append(tw.reduce(x, op, axis))
    assert results[0].shape == expected.shape and results[0].dtype == expected.dtype
    assert np.all(
        (results[0] == expected) | (abs(results[0].astype(float) - expected) <= tolerance)
    )
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize(
    "x, expected",
    [
        ([-np.inf, -np.inf], -np.inf),
        ([np.inf, 0], np.inf),
        ([-np.inf, 2], 2),
        ([np.inf, -np.inf], np.inf),
        ([np.nan, np.inf], np.nan),
        ([-20000, -20000], -20000 + math.log(2)),
        ([1e30, 0], 1e30),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_logsumexp_at_the_edges(x, expected, dtype):
    for length in 2, 100, 10_000:
        padded = np.full((length, 20), -np.inf, dtype)
        padded[[0, -1]] = np.array(x)[:, None]
        for view in padded, np.asfortranarray(padded):
            np.testing.assert_allclose(tw.reduce(view, "logsumexp", 0), expected, rtol=1e-7)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_logsumexp_is_accurate_over_the_whole_range(dtype):
    """Down through the subnormals, and to exactly 0 beyond them."""
    least = 1.1 * np.log(np.finfo(dtype).smallest_subnormal)
    x = np.stack([np.zeros(5001), np.linspace(least, 30, 5001)]).astype(dtype)
    expected = np.logaddexp(*x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(tw.reduce(x, "logsumexp", 0), expected, 4)
    assert tw.reduce(x[:, 0], "logsumexp") == 0


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_logsumexp_of_whole_runs_leaves_out_one_greatest_term(rng, dtype):
    for run in (*range(22, 70), 512, 1023, 1024):
        x = rng.integers(-3, 1, (2, 19, run)).astype(dtype)  # so with many ties
        x[0, 0], x[:, 1], x[:, 2] = 0, -np.inf, -9
        x[0, 2, -1], x[0, 3, -1], x[1, 4, 0], x[0, 5, 1:], x[0, 6, -2:] = (
            9,
            np.nan,
            np.nan,
            -np.inf,
            np.inf,
        )
        for view, axis in (x, 2), (x, (0, 2)), (x[..., ::-2], 2):
            with np.errstate(invalid="ignore"):
                expected = np.logaddexp.reduce(view.astype(np.longdouble), axis).astype(dtype)
            tolerance = 4 * np.finfo(dtype).eps
            np.testing.assert_allclose(tw.reduce(view, "logsumexp", axis), expected, tolerance)


@pytest.mark.parametrize("dtype, run", [("f4", 1024), ("f8", 512)])
def test_a_whole_run_of_equal_terms_is_summed_accurately(rng, dtype, run):
    x = np.repeat(rng.uniform(-16, -8, (500, 1)), run, 1).astype(dtype)
    x[:, 0] = 0
    expected = np.log1p((run - 1) * np.exp(x[:, 1].astype(np.longdouble))).astype(dtype)
    np.testing.assert_array_max_ulp(tw.reduce(x, "logsumexp", 1), expected, 12)


def test_the_logarithm_is_accurate_for_every_sum():
    x = np.where(np.arange(700) <= np.arange(700)[:, None], 0, -np.inf)
    expected = np.log(np.arange(1, 701, dtype=np.longdouble)).astype("f8")
    np.testing.assert_array_max_ulp(tw.reduce(x, "logsumexp", 1), expected, 1)


@pytest.mark.parametrize("dtype, tiny", [("f8", -45), ("f8", -720), ("f4", -45), ("f4", -88)])
def test_logsumexp_keeps_tiny_terms_on_every_path(rng, dtype, tiny):
    for length in 2, 9, 300, 70_000:
        x = np.full((length, 5), tiny, dtype)
        x[rng.integers(length, size=5), range(5)] = 0
        expected = float((length - 1) * np.exp(np.longdouble(tiny)))
        results = [tw.reduce(view, "logsumexp", 0) for view in (x, np.asfortranarray(x), x[::-1])]
        results.append(tw.reduce(x + 3, "logsumexp", 0, scale=-3))
        results.append(
            tw.reduce(x - 50, "logsumexp", 0, scale=50, out=np.full(5, -np.inf, dtype), update=True)
        )
        if dtype == "f4":
            results.append(tw.plan_reduce(x, "logsumexp", 0, target="ipu-mk2", middle_stages=2)(x))
        np.testing.assert_allclose(results, expected, rtol=1e-6 if dtype == "f4" else 1e-10)
    assert tw.reduce(np.int8([0, -45]), "logsumexp") == pytest.approx(math.exp(-45), 1e-14, 0)
    updated = tw.reduce([-45.0], "logsumexp", out=np.zeros(()), update=True)
    assert updated == pytest.approx(math.exp(-45), 1e-14, 0)
    short = tw.reduce(torch.tensor([0, -45], dtype=torch.bfloat16), "logsumexp")
    assert short.item() == pytest.approx(math.exp(-45), 2**-8, 0)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_subnormals_are_ordinary_terms(rng, dtype):
    steps, least = rng.integers(0, 4, (70, 130)), np.finfo(dtype).smallest_subnormal
    x = steps.astype(dtype) * least
    for axis in 0, 1:
        assert np.array_equal(tw.reduce(x, "sum", axis), steps.sum(axis).astype(dtype) * least)
        assert np.array_equal(tw.reduce(x, "max", axis), x.max(axis))
        assert tw.reduce(x + least, "all", axis).all()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_every_integer_type_over_its_whole_range(rng, dtype):
    info, wide = np.iinfo(dtype), "u8" if dtype == "u8" else "i8"
    for shape in (3, 5), (70, 67), (2, 40_001), (2000, 300):
        x = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        for view, axis in itertools.product((x, x[:, ::-2]), (0, 1, None)):
            for op, expected in (
                ("min", view.min(axis)),
                ("max", view.max(axis)),
                ("sum", view.sum(axis, wide)),
            ):
                result = tw.reduce(view, op, axis)
                assert result.dtype == expected.dtype and np.array_equal(result, expected)
        np.testing.assert_allclose(tw.reduce(x, "mean", 0), x.mean(0), atol=info.max * 1e-14)
    assert tw.reduce(x[:0], "min") == info.max and tw.reduce(x[:0], "max") == info.min
    assert tw.reduce(x[:0], "min", dtype="i2") == 2**15 - 1
    out = np.array(info.max, dtype)
    assert tw.reduce(np.ones(3, dtype), "max", out=out, update=True) == info.max
    assert tw.reduce(np.uint8([200]), "max", scale=2) == 400


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u8"])
def test_integers_and_bools_are_read_in_place(dtype):
    x = np.ones((1000, 2000), dtype)
    tracemalloc.start()
    results = [tw.reduce(view, op, 1) for op in OPS for view in (x, torch.from_numpy(x))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size / 4 and results[0].tolist() == [2000] * 1000


@pytest.mark.parametrize("length", [70, 5000, 1_500_000])
def test_one_element_anywhere_decides_all_and_any(rng, length):
    """Any byte but 0 is true."""
    places = [0, 7, 8, length - 1, *rng.integers(length, size=4)]
    x = np.zeros((len(places) + 1, length), "u1")
    x[range(len(places)), places] = 128
    rest = np.where(x, 0, rng.choice(np.uint8([1, 2, 128]), length))
    for op, given, decided in ("any", x.view(bool), True), ("all", rest.view(bool), False):
        expected = [decided] * len(places) + [not decided]
        assert tw.reduce(given, op, 1).view("u1").tolist() == expected
        assert [tw.reduce(row, op) for row in given] == expected


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("shape", [(1, 2, 400_001), (3, 2, 262_144), (37, 3, 784), (300, 2, 129)])
def test_long_runs_count_every_term_once(rng, shape, dtype):
    x = rng.integers(-3, 4, shape).astype(dtype)  # so that sums are exact in any order
    x[-1, :, -1], x[0, :, 0] = 9, -9
    for op in ("sum", "sum_squares", "min", "max"):
        expected, _ = reference(x, op, (0, 2))
        for threads in (1, 3):
            tw.set_num_threads(threads)
            assert np.array_equal(tw.reduce(x, op, (0, 2)), expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "?"])
def test_runs_of_every_length_count_every_term_once(rng, dtype):
    for run in (*range(3, 70), 4100, 4224, 20_001, 32_768):
        x = rng.integers(-1, 2, (3, 19, run)).astype(dtype)
        x[:, 0], x[:, 1] = 0, 1
        x[1, 2, -1], x[2, 3, 0] = 9, -9
        for view, axis in (x, (0, 2)), (x[1], (1,)), (x[..., ::-2], (0, 2)):
            for op in "sum", "min", "max":
                assert np.array_equal(tw.reduce(view, op, axis), reference(view, op, axis)[0])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
@pytest.mark.parametrize("period", [1, 3, 9, 26, 165])
def test_folded_rows_that_are_converted_count_every_term_once(rng, period, dtype):
    for rows in 2, 15, 16, 54, 97, 278, 1100:
        x = rng.integers(-1, 2, (9, 2, rows, 2 * period)).astype(dtype)
        for view in x, x[..., ::2]:
            for axis in (2,), (0, 2):
                assert np.array_equal(tw.reduce(view, "sum", axis), view.sum(axis, "f8"))


@pytest.mark.parametrize("op", ["min", "prod", "sum_squares", "logsumexp"])
def test_converting_padded_runs_leaves_earlier_results_alone(op):
    tw.set_num_threads(1)
    for rows in range(9, 40):
        for run in range(16, 100):
            x = np.ones((rows, run + 1), "f2")[:, :-1]
            expected = {"sum_squares": run, "logsumexp": 1 + math.log(run)}.get(op, 1)
            assert np.all(abs(tw.reduce(x, op, 1) - expected) < 0.01), (rows, run)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_mean_is_its_sum_divided_and_rounded_once(rng, dtype):
    for terms in 1, 3, 7, 49:
        x = rng.standard_normal((terms, 1001)).astype(dtype)
        expected = (tw.reduce(x, "sum", 0).astype("f8") / terms).astype(dtype)
        assert np.array_equal(tw.reduce(x, "mean", 0), expected)


@pytest.mark.parametrize("shape", [(19, 131, 3, 37), (41, 2, 700, 9), (300, 5, 2, 3)])
@pytest.mark.parametrize("dtype", ["f8", "f2", "i2", "?"])
def test_kept_axes_may_lie_in_any_order(rng, shape, dtype):
    x = rng.integers(0, 2, shape).astype(dtype)
    for order, axis in itertools.product(itertools.permutations(range(4)), (0, 2, (0, 3))):
        view = x.transpose(order)
        sums = view.sum(axis, "f8")
        assert np.array_equal(tw.reduce(view, "sum", axis), sums.astype(tw.reduce(x[:0]).dtype))
        assert np.array_equal(tw.reduce(view, "min", axis), view.min(axis))
        out = np.ones(sums.shape)[::-1]
        tw.reduce(view, "mean", axis, out=out, update=True)
        assert np.allclose(out, 1 + sums * sums.size / x.size)


def test_long_sums_lose_nothing():
    assert tw.reduce(np.ones((40_000_000, 2), np.float32), "mean", 0).tolist() == [1, 1]
    assert tw.reduce(np.float16([8192] + [1] * 99)) == 8288


@pytest.mark.parametrize(
    "shape", [(3_000_000,), (4096, 20), (1_000_000, 3), (30_000, 200), (3000, 5, 300)]
)
@pytest.mark.parametrize("order", "CF")
def test_sums_are_pairwise_on_every_axis(shape, order):
    x = np.full(shape, 0.1, np.float32, order)  # a running sum of these drifts by a thousand eps
    exact = shape[0] * float(np.float32(0.1))
    assert np.all(abs(tw.reduce(x, "sum", 0) - np.float64(exact)) <= 4 * np.finfo("f4").eps * exact)


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nan_comes_through_from_any_place(op, dtype):
    x = np.where(np.eye(301), np.nan, 1).astype(dtype)
    assert np.isnan(tw.reduce(x, op, 0)).all() and np.isnan(tw.reduce(x, op, 1)).all()


@pytest.mark.parametrize(
    "op, identity",
    list(zip(OPS, [0, 0, np.nan, 1, np.inf, -np.inf, -np.inf, True, False], strict=True)),
)
def test_no_terms_give_the_identity(op, identity):
    result = tw.reduce(np.empty((0, 3)), op, 0)
    np.testing.assert_array_equal(result, [identity] * 3)
    assert op != "sum" or not np.signbit(result).any()
    assert tw.reduce(np.empty((0, 3)), op, 1).shape == (0,)


def test_numpy_s_conventions(rng):
    x = rng.integers(-9, 9, (3, 4, 5))
    for axis in None, -1, (0, 2), (-1, 0), ():
        for keepdims in False, True:
            result, expected = (
                tw.reduce(x, "sum", axis, keepdims=keepdims),
                x.sum(axis, keepdims=keepdims),
            )
            assert type(result) is type(expected) and np.array_equal(result, expected)
    assert tw.reduce(2.5) == 2.5 and tw.reduce([[1, 2]], "max") == 2
    assert tw.reduce(np.ones((1,) * 32)) == 1


def test_integers_are_exact_and_keep_their_types():
    assert tw.reduce(np.int32([2**31 - 1] * 3)) == 3 * (2**31 - 1)
    assert tw.reduce(np.int64([2**62 + 1, 2]), "max") == 2**62 + 1
    assert tw.reduce(np.int32([]), "min") == 2**31 - 1
    assert repr(tw.reduce(np.uint8([200, 100]), "max")) == repr(np.uint8(200))
    assert tw.reduce(np.uint8([200, 100])) == 300 and tw.reduce(np.array([1.5], ">f4")) == 1.5


def test_16_bit_types_convert_as_in_numpy_and_pytorch(rng):
    bits = np.arange(1 << 16, dtype=np.uint16)
    np.testing.assert_array_equal(tw.reduce(bits.view("f2"), axis=(), dtype="f32"), bits.view("f2"))
    every = torch.from_numpy(bits.view("i2")).view(torch.bfloat16)
    torch.testing.assert_close(tw.reduce(every, axis=()), every, rtol=0, atol=0, equal_nan=True)
    x = rng.standard_normal(100_000) * 2.0 ** rng.integers(-30, 20, 100_000)
    x[:6] = 65519.9, 65520, 2049, 2051, 2.0**-25, 1e300
    np.testing.assert_array_equal(tw.reduce(x, axis=(), dtype="f16"), x.astype("f2"))
    t = torch.from_numpy(rng.integers(0, 1 << 31, 100_000, np.int32).view("f4"))
    torch.testing.assert_close(
        tw.reduce(t, "max", (), dtype=torch.bfloat16), t.bfloat16(), rtol=0, atol=0, equal_nan=True
    )


def test_output_and_partial_types():
    x = np.float32([2**24, 1, 1])
    assert tw.reduce(x) == 2**24 and tw.reduce(x, partials="f64") == 2**24 + 2
    assert repr(tw.reduce(x[:2], dtype=np.float64)) == repr(np.float64(2**24 + 1))


@pytest.mark.parametrize(
    "op, combine",
    [
        ("sum", np.add),
        ("sum_squares", np.add),
        ("mean", np.add),
        ("prod", np.multiply),
        ("min", np.minimum),
        ("max", np.maximum),
        ("logsumexp", np.logaddexp),
    ],
)
@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_scale_and_update(rng, op, combine, dtype):
    x = rng.integers(-3, 4, (4, 600)).astype(dtype)
    plain = tw.reduce(x, op, 0)
    old = rng.integers(-5, 5, 600).astype(plain.dtype)
    out = np.repeat(old, 2)[::2]
    assert tw.reduce(x, op, 0, out=out, scale=-2, update=True) is out
    np.testing.assert_allclose(
        out, combine(old, plain - 2 if op == "logsumexp" else -2 * plain), atol=1e-14
    )


def test_an_update_by_no_terms_changes_nothing():
    out = tw.reduce(np.zeros((0, 2), int), "min", 0, out=np.array([-5, 5]), update=True, scale=2)
    assert out.tolist() == [-5, 5]


def test_update_of_all_and_any():
    x = np.array([[0, 0, 1, 1]])
    assert tw.reduce(x, "all", 0, out=np.array([0, 1, 0, 1], bool), update=True).tolist() == [
        0,
        0,
        0,
        1,
    ]
    assert tw.reduce(x, "any", 0, out=np.array([0, 1, 0, 1], bool), update=True).tolist() == [
        0,
        1,
        1,
        1,
    ]


def test_many_reductions_as_one_job(rng):
    cases = [(*random_view(rng, "f4", op), op) for op in OPS * 5]
    results = tw.reduce_many(tw.Reduction(x, op, axis) for x, axis, op in cases)
    for result, (x, axis, op) in zip(results, cases, strict=True):
        assert result.tobytes() == tw.reduce(x, op, axis).tobytes()
    assert tw.reduce_many([]) == []


def test_overlaps(rng):
    x = rng.standard_normal((50, 50))
    expected = x.sum(1)
    np.testing.assert_allclose(tw.reduce(x, "sum", 1, out=x[7]), expected)
    with pytest.raises(ValueError, match="overlaps"):
        tw.reduce_many([tw.Reduction(np.ones((2, 50)), axis=0, out=x[0]), tw.Reduction(x)])


def test_a_repeated_input_may_interleave_with_its_output():
    m = np.ones((4, 2))
    tw.reduce(np.broadcast_to(m[:, 0], (3, 4)), axis=0, out=m[:, 1])
    assert m.tolist() == [[1, 3]] * 4


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_updating_a_truth_takes_any_number_but_zero_as_true(dtype):
    x = np.array([[0, 0, 1, 1]])
    for op, expected in ("any", [1, 0, 1, 1]), ("all", [0, 0, 1, 0]):
        out = np.array([-1, 0, -1, 0], dtype)
        assert tw.reduce(x, op, 0, out=out, update=True).tolist() == expected


def test_interleaved_outputs_are_refused_only_if_they_meet(rng):
    refused = 0
    for _ in range(300):
        whole, owners = np.zeros((4, 24)), np.zeros((4, 24), int)
        starts = rng.integers(0, 24, rng.integers(2, 7))
        where = [(slice(None, None, rng.choice([1, -1])), slice(i, i + 2)) for i in starts]
        for place in where:
            owners[place] += 1
        jobs = [tw.Reduction(np.ones((3, *whole[w].shape)), axis=0, out=whole[w]) for w in where]
        if owners.max() > 1:
            refused += 1
            with pytest.raises(ValueError, match="overlaps"):
                tw.reduce_many(jobs)
        else:
            tw.reduce_many(jobs)
            assert np.array_equal(whole, 3 * owners)
    assert 50 < refused < 250


def test_tensors():
    x = torch.arange(24.0).reshape(2, 3, 4)
    torch.testing.assert_close(tw.reduce(x.mT, "logsumexp", (0, 2)), x.mT.logsumexp((0, 2)))
    torch.testing.assert_close(tw.reduce(x.bfloat16()), x.bfloat16().sum())
    torch.testing.assert_close(tw.reduce(x.int(), "max", 1), x.int().amax(1))
    with pytest.raises(ValueError, match="gradient"):
        tw.reduce(x.requires_grad_())


def test_nothing_is_copied_and_extra_memory_is_small():
    x = np.ones((3000, 40, 50), np.float32).transpose(1, 0, 2)[:, ::-1, ::2]
    tracemalloc.start()
    tw.reduce(x, "sum", 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000
    for threads in 2, 3, 64:
        tw.set_num_threads(threads)
        for shape in (10**9,), (10**6, 3), (10**5, 5000), (50, 10**7):
            report = tw.plan_reduce(shape, "sum", 0).report()
            assert report["scratch_bytes"] < 200_000
            assert report["shared_bytes"] <= 10 * threads * max(4 * math.prod(shape[1:]), 64)


X = np.ones((2, 3))


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"axis": 2}, ValueError, "axis 2 is out of range"),
        ({"axis": -3}, ValueError, "axis -3 is out of range"),
        ({"axis": (0, -2)}, ValueError, "twice"),
        ({"axis": 1.0}, TypeError, "float"),
        ({"op": "median"}, ValueError, "median"),
        ({"axis": 0, "out": np.ones(2)}, ValueError, r"\(2,\).*\(3,\)"),
        ({"axis": 0, "out": np.ones((1, 3))}, ValueError, "shape"),
        ({"axis": 0, "out": np.ones(3, int)}, TypeError, "int64"),
        ({"axis": 0, "out": np.ones(3), "dtype": "f32"}, TypeError, "dtype"),
        ({"update": True}, ValueError, "needs out"),
        ({"dtype": "bf16"}, TypeError, "bf16"),
        ({"dtype": complex}, TypeError, "complex"),
        ({"partials": "int32"}, TypeError, "partials"),
        ({"op": "logsumexp", "partials": "f16"}, TypeError, "partials"),
        ({"op": "all", "scale": 2}, ValueError, "scale"),
        ({"x": X.astype(int), "scale": 0.5}, ValueError, "whole"),
        ({"x": X * 1j}, TypeError, "complex"),
    ],
)
def test_mistakes_name_their_cause(options, error, words):
    with pytest.raises(error, match=words):
        tw.reduce(**{"x": X} | options)
