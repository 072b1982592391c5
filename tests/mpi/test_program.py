"""tilewise-mpi, against tilewise and float64."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from launch import TRANSPORTS, mpirun

import tilewise as tw
from support import BUILD, assert_product, random_sparse, run, tilewise

PROGRAM = BUILD / "tilewise-mpi"


@pytest.fixture(autouse=True)
def operands(tmp_path, monkeypatch, rng):
    """A is saved as on Windows, and gzipped."""
    monkeypatch.chdir(tmp_path)
    a = random_sparse(rng, 83, 61, 0.05)
    scipy.io.mmwrite("clean.mtx", a)
    text = Path("clean.mtx").read_text().upper().replace(" ", "\t").replace("\n", "\r\n\r\n")
    Path("A.mtx.gz").write_bytes(gzip.compress(text.encode()))
    b = rng.standard_normal((61, 9), "f4")
    np.save("B.npy", b)
    return a, b


def on(ranks, words, transport="shared-memory", **options):
    return run(*mpirun(ranks, transport), PROGRAM, *words.split(), **options)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_a_product(operands, ranks, transport):
    done = on(ranks, "mul A.mtx.gz B.npy -o C.npy --json", transport)
    assert_product(np.load("C.npy"), *operands)
    report = json.loads(done.stdout)
    assert report["ranks"] == ranks and report["exchange_bytes"] == report["cut"] * 9 * 4
    assert np.load("C.npy").dtype == "f4" and not done.stderr


@pytest.mark.parametrize(
    ("ranks", "shape", "options", "own_options"),
    [
        (3, (2, 83, 4), "--transpose-a --alpha 2 --relu --bias bias.npy", "--ending spread"),
        (4, (2, 3, 83), "--right", "--partitioner none"),
        (2, (61, 5), "--right --transpose-a --transpose-b", "--partition A.part"),
        (3, (61,), "", "--seed 5 --imbalance 0.2 --threads 2"),
    ],
)
def test_options_mean_what_they_do_to_one_process(rng, ranks, shape, options, own_options):
    np.save("B.npy", np.asfortranarray(rng.standard_normal(shape)))
    np.save("bias.npy", rng.standard_normal(61))
    tilewise("partition", "clean.mtx", "-k", ranks, "-o", "A.part")
    tilewise(*f"mul clean.mtx B.npy -o one.npy {options}".split())
    on(ranks, f"mul A.mtx.gz B.npy -o C.npy {options} {own_options}")
    np.testing.assert_allclose(np.load("C.npy"), np.load("one.npy"), atol=1e-13, strict=True)


def test_the_output_may_be_a_stream(operands):
    Path("C.mtx").write_text(on(2, "mul A.mtx.gz B.npy -o /dev/fd/1").stdout)
    assert_product(scipy.io.mmread("C.mtx").astype("f4"), *operands)


def test_more_ranks_than_rows():
    tw.write("A.mtx", [[1, 2], [3, 4]])
    tw.write("B.mtx", [[10, 0], [1, 5]])
    assert not on(4, "mul A.mtx B.mtx -o C.mtx.gz").stderr
    assert scipy.io.mmread("C.mtx.gz").tolist() == [[12, 10], [34, 20]]


@pytest.mark.parametrize(
    ("ranks", "transport", "axis"), [(4, "tcp", (0, 2)), (3, "shared-memory", (1,))]
)
def test_a_reduction(rng, ranks, transport, axis):
    np.save("X.npy", x := rng.standard_normal((7, 4, 5)))
    axes = ",".join(map(str, axis))
    on(ranks, f"reduce X.npy --op mean --axis {axes} --keepdims -o Y.npy", transport)
    np.testing.assert_allclose(np.load("Y.npy"), x.mean(axis, keepdims=True), strict=True)


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("mul A.mtx.gz short.npy -o C.npy", 1, "short.npy: the file ends after"),
        ("mul A.mtx.gz B.npy -o C.npy --right", 1, "the shapes do not fit"),
        ("mul A.mtx.gz B.npy -o gone/C.npy", 1, "cannot write gone/C.npy"),
        ("mul A.mtx.gz B.npy -o B.npy", 1, "would overwrite the input B.npy"),
        ("reduce B.npy -o C.npy --svg B.npy", 1, "would overwrite the input B.npy"),
        ("mul A.mtx.gz B.npy -o C.npy --partitioner metis", 2, "zoltan or none"),
    ],
)
def test_a_failure_is_told_once_and_writes_nothing(words, status, cause):
    Path("short.npy").write_bytes(Path("B.npy").read_bytes()[:-8])
    before = sorted(os.listdir())
    done = on(3, words, status=status)
    assert done.stderr.count(cause) == 1 and sorted(os.listdir()) == before


@pytest.mark.parametrize(
    ("ending", "cause"), [("x\n", "rank 2: bad.mtx"), ("\n", "rank 2: the ranks see different")]
)
def test_a_file_that_is_bad_on_one_rank_leaves_the_old_output(ending, cause):
    Path("bad.mtx").write_text(Path("clean.mtx").read_text()[:-2] + ending)
    Path("C.npy").write_text("old")
    others = f": -n 1 {PROGRAM} mul bad.mtx B.npy -o C.npy"
    done = on(2, f"mul clean.mtx B.npy -o C.npy {others}", "tcp", status=1)
    assert done.stderr.count(f"tilewise-mpi: {cause}") == 1
    assert Path("C.npy").read_text() == "old"


def test_a_write_that_fails_midway_leaves_nothing():
    np.save("B.npy", np.ones((61, 30_000)))
    before, limited = sorted(os.listdir()), ("prlimit", "--fsize=10000000", PROGRAM)
    done = run(*mpirun(3, "tcp"), *limited, "mul", "A.mtx.gz", "B.npy", "-o", "C.npy", status=1)
    assert "cannot write C.npy" in done.stderr and sorted(os.listdir()) == before


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one processor")
@pytest.mark.parametrize(("ranks", "options"), [(1, ""), (2, "--threads 2")])
def test_openmp_binding_takes_no_processors_away(rng, ranks, options):
    """OpenMP shows each team's size, and where its threads may run."""
    np.save("B.npy", rng.standard_normal((61, 20_000), "f4"))
    shown = {
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMP_DISPLAY_AFFINITY": "true",
        "OMP_AFFINITY_FORMAT": "%N on %A",
    }
    free, *bound = (
        set(on(ranks, f"mul A.mtx.gz B.npy -o C.npy {options}", env=shown | e).stderr.splitlines())
        for e in ({}, {"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"})
    )
    assert free and bound == [free, free]
