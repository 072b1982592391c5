"""The plan cache, measuring, saved findings and calibration."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewise as tw
from support import ROOT, assert_product, random_sparse, run_python, tilewise

CHOICE = ["kernel", "packed", "n_split", "parts", "k_split", "bands", "panel", "block_rows"]


@pytest.fixture(autouse=True)
def no_findings():
    tw.clear_findings()
    yield
    tw.clear_findings()


@pytest.fixture
def a(rng):
    return random_sparse(rng, 150, 200, dtype="f4")


def choice_of(report):
    return [report[key] for key in CHOICE]


def searches(call):
    before = tw.planning_counts()["searched"]
    call()
    return tw.planning_counts()["searched"] - before


def test_the_cache_is_keyed_on_all_that_shapes_a_plan(a, small_target):
    w = tw.SparseMatrix(a)
    for change in [
        {"n": 33},
        {"side": "right"},
        {"batch": 2},
        {"dtype": "f16"},
        {"partials": "f64"},
        {"target": "ipu-mk2"},
        {"target": small_target(barrier_cycles=131)},
        {"memory_proportion": 0.5},
        {"reorder": False},
        {"trace": True},
        {"kernel": "dense"},
        *({pin: 1} for pin in ("block_size", "passes", "n_split", "k_split", "bands", "panel")),
    ]:
        tw.plan_matmul(w, 32)
        options = {"n": 32} | change
        assert searches(lambda o=options: tw.plan_matmul(w, **o)) == 1
        assert searches(lambda o=options: tw.plan_matmul(w.with_values(-w.values), **o)) == 0


def test_the_cache_is_bounded_and_threads_share_it(a, rng):
    w = tw.SparseMatrix(a)
    operands = [rng.random((200, n), "f4") for n in list(range(1, 81)) * 2]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda b: tw.plan_matmul(w, b.shape[1])(b), operands))
    for result, b in zip(results, operands, strict=True):
        assert_product(result, a, b)
    assert searches(lambda: [tw.plan_matmul(w, n) for n in range(1, 81)]) >= 16


def test_measuring_keeps_the_fastest_and_a_file_recalls_it(a, rng, folder):
    plan = tw.plan_matmul(a, 48, effort="measure")
    report, b = plan.report(), rng.random((200, 48), "f4")
    assert report["chosen_by"] == "measurement" and len(report["candidates"]) > 1
    fastest = min(report["candidates"], key=lambda c: c["measured_seconds"])
    assert choice_of(fastest) == choice_of(report)
    assert_product(plan(b), a, b)

    tw.save_findings("f.json")
    tw.clear_findings()
    tw.load_findings("f.json")
    measured = tw.planning_counts()["measured"]
    again = tw.plan_matmul(a, 48, effort="measure").report()
    assert (again["chosen_by"], choice_of(again)) == ("findings", choice_of(report))
    assert tw.planning_counts()["measured"] == measured
    assert np.array_equal(tw.SparseMatrix(a) @ b, plan(b))
    assert tw.plan_matmul(a, 48).report()["chosen_by"] == "estimate"


@pytest.mark.parametrize("n", [8, 64, 128])
def test_a_matrix_in_use_follows_a_new_finding(a, rng, n):
    w, b = tw.SparseMatrix(a), rng.random((200, n), "f4")
    tw.plan_matmul(w, 3, effort="measure")
    w @ b
    plan = tw.plan_matmul(w, n, effort="measure")
    assert np.array_equal(w @ b, plan(b))
    assert tw.plan_matmul(w, n, effort="measure").report() == plan.report()


def test_the_releases_findings_are_followed_without_a_search(folder):
    code = """
