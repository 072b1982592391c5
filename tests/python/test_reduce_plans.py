import json
import math

import numpy as np
import pytest

import tilewise as tw
from support import OPS, random_view, reference

IPU = {"target": "ipu-mk2"}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def checked(plan, *inputs, **options):
    result, counts = plan.check(*inputs, **options)
    assert counts == {key: plan.report()[key] for key in counts}
    return result


def random_placement(rng, shape, tiles):
    return (
        rng.integers(0, rng.choice([1, 3, tiles]), [rng.integers(1, min(n, 7) + 1) for n in shape])
        % tiles
    )


@pytest.mark.parametrize("seed", range(250))
def test_random_plans_are_right_and_move_what_they_report(seed):
    rng = np.random.default_rng(seed)
    op, target = OPS[seed % 9], "host" if seed % 4 == 0 else "ipu-mk2"
    x, axis = random_view(
        rng, rng.choice(["f4", "f2"] if op in ("mean", "logsumexp") else ["f4", "f2", "i4"]), op
    )
    expected, tolerance = reference(x, op, axis)
    tiles = tw.describe_target(target)["tiles"]
    options = {
        "target": target,
        "middle_stages": rng.choice([None, 0, 1, 3]),
        "ending": rng.choice([None, "destination", "spread"]),
    }
    if x.size < 30_000 and rng.random() < 0.7:
        options["placement"] = random_placement(rng, x.shape, tiles)
    if expected.size < 5000 and rng.random() < 0.5:
        options["out_placement"] = random_placement(rng, expected.shape, tiles)
    plan = tw.plan_reduce(x, op, axis, **options)
    result = checked(plan, x)
    assert np.all((result == expected) | (abs(result.astype(float) - expected) <= tolerance))
    assert plan(x).tobytes() == result.tobytes()
    if target == "host" and not {"placement", "out_placement"} & set(options):
        assert tw.reduce(x, op, axis).tobytes() == result.tobytes()


@pytest.mark.parametrize(
    "tiles, values, options, exchange, compute",
    [
        (1, 1000, {}, 0, 0),
        # o = 250; 3 of 4 terms arrive at 4 bytes a cycle; a worker has 42 outputs, or 11 vectors.
        (4, 1000, {}, 130 + 3 * 250 * 4 / 4, 6 * (16 + 11 * (4 + 10))),
        (4, 1000, {"update": True}, 130 + 750, 6 * (16 + 11 * (4 + 1 + 10))),
        (4, 1000, {"partials": "f16"}, 130 + 3 * 250 * 2 / 4, 6 * (16 + 6 * (4 + 13))),
        (100, 7, {}, 130 + 99, 6 * (16 + 110)),
        (3, 73, {}, 130 + 2 * 25, 6 * (16 + 2 * 13)),
        # No figures for a product: 1000 flops at half of 32 a cycle.
        (4, 1000, {"op": "prod"}, 130 + 750, 1000 / 16),
    ],
)
def test_the_balanced_model_by_its_definition(tiles, values, options, exchange, compute):
    assert tw.balanced_reduction_cycles(tiles, values, **options, **IPU) == {
        "exchange": exchange,
        "compute": compute,
    }


def test_a_balanced_stage_costs_what_the_model_says(small_target):
    target = small_target(tiles=8)
    plan = tw.plan_reduce(
        (8, 3200),
        "sum",
        0,
        placement=np.arange(8)[:, None],
        target=target,
        middle_stages=0,
        ending="spread",
    )
    cycles, model = (
        plan.report()["stages"][1]["cycles"],
        tw.balanced_reduction_cycles(8, 3200, target=target),
    )
    assert (cycles["exchange"], cycles["reduce"]) == (model["exchange"], model["compute"])


def test_a_spread_of_one_needs_no_exchange():
    report = tw.plan_reduce(
        (64, 80), "sum", 0, placement=[[5, 6, 7, 5]], out_placement=[5, 6, 7, 5], **IPU
    ).report()
    assert (report["spread"], len(report["stages"]), report["exchange_bytes"]) == (1, 1, 0)


def test_regions_differ_in_depth_and_a_tile_reduces_all_that_it_holds(rng):
    x = rng.integers(0, 9, (30, 20)).astype("f4")
    plan = tw.plan_reduce(
        x,
        "sum_squares",
        0,
        placement=[[0, 3], [1, 3], [2, 4]],
        out_placement=[0],
        ending="destination",
        **IPU,
    )
    assert np.array_equal(checked(plan, x), (x * x).sum(0))
    assert (plan.report()["spread"], plan.report()["exchange_bytes"]) == (3, (2 + 2) * 10 * 4)


def by_rows(rows, columns, **options):
    placement = np.arange(rows)[:, None]
    return tw.plan_reduce(
        (rows, columns), "sum", 0, placement=placement, out_placement=[0], **options, **IPU
    ).report()


def test_deep_reductions_get_middle_stages_and_wide_ones_spread_out():
    assert by_rows(1472, 1)["middle_stages"] >= 1
    assert [stage["name"] for stage in by_rows(16, 20_000)["stages"]][-2:] in (
        ["spread", "destination"],
        ["middle", "destination"],
    )
    assert [stage["name"] for stage in by_rows(2, 4)["stages"]] == ["local", "destination"]


