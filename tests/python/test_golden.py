"""The plans chosen for described targets, so that a change to the cost model shows as a diff.

After a change that is meant to move them, renew the file with TILEWISE_RENEW_GOLDEN=1.
"""

import json
import os

import numpy as np
import pytest

import tilewise as tw
from support import ROOT

GOLDEN = ROOT / "tests/golden/plans.txt"
PRODUCT = "kernel passes n_split parts k_split bands strips panel block_rows"
LEVELS = [(48 << 10, 128), (1 << 20, 42), (4 << 20, 11), (1 << 30, 3)]


def hashed(rows, columns, percent):
    """A pattern that owes nothing to NumPy's generators."""
    x = np.arange(1, rows * columns + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return ((x >> np.uint64(40)) % np.uint64(1000) < 10 * percent).reshape(rows, columns)


def cpu(folder, isa, tiles):
    described = {"name": f"{isa}-{tiles}", "isa": isa, "tiles": tiles, "hertz": 3e9}
    described |= {"exchange_rate": 12, "barrier_cycles": 4500}
    described["memory"] = [{"bytes": size, "rate": rate} for size, rate in LEVELS]
    (path := folder / f"{isa}.json").write_text(json.dumps(described))
    return path


def plans(target):
    matrices = {"layer": hashed(256, 512, 10), "graph": hashed(1500, 1500, 0.3)}
    matrices["blocks"] = np.kron(hashed(24, 24, 20), np.ones((8, 8), bool))
    for name, pattern in matrices.items():
        w = tw.SparseMatrix(pattern.astype("f4"))
        for n in 1, 13, 256:
            yield f"{name} n={n}", tw.plan_matmul(w, n, target=target), PRODUCT
        yield f"{name} sddmm", tw.plan_sddmm(w, 64, target=target), PRODUCT
    for shape in (500, 6, 6), (256, 256):
        plan = tw.plan_cholesky(shape, dtype="f4", target=target)
        yield f"cholesky {shape}", plan, "strategy block_size teams"
    for shape in (500, 3, 3), (500, 16, 16), (1024, 1024):
        plan = tw.plan_gemm(*2 * [np.empty(shape, "f4")], target=target)
        yield f"gemm {shape}", plan, "strategy block_rows panel group"
    plan = tw.plan_reduce(np.empty((4096, 96), "f4"), "sum", axis=0, target=target)
    yield "sum", plan, "tiles_used middle_stages ending"


@pytest.mark.parametrize("name", ["ipu-mk2", "portable-4", "avx2-8", "avx512-2"])
def test_the_chosen_plans(name, tmp_path):
    isa, tiles = name.split("-")
    target = name if isa == "ipu" else cpu(tmp_path, isa, int(tiles))
    if isa != "ipu" and not tw.plan_sddmm(np.eye(2), 64, target=target, kernel="direct").report()[
        "kernel"
    ].endswith(isa):
        pytest.skip(f"this CPU has no {isa}, so its kernels cannot be planned for")
    lines = []
    for label, plan, keys in plans(target):
        report = plan.report()
        chosen = " ".join(f"{key}={report[key]}" for key in keys.split())
        lines.append(f"{name} {label}: {chosen} cycles={report['cycles']['total']:.3g}")
    stored = GOLDEN.read_text().splitlines()
    if os.environ.get("TILEWISE_RENEW_GOLDEN"):
        stored = [line for line in stored if not line.startswith(name)] + lines
        GOLDEN.write_text("".join(line + "\n" for line in stored))
    assert lines == [line for line in stored if line.startswith(name)]