import json, sys, numpy as np, tilewise as tw
tw.save_findings("own.json")
stored = json.load(open(STORED)) | {"machine": json.load(open("own.json"))["machine"]}
open("f.json", "w", encoding="utf-8-sig", newline="\\r\\n").write(json.dumps(stored, indent=1))
tw.load_findings("f.json")
a = (np.arange(60 * 80).reshape(60, 80) % 7 == 0).astype("f4")
report = tw.plan_matmul(a, 8, effort="measure").report()
print(report["chosen_by"], report["kernel"], tw.planning_counts()["searched"])
""".replace("STORED", repr(str(ROOT / "tests/stored/findings-v1.json")))
    env = {"TILEWISE_ISA": "portable", "TILEWISE_NUM_THREADS": "1"}
    assert run_python(code, env=env).split() == ["findings", "sparse-4x8-portable", "0"]


def test_another_machines_findings_are_kept_and_unused(a, folder):
    tw.plan_matmul(a, 8, effort="measure")
    tw.save_findings("f.json")
    tw.clear_findings()
    foreign = json.loads((folder / "f.json").read_text()) | {"machine": "other", "release": "9.9"}
    (folder / "f.json").write_text(json.dumps(foreign))
    tw.load_findings("f.json")
    assert tw.plan_matmul(a, 8, effort="measure").report()["chosen_by"] == "measurement"
    for _ in range(2):
        tw.save_findings("f.json")
        tw.clear_findings()
        tw.load_findings("f.json")
    (other,) = json.loads((folder / "f.json").read_text())["others"]
    assert other == {key: foreign[key] for key in ("machine", "checksum", "findings")}
    assert tw.plan_matmul(a, 8, effort="measure").report()["chosen_by"] == "findings"


def test_expecting_any_width_leaves_the_patterns_other_matrices_alone(a):
    w = tw.SparseMatrix(a)
    other, b = w.with_values(-w.values), np.ones((200, 33), "f4")
    other.expect_any_width()
    assert searches(lambda: w @ b) <= 1


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: "", "not valid JSON"),
        (lambda text: "[1]", "not a file of findings"),
        (lambda text: text.replace("bands ", "bands 1"), "damaged"),
        (lambda text: text.replace('"checksum"', '"sum"'), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"others": {}}), "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
    ],
)
def test_a_bad_file_is_reported_and_changes_nothing(a, folder, change, words):
    tw.plan_matmul(a, 8, effort="measure")
    tw.save_findings("f.json")
    tw.clear_findings()
    (folder / "f.json").write_text(text := change((folder / "f.json").read_text()))
    with pytest.raises(ValueError, match=r"f\.json: .*" + words):
        tw.load_findings("f.json")
    assert tw.planning_counts()["findings"] == 0
    tw.write("a.mtx", a)
    done = tilewise("plan", "a.mtx", "-n", "8", "--effort", "measure", "--findings", "f.json")
    assert words in done.stderr and (folder / "f.json").read_text() == text


def test_a_finding_cannot_make_a_plan_that_the_search_would_not(a, folder):
    tw.plan_matmul(a, 8, effort="measure")
    tw.save_findings("f.json")
    document = json.loads((folder / "f.json").read_text())
    (problem,), choice = document["findings"], "dense-9x9 n_split -1 bands 99999999"
    document |= {"findings": {problem: choice}, "checksum": zlib.crc32((problem + choice).encode())}
    (folder / "f.json").write_text(json.dumps(document))
    tw.load_findings("f.json")
    b = np.ones((200, 8), "f4")
    assert np.array_equal(tw.SparseMatrix(a) @ b, tw.plan_matmul(a, 8)(b))
    assert tw.plan_matmul(a, 8, effort="measure").report()["chosen_by"] == "measurement"


def test_the_command_keeps_findings(a, folder):
    tw.write("a.mtx", a)
    words = ["plan", "a.mtx", "-n", "8", "--effort", "measure", "--findings", "f.json", "--json"]
    first, second = (json.loads(tilewise(*words).stdout) for _ in range(2))
    assert (first["chosen_by"], second["chosen_by"]) == ("measurement", "findings")
    np.save("b.npy", b := np.ones((200, 8), "f4"))
    assert not tilewise("mul", "a.mtx", "b.npy", "-o", "c.npy", "--findings", "f.json").stderr
    assert_product(np.load("c.npy"), a, b)


def test_calibration_writes_a_target_that_the_host_can_take(a, folder):
    tilewise("calibrate", "--seconds", "0.5", "-o", "fitted.json")
    fitted, typical = tw.describe_target("fitted.json"), tw.describe_target()
    assert fitted["core"].keys() == typical["core"].keys() and fitted != typical
    b = np.ones((200, 8), "f4")
    assert_product(tw.plan_matmul(a, 8, target="fitted.json")(b), a, b)
    code = "import json, tilewise as tw; print(json.dumps(tw.describe_target()))"
    assert json.loads(run_python(code, env={"TILEWISE_CALIBRATION": "fitted.json"})) == fitted

    (folder / "ipu.json").write_text(json.dumps(tw.describe_target("ipu-mk2")))
    for name, words in ("ipu.json", "another machine"), ("absent.json", "absent.json"):
        assert words in tilewise("info", env={"TILEWISE_CALIBRATION": name}, status=1).stderr
    with pytest.raises(ValueError, match="seconds"):
        tw.calibrate("x.json", seconds=-1)