@pytest.mark.parametrize("rows", [2, 30, 65, 400, 1472])
@pytest.mark.parametrize("columns", [1, 10, 64, 3000])
def test_the_model_never_predicts_worse_than_the_rule_of_64_to_1(rows, columns):
    """That rule adds a stage while partials outnumber outputs by over 64 to 1, unless most tiles
    are busy and the depth is under twice the root of their number."""
    depth, busy, stages = rows, rows, 0
    while depth > 64 and not (busy > 1472 / 2 and depth < 2 * math.sqrt(1472)):
        stages += 1
        stage = by_rows(rows, columns, middle_stages=stages, ending="spread")["stages"][stages]
        depth, busy = math.ceil(stage["tiles"] / math.ceil(columns / 4)), stage["tiles"]
    chosen = by_rows(rows, columns)["cycles"]["total"]
    assert (
        chosen <= by_rows(rows, columns, middle_stages=stages, ending="spread")["cycles"]["total"]
    )
    if depth * columns < 100_000:
        assert (
            chosen
            <= by_rows(rows, columns, middle_stages=stages, ending="destination")["cycles"]["total"]
        )


def test_16_bit_partials_halve_the_exchange():
    x, options = (
        np.full((4, 64), 1025, "f4"),
        {"placement": [[0], [1], [2], [3]], "ending": "destination", "middle_stages": 0, **IPU},
    )
    x[0] = 2049  # which f16 rounds to 2048
    plans = [
        tw.plan_reduce(x, "sum", 0, partials=partials, **options) for partials in ("f32", "f16")
    ]
    assert [plan.report()["exchange_bytes"] for plan in plans] == [3 * 64 * 4, 3 * 64 * 2]
    assert [checked(plan, x)[0] for plan in plans] == [5124, 5123]


def test_scale_and_update_apply_once(rng):
    x, out = rng.integers(0, 9, (900, 6)).astype("f4"), np.ones(6, "f4")
    plan = tw.plan_reduce(
        x,
        "sum",
        0,
        scale=2,
        update=True,
        placement=np.arange(900)[:, None],
        out_placement=[7, 9],
        **IPU,
    )
    assert np.array_equal(checked(plan, x, out=out), 1 + 2 * x.sum(0))


def test_a_job_of_many_is_cheaper_than_its_parts(rng):
    inputs = [rng.integers(0, 9, (200, 5 + i)).astype("f4") for i in range(40)]
    plan = tw.plan_reduce_many([tw.Reduction(x, "sum", 0) for x in inputs], **IPU)
    for result, x in zip(checked(plan, *inputs), inputs, strict=True):
        assert np.array_equal(result, x.sum(0))
    apart = sum(tw.plan_reduce(x, "sum", 0, **IPU).report()["predicted_seconds"] for x in inputs)
    assert plan.report()["predicted_seconds"] < apart / 10


@pytest.mark.parametrize("side", [11_000, 11_700, 12_000, 13_000])
def test_tiles_are_loaded_evenly(side):
    report = tw.plan_reduce((side, side), axis=0, **IPU).report()
    assert report["peak_tile_bytes"] < 1.4 * 4 * side * side / 1472
    assert tw.plan_reduce((side * side,), **IPU).report()["tiles_used"] > 1400


@pytest.mark.parametrize(
    "shape, axis",
    [((4000, n), 0) for n in (1024, 1062, 1500, 2100, 3100, 6574)]
    + [((300, 20, 1381), (0, 2)), ((270_000,), 0), ((400_000,), 0)],
)
def test_cores_share_ragged_work_evenly(folder, shape, axis):
    cycles = []
    for tiles in 1, 2:
        (folder / "cpu.json").write_text(json.dumps(tw.describe_target() | {"tiles": tiles}))
        plan = tw.plan_reduce(shape, axis=axis, target="cpu.json")
        cycles.append(plan.report()["cycles"]["compute"])
    assert cycles[1] < 0.6 * cycles[0]


def test_a_plan_keeps_the_type_of_its_output():
    x = np.float32([2**24, 1])
    assert tw.plan_reduce(x, out=np.zeros(()))(x) == np.float64(2**24 + 1)


def test_a_plan_takes_other_strides_but_no_other_shape_or_type():
    plan, x = tw.plan_reduce((6, 6), "max", 1), np.arange(36, dtype="f4").reshape(6, 6)
    assert np.array_equal(plan(x), x[:, -1]) and np.array_equal(plan(x.T), x[-1])
    with pytest.raises(ValueError, match=r"plan is for \(6, 6\)"):
        plan(x[1:])
    with pytest.raises(TypeError, match="float64"):
        plan(x.astype(float))
    with pytest.raises(ValueError, match="strides"):
        plan.check(x.T)


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"placement": [0, 1]}, ValueError, "cannot cut"),
        ({"placement": np.zeros((1, 9), int)}, ValueError, "cannot cut"),
        ({"placement": [[1472]]}, ValueError, "tile 1472"),
        ({"out_placement": [-1]}, ValueError, "output's placement"),
        ({"placement": [[0.5]]}, TypeError, "tile numbers"),
        ({"placement": [[0]], "x": (1000, 1000)}, ValueError, "bytes on one tile"),
        ({"placement": np.zeros((600, 600), int), "x": (600, 600)}, ValueError, "limit"),
        ({"x": (10**6, 10**6)}, ValueError, "raise the target's memory"),
        ({"dtype": "f64"}, TypeError, "no f64"),
        ({"ending": "soon"}, ValueError, "soon"),
    ],
)
def test_mistakes_name_their_cause(options, error, words):
    with pytest.raises(error, match=words):
        tw.plan_reduce(**{"x": (4, 8), "axis": 0} | IPU | options)
