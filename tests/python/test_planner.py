"""The sparse planner on any target: seeded properties, the published rates, and refusals."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.sparse as sp

import tilewise as tw
from support import (
    KINDS,
    assert_product,
    random_mask,
    random_options,
    random_sparse,
    random_target,
    tilewise,
)


@pytest.mark.parametrize("seed", range(25))
def test_every_entry_is_multiplied_once_and_no_tile_overfills(small_target, folder, seed):
    """Small whole numbers make every sum exact, so an entry that is lost or repeated shows."""
    rng, planned = np.random.default_rng(seed), 0
    for kind in KINDS * 4:
        m, k, n = (int(rng.choice([1, 5, 48, 130, 400])) for _ in range(3))
        a = (random_mask(rng, kind, m, k) * rng.integers(1, 9, (m, k))).astype("f4")
        b = rng.integers(1, 9, (*rng.choice([1, 3], rng.integers(0, 2)), k, n)).astype("f4")
        target, options = (
            random_target(rng, small_target, folder),
            random_options(rng, k, n, ["sparse", "dense", "direct"]),
        )
        right = rng.random() < 0.3
        try:
            plan = tw.plan_matmul(
                a.T if right else a,
                n,
                side="right" if right else "left",
                batch=b.shape[:-2],
                target=target,
                **options,
            )
        except ValueError as error:
            assert "no plan" in str(error) or "this product allows" in str(error)
            continue
        planned += 1
        result, counts = plan.check(b.mT.copy() if right else b)
        report, memory = plan.report(), tw.describe_target(target)["memory"]
        assert np.array_equal(result.mT if right else result, a @ b), report
        assert counts == {key: report[key] for key in counts}, report
        share = options.pop("memory_proportion", 0.6)
        assert counts["peak_tile_bytes"] <= share * memory[-1]["bytes"]
        assert all(report[key] == options[key] for key in options.keys() - {"kernel"})
        assert sum(report["breakdown"].values()) == pytest.approx(report["cycles"]["total"], abs=9)

        more = rng.integers(1, 9, (2, k, n)).astype("f4")
        out, bias = np.ones((2, m, n), "f4"), np.arange(m, dtype="f4")
        epilogue = {"alpha": 2, "beta": 3, "bias": bias}
        plan(more.mT if right else more, out=out.mT if right else out, **epilogue)
        assert np.array_equal(out, 2 * a @ more + 3 + bias[:, None]), report
    assert planned >= 8


@pytest.mark.parametrize("side, published", [(1, 10e12), (16, 70e12)])
def test_the_ipu_model_is_near_the_published_rates(rng, side, published):
    mask = sp.random_array((4096 // side,) * 2, density=1 / 16, rng=rng)
    w = tw.SparseMatrix(sp.kron(mask, np.ones((side, side))), dtype="f16")
    report = tw.plan_matmul(w, 4096, target="ipu-mk2", partials="f16").report()
    assert (report["block_size"], report["priced_by"]) == (side, "kernel figures")
    assert published / 2 < 2 * w.nnz * 4096 / report["predicted_seconds"] < published * 2


@pytest.mark.parametrize(
    "side, dtype, kernel, clear",
    [
        (1, "f32", 186 + 36 * (12 + 10 * 1.75) + 1024 * 10 * 0.75, 0),
        (4, "f16", 132 + 8 * 23 + 64 * (98 + 12 * 1), 0),
        (16, "f32", 126 + 2 * 41 + 4 * (492 + 12 * 16), 6 * (12 + 27)),
    ],
)
def test_one_ipu_tile_costs_what_its_figures_say(small_target, side, dtype, kernel, clear):
    plan = tw.plan_matmul(
        np.ones((32, 32)), 10, dtype=dtype, block_size=side, target=small_target(tiles=1)
    )
    cost, size = plan.report()["breakdown"], int(dtype[1:]) // 8
    assert (cost["kernel"], cost["clear"], cost["fetch_b"]) == (kernel, clear, 32 * 10 * size / 8)


@pytest.mark.parametrize("side", [1, 4, 8, 16])
def test_blocks_are_detected(rng, side):
    a = np.kron(rng.random((15, 20)) < 0.3, np.ones((side, side)))[:-1, : -side // 2]
    a *= rng.standard_normal(a.shape) * (rng.random(a.shape) < 0.99)
    plan = tw.plan_matmul(a, 40)
    assert plan.report()["block_size"] == side
    assert_product(plan(b := rng.standard_normal((a.shape[1], 40))), a, b)


def test_a_plan_for_an_empty_batch_serves_any():
    plan = tw.plan_matmul(np.ones((16, 64), "f4"), 8, batch=0, bands=4, target="ipu-mk2")
    assert np.all(plan.check(np.ones((64, 8), "f4"))[0] == 64)


def test_a_checked_run_counts_a_whole_batch(rng):
    w = random_sparse(rng, 64, 64, dtype="f4")
    plan = tw.plan_matmul(w, 32, k_split=2, target="ipu-mk2")
    counts = plan.check(np.ones((5, 64, 32), "f4"))[1]
    assert counts["exchange_bytes"] == 5 * plan.report()["exchange_bytes"]


def test_a_full_row_straddles_tiles(rng):
    a = sp.vstack([np.ones((1, 50_000)), sp.random_array((9, 50_000), density=1e-3, rng=rng)])
    plan = tw.plan_matmul(a, 2, dtype="f32", target="ipu-mk2")
    report = plan.report()
    assert report["straddle"] and report["cycles"]["reduce"] > 0 and report["tiles_used"] > 20
    assert_product(plan(b := rng.random((50_000, 2), "f4")), a.astype("f4"), b)


def test_partial_results_keep_absent_entries_from_inf(rng):
    a, b = random_sparse(rng, 60, 90, 0.1, "f4"), np.ones((90, 8), "f4")
    b[7, 3] = np.inf
    for kernel in "sparse", "dense", "direct":
        result = tw.plan_matmul(a, 8, target="ipu-mk2", bands=5, kernel=kernel)(b)
        assert np.array_equal(np.isfinite(result), np.isfinite(a @ b))


def test_light_columns_are_dealt_last_where_that_pays(rng):
    a = rng.random((400, 2000)) < np.where(np.arange(2000) % 20 == 0, 0.9, 0.0001)
    options = {"dtype": "f32", "target": "ipu-mk2", "bands": 4, "n_split": 32}
    on, off = (tw.plan_matmul(a, 512, reorder=flag, **options) for flag in (True, False))
    assert on.report()["reordered"] and not off.report()["reordered"]
    assert on.report()["cycles"]["total"] < off.report()["cycles"]["total"]
    b = rng.integers(0, 9, (2000, 512)).astype("f4")
    assert np.array_equal(on(b), a @ b)


def test_short_memory_takes_passes_or_says_what_to_raise(rng, small_target):
    a, target = random_sparse(rng, 200, 200, 0.05, "f4"), small_target(tiles=4)
    plan = tw.plan_matmul(a, 3000, target=target, memory_proportion=0.1)
    assert plan.report()["passes"] > 1
    assert_product(plan.check(b := rng.random((200, 3000), "f4"), tile_bytes=63_897)[0], a, b)
    with pytest.raises(ValueError, match="raise passes"):
        tw.plan_matmul(a, 3000, target=target, memory_proportion=0.1, passes=1)
    with pytest.raises(ValueError, match="offsets"):
        tw.plan_matmul(a, 200, target=target, passes=1, bands=1, n_split=1, strips="none")


def test_a_trace_lists_every_candidate(rng):
    a = random_sparse(rng, 300, 300, dtype="f4")
    for target in "host", "ipu-mk2":
        plain = tw.plan_matmul(a, 256, target=target).report()
        traced = tw.plan_matmul(a, 256, target=target, trace=True).report()
        candidates = traced.pop("candidates")
        assert traced == plain
        costs = [c["estimated_cycles"] for c in candidates if c["fits"]]
        assert costs == sorted(costs) and len(costs) > 50
        counted = [c["counted_cycles"] for c in candidates if "counted_cycles" in c]
        assert min(counted) == pytest.approx(plain["cycles"]["total"], abs=2)
    assert max(c["n_split"] for c in candidates) >= 32
    assert max(c["bands"] for c in candidates) >= 128


def test_rows_are_shared_out_when_there_is_one_column(rng, folder):
    (folder / "cpu.json").write_text(json.dumps(tw.describe_target() | {"tiles": 64}))
    a = sp.random_array((100_000, 100_000), density=2e-4, rng=rng)
    report = tw.plan_matmul(a, 1, target="cpu.json").report()
    assert (report["parts"], report["n_split"], report["tiles_used"]) == (64, 1, 64)


@pytest.mark.parametrize("partials, error", [("f16", 2**-10), ("bf16", 2**-7), ("f64", 2**-23)])
def test_the_type_of_partials_sets_the_error(rng, partials, error):
    a, b = abs(random_sparse(rng, 40, 3000, 0.5, "f4")), rng.random((3000, 9), "f4")
    tw.set_num_threads(2)
    plan = tw.plan_matmul(a, 9, k_split=2, partials=partials)
    tw.set_num_threads(0)
    worst = abs(plan(b) / (a.astype("f8") @ b) - 1).max()
    assert error / 64 < worst < error


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"passes": 9}, ValueError, "passes is 9"),
        ({"passes": 4, "n_split": 4}, ValueError, "no plan has"),
        ({"bands": 3, "k_split": 2, "target": "ipu-mk2"}, ValueError, "does not divide"),
        ({"k_split": 5000}, ValueError, "k_split is 5000"),
        ({"block_size": 2}, ValueError, "1, 4, 8 or 16"),
        ({"memory_proportion": 0}, ValueError, "memory_proportion"),
        ({"memory_proportion": float("nan")}, ValueError, "memory_proportion"),
        ({"memory_proportion": 1e-12}, ValueError, "no plan fits"),
        ({"partials": "i4"}, TypeError, "partials"),
        ({"partials": "f64", "target": "ipu-mk2"}, TypeError, "no f64"),
        ({"effort": "patient"}, ValueError, "patient"),
        ({"effort": "measure", "target": "ipu-mk2"}, ValueError, "modelled"),
        ({"batch": (2, -1)}, ValueError, "batch"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        tw.plan_matmul(np.eye(20, dtype="f4"), 8, **options)


def test_the_command_plans_and_draws(folder, rng):
    tw.write("a.mtx", a := random_sparse(rng, 200, 300, dtype="f4"))
    words = "plan a.mtx -n 64 --target ipu-mk2 --bands 4 --n-split 2 --passes 2 --svg a.svg"
    report = json.loads(tilewise(*words.split(), "--json").stdout)
    plan = tw.plan_matmul(a, 64, target="ipu-mk2", bands=4, n_split=2, passes=2)
    assert report == plan.report() and tilewise(*words.split()).stdout.rstrip() == str(plan)
    assert [stage["name"] for stage in report["stages"]] == ["multiply", "add partials"] * 2
    assert (folder / "a.svg").read_text() == plan.svg()
    paths = list(ElementTree.parse("a.svg").iterfind(".//{*}path"))
    assert len({path.get("fill") for path in paths}) > 4
    assert any(path.get("class") == "bands" and "V" in path.get("d") for path in paths)
    assert "passes is 99" in tilewise("plan", "a.mtx", "-n", "8", "--passes", "99", status=1).stderr
    assert "--effort" in tilewise("plan", "a.mtx", "--effort", "hard", status=2).stderr


def test_a_printed_plan_says_what_a_person_asks(rng):
    plan = tw.plan_matmul(random_sparse(rng, 300, 400, dtype="f4"), 256, target="ipu-mk2")
    lines = {line[:21].strip(): line[22:] for line in str(plan).splitlines()}
    report = plan.report()
    assert lines["plan"] == "matmul on ipu-mk2" and report["kernel"] in lines["chosen"]
    assert "cost model" in lines["why"]
    assert lines["predicted time"].startswith(f"{report['predicted_seconds'] * 1e6:.3g} us")
    share = max(report["breakdown"].values()) / report["cycles"]["total"]
    assert f"({share:.0%} of the time)" in lines["bound by"]
    slower = report["runners_up"][0]["relative_time"] - 1
    assert slower >= 0 and lines["runners-up"].startswith(f"time {slower:+.0%}")
