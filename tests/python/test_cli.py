import json
import os
import pty
import re
import resource
import subprocess

import numpy as np
import pytest
import scipy.io

import tilewise as tw
from support import BUILD, assert_product, random_sparse, tilewise


@pytest.fixture
def a(folder, rng):
    a = random_sparse(rng, 30, 40)
    scipy.io.mmwrite("a.mtx", a)
    np.save("b.npy", np.ones((40, 50)))
    return a


@pytest.mark.parametrize(
    "given, computed", [("f4", "f4"), ("f8", "f8"), ("f2", "f2"), ("i4", "f8")]
)
@pytest.mark.parametrize("shape", [(40,), (40, 7)])
def test_mul_computes_in_the_dense_type(a, rng, given, computed, shape):
    b = (10 * rng.standard_normal(shape)).astype(given, order="F")
    np.save("b.npy", b)
    tilewise("mul", "a.mtx", "b.npy", "-o", "c.npy")
    assert np.load("c.npy").dtype == computed
    assert_product(np.load("c.npy"), a, b)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4"])
def test_a_scaled_maximum_has_room_as_in_python(folder, dtype):
    x = np.array([[10, 200], [100, 3]], dtype)
    np.save("x.npy", x)
    words = ["reduce", "x.npy", "--op", "max", "--axis", "0", "--scale", "-200", "-o", "y.npy"]
    for more, wanted in ([], tw.reduce(x, "max", 0, scale=2).dtype), (["--dtype=float64"], "f8"):
        tilewise(*words, *more)
        assert np.load("y.npy").tolist() == [-20000, -40000] and np.load("y.npy").dtype == wanted


def test_runners_up_come_in_order(a):
    w = tw.SparseMatrix(a, dtype="f4")
    for plan in tw.plan_sddmm, tw.plan_matmul:
        report = plan(w, 16, target="ipu-mk2").report()
        times = [candidate["relative_time"] for candidate in report["runners_up"]]
        assert len(times) > 1 and times == sorted(times)


def test_mul_as_a_layer_on_text_files(a, rng):
    x, bias = rng.standard_normal((40, 5)), rng.standard_normal((30, 1))
    scipy.io.mmwrite("x.mtx", x)
    scipy.io.mmwrite("bias.mtx", bias)
    words = "--right --transpose-a --transpose-b --alpha -2 --bias bias.mtx --relu -t 2 -o y.mtx"
    tilewise("mul", "a.mtx", "x.mtx", *words.split())
    assert np.allclose(scipy.io.mmread("y.mtx"), np.maximum(-2 * x.T @ a.T + bias.T, 0))


def test_a_failed_write_leaves_the_old_file(a, folder):
    (folder / "c.npy").write_text("old")

    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert (
        "c.npy" in tilewise("mul", "a.mtx", "b.npy", "-o", "c.npy", status=1, preexec_fn=cap).stderr
    )
    assert (folder / "c.npy").read_text() == "old"
    assert sorted(os.listdir()) == ["a.mtx", "b.npy", "c.npy"]


def test_an_interrupted_write_leaves_nothing(folder):
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    np.save("column.npy", np.full((3000, 1), np.pi))
    np.save("row.npy", np.ones((1, 3000)))

    def interrupt_soon():
        resource.setrlimit(resource.RLIMIT_CPU, (1, 1))

    done = subprocess.run(
        [BUILD / "tilewise", "mul", "column.npy", "row.npy", "-o", "c.mtx.gz"],
        preexec_fn=interrupt_soon,
    )
    assert set(os.listdir()) - {"column.npy", "row.npy"} == (
        {"c.mtx.gz"} if done.returncode == 0 else set()
    )


def test_bench_checks_a_matrix_of_any_type(folder, rng):
    np.save("half.npy", random_sparse(rng, 30, 40).toarray().astype("f2"))
    assert "GFLOP/s" in tilewise("bench", "half.npy", "-n", 4).stdout


def test_info(a):
    info = json.loads(tilewise("info", "a.mtx", "--json").stdout)
    assert (info["rows"], info["columns"], info["entries"]) == (30, 40, a.nnz)
    assert json.loads(tilewise("info", "--json").stdout) == tw.describe_target()
    assert re.search("isa +portable", tilewise("info", env={"TILEWISE_ISA": "portable"}).stdout)
    assert "TILEWISE_ISA" in tilewise("info", env={"TILEWISE_ISA": "sse9"}, status=1).stderr


@pytest.mark.parametrize(
    "words", ["a.mtx -n 9 --dtype f64 --plan", "--random 64x48 --sparsity 0.5"]
)
def test_bench_checks_and_reports(a, words):
    report = tilewise("bench", *words.split()).stdout
    assert re.search(r"correct(.|\n)*GFLOP/s(.|\n)*speed-up +\d", report)


@pytest.mark.parametrize("words", ["--help", "mul --help", "info -h", "bench --help"])
def test_help(words):
    assert tilewise(*words.split()).stdout.startswith("Usage: tilewise")


@pytest.mark.parametrize(
    "words, status, cause",
    [
        ("", 2, "no command"),
        ("multiply", 2, "multiply"),
        ("mul a.mtx b.npy", 2, "--output"),
        ("mul a.mtx -o c.npy", 2, "too few"),
        ("mul a.mtx b.npy -o", 2, "needs a value"),
        ("mul a.mtx b.npy -o c.npy --fast", 2, "--fast"),
        ("bench a.mtx -n 1x", 2, "1x"),
        ("bench --random 3", 2, "shape"),
        ("mul absent.mtx b.npy -o c.npy", 1, "absent.mtx"),
        ("mul a.mtx a.mtx -o c.npy", 1, "40 columns"),
        ("mul a.mtx b.npy -o c.csv", 2, "c.csv"),
    ],
)
def test_failures_name_the_cause_and_write_nothing(a, words, status, cause):
    done = tilewise(*words.split(), status=status)
    assert cause in done.stderr and not done.stdout
    assert sorted(os.listdir()) == ["a.mtx", "b.npy"]


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize(
    "command, progress",
    [("info a.mtx", rb"reading a.mtx: \d+%"), ("calibrate --seconds 2", rb"calibrate: \d+ s")],
)
def test_long_work_shows_progress_on_a_terminal_only(folder, terminal, command, progress):
    entries = 1_000_000
    (folder / "a.mtx").write_text(
        f"%%MatrixMarket matrix coordinate real general\n1 1 {entries}\n" + "1 1 1.5\n" * entries
    )
    ours, theirs = pty.openpty() if terminal else os.pipe()
    subprocess.run([BUILD / "tilewise", *command.split()], stderr=theirs, check=True)
    os.write(theirs, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(ours, 4096)
    assert re.search(progress + rb"\r\033\[K", shown) if terminal else shown == b"end"
    os.close(ours)
    os.close(theirs)
