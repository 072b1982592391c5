"""Targets and partitions that release 0.1.0 wrote."""

import json
import sys

import numpy as np
import pytest

import tilewise as tw
from support import ROOT, assert_product, random_sparse, run

STORED = ROOT / "tests/stored"


def holds(opened, stored):
    """Whether every stored field is there, with its value. Later releases may add some."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize("name", ["calibrated", "cluster", "ipu-mk2"])
def test_a_target_opens_whole_and_plans(name, rng):
    path = STORED / f"target-v1-{name}.json"
    assert holds(tw.describe_target(path), json.loads(path.read_text()))
    a, b = random_sparse(rng, 64, 48, dtype=np.float32), rng.standard_normal((48, 16), "f4")
    assert_product(tw.plan_matmul(a, 16, target=path)(b), a, b)


def test_a_calibration_gives_the_host_its_costs(folder):
    """It applies only to the instruction set that it was made with."""
    stored = json.loads((STORED / "target-v1-calibrated.json").read_text())
    (folder / "own.json").write_text(json.dumps(stored | {"isa": tw.describe_target()["isa"]}))
    code = "import json, tilewise; print(json.dumps(tilewise.describe_target()))"
    host = run(sys.executable, "-c", code, env={"TILEWISE_CALIBRATION": "own.json"}).stdout
    assert holds(json.loads(host), {key: stored[key] for key in ("hertz", "core")})


def test_a_partition_opens_and_plans(rng):
    """The columns of this matrix join its rows in a ring, which three parts cut three times."""
    a, path = np.eye(12) + np.roll(np.eye(12), 5, axis=1), STORED / "partition-0.1.0.part"
    assert tw.score_partition(a, path) == (3, 3, 0)
    b = rng.standard_normal((12, 4))
    plan = tw.plan_matmul(a, 4, strips="rows", partition=path, target="cluster")
    assert plan.report()["parts"] == 3
    assert_product(plan(b), a, b)
