import json
from xml.etree import ElementTree

import numpy as np
import pytest

import tilewise as tw
from support import assert_product, random_sparse, tilewise

# A file of format version 1, with the fields that may be left out left out. It must always open.
SERVER = """{"version": 1, "name": "server", "isa": "avx512", "tiles": 96, "hertz": 2.4e9,
 "memory": [{"bytes": 32768, "rate": 128}, {"bytes": 1048576, "rate": 44},
  {"bytes": 8e9, "rate": 2}],
 "exchange_rate": 8, "barrier_cycles": 20000}"""


def test_what_info_writes_reads_back(folder):
    for name in "host", "ipu-mk2":
        (folder / "t.json").write_text(tilewise("info", "--json", "--target", name).stdout)
        assert tw.describe_target("t.json") == tw.describe_target(name)
    ipu = tw.describe_target("ipu-mk2")
    assert (ipu["tiles"], ipu["hertz"], ipu["memory"][0]["bytes"]) == (1472, 1.85e9, 624 * 1024)


@pytest.mark.parametrize(
    "text", [SERVER, "\ufeff" + SERVER.replace("\n", "\r\n\t"), SERVER.replace("avx512", "NEON")]
)
def test_an_edited_file_is_planned_for(folder, text):
    (folder / "server.json").write_bytes(text.encode())
    report = tw.plan_reduce((10**5, 10**4), "sum", 1, target="server.json").report()
    assert (report["target"], report["tiles_used"]) == ("server", 96)


@pytest.mark.parametrize(
    "old, new, words",
    [
        ('"tiles": 96', '"tiles": 0', '"tiles" must be a whole number from 1 to 65536'),
        ('"tiles": 96', '"tiles": 1.5', '"tiles"'),
        ('"tiles": 96', '"tiles": "96"', '"tiles"'),
        ('"tiles": 96', '"tiles": 1e9', '"tiles"'),
        ('"tiles": 96', '"cores": 96', 'no field "cores"'),
        ('"tiles": 96,', "", '"tiles" is missing'),
        ('"tiles": 96', '"tiles": 96, "tiles": 2', "duplicate.*tiles"),
        ('"rate": 44', '"rate": -1', r'"memory\[1\].rate"'),
        ('"bytes": 8e9', '"bytes": 2048', r'"memory\[2\].bytes"'),
        ('{"bytes": 32768, "rate": 128}', "7", r'"memory\[0\].bytes"'),
        ("avx512", "sve", '"isa"'),
        ("server", "a\\u0007", '"name"'),
        ("server", "x" * 64, '"name"'),
        ('"version": 1', '"version": 2', '"version"'),
        ('"tiles": 96', '"tiles": 96, "flops_f32": 8', "flops_f16"),
        ('"tiles": 96', '"tiles": 96, "core": {"fma": -1}', '"core.fma"'),
        ('"tiles": 96', '"tiles": 96, "core": [1]', '"core"'),
        ('"tiles": 96', '"tiles": 96, "kernels": [{"side": 1}]', r'"kernels\[0\].dtype"'),
        (
            '"tiles": 96',
            '"tiles": 96, "kernels": [{"dtype": "f32"}]',
            r'"kernels\[0\].side" is missing',
        ),
        ("20000}", "20000,}", "line 4"),
        (SERVER, "[]", "JSON object"),
        (SERVER, " " * 70_000, "at most"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_by_its_field(folder, old, new, words):
    (folder / "bad.json").write_text(SERVER.replace(old, new))
    with pytest.raises(ValueError, match=r"bad\.json: .*" + words):
        tw.describe_target("bad.json")


def test_unknown_targets(folder):
    with pytest.raises(ValueError, match="ipu-mk2"):
        tw.describe_target("ipu")
    with pytest.raises(FileNotFoundError):
        tw.describe_target("absent.json")


@pytest.mark.parametrize("target", ["host", "ipu-mk2", "server.json"])
@pytest.mark.parametrize("seed", range(12))
def test_products_on_any_target_are_right_and_move_what_they_report(folder, target, seed):
    (folder / "server.json").write_text(SERVER)
    rng = np.random.default_rng(seed)
    m, k, n = (int(rng.choice([1, 9, 150, 700])) for _ in range(3))
    a, b = (
        random_sparse(rng, m, k, rng.choice([0.01, 0.1, 0.7]), np.float32),
        rng.random((k, n), np.float32),
    )
    plan = tw.plan_matmul(a, n, target=target)
    result, counts = plan.check(b)
    assert_product(result, a, b)
    assert np.array_equal(plan(b), result)
    assert counts == {key: plan.report()[key] for key in counts}
    assert counts["peak_tile_bytes"] <= tw.describe_target(target)["memory"][-1]["bytes"]


def test_a_checked_run_stops_at_the_cap(rng):
    b = np.ones((300, 64), np.float32)
    for plan in (
        tw.plan_matmul(random_sparse(rng, 300, 300, dtype=np.float32), 64, target="ipu-mk2"),
        tw.plan_reduce(b, target="ipu-mk2"),
    ):
        peak = plan.report()["peak_tile_bytes"]
        plan.check(b, tile_bytes=peak)
        with pytest.raises(ValueError, match=f"past the cap of {peak - 1}"):
            plan.check(b, tile_bytes=peak - 1)


def test_a_product_that_cannot_fit_says_so(rng, small_target):
    a = random_sparse(rng, 900, 900, dtype=np.float32)
    with pytest.raises(ValueError, match="raise the target's memory"):
        tw.plan_matmul(a, 64, target=small_target(tiles=1))
    with pytest.raises(TypeError, match="no f64"):
        tw.plan_matmul(a, 64, dtype="f64", target="ipu-mk2")


def test_every_plan_explains_itself_and_a_name_stays_text(small_target):
    name = '<script>&"é\\'
    target = small_target(name=name)
    for plan in (
        tw.plan_matmul(np.eye(90), 64, dtype="bf16", target=target),
        tw.plan_reduce((10**6,), "max", target=target),
    ):
        report = plan.report()
        assert {
            "predicted_seconds",
            "peak_tile_bytes",
            "tiles_used",
            "n_split",
            "bands",
            "passes",
            "kernel",
        } <= set(report)
        assert (
            report["target"] == name and name in str(plan) and report["priced_by"] == "half of peak"
        )
        cycles = report["cycles"]
        assert cycles["total"] == cycles["exchange"] + cycles["compute"] + cycles["reduce"]
        assert report["predicted_seconds"] == pytest.approx(cycles["total"] / 1.85e9, rel=0.01)
        text = "".join(ElementTree.fromstring(plan.svg()).itertext())
        assert name in text and all(stage["name"] in text for stage in report["stages"])


def test_the_command_reduces_and_explains(folder, rng):
    x = rng.integers(0, 9, (40, 30, 20)).astype("f4", order="F")
    np.save("x.npy", x)
    tilewise("reduce", "x.npy", "--op", "sum", "--axis", "0,2", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), x.sum((0, 2))) and np.load("y.npy").dtype == "f4"
    words = "reduce x.npy --op max --axis -1 --keepdims --dtype f16 --scale 2 -o y.npy"
    words += " --target ipu-mk2 --json --svg p.svg"
    assert json.loads(tilewise(*words.split()).stdout)["target"] == "ipu-mk2"
    assert np.array_equal(np.load("y.npy"), 2 * x.max(-1, keepdims=True))
    assert ElementTree.parse("p.svg").getroot().tag.endswith("svg")
    tilewise("reduce", "x.npy", "--op", "any", "-o", "y.npy")
    assert np.load("y.npy")[()] is np.True_
    assert (
        "axis 3 is out of range"
        in tilewise("reduce", "x.npy", "--axis", "3", "-o", "z.npy", status=1).stderr
    )
    assert "median" in tilewise("reduce", "x.npy", "--op", "median", "-o", "z.npy", status=2).stderr
