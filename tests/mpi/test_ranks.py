"""Starts the tests that run on every rank, and the programs that a user would build."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from launch import TRANSPORTS, mpirun

import tilewise as tw
from support import BUILD, ROOT, run, run_python

HERE = Path(__file__).parent
C_TESTS = BUILD / "tests/mpi/tilewise_mpi_tests"
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_the_library_from_c(tmp_path, ranks, transport):
    words = ["--starve"] if transport == "shared-memory" else []  # thousands of collectives
    done = run(*mpirun(ranks, transport), C_TESTS, *words, cwd=tmp_path)
    assert not done.stdout + done.stderr


@pytest.mark.parametrize(
    ("transport", "chosen"), [("shared-memory", ""), ("tcp", "products or logsumexp or bad_input")]
)
def test_the_package_on_one_to_four_ranks(tmp_path, transport, chosen):
    """mpi4py's runner ends the whole job when one rank's tests fail."""
    tests = sys.executable, "-m", "mpi4py", "-m", "pytest", "-qxk", chosen, "-pno:cacheprovider"
    done = run(*mpirun(4, transport), *tests, HERE / "on_ranks.py", cwd=tmp_path, env=ONE_THREAD)
    assert len(re.findall(r"\d+ passed", done.stdout)) == 4


def test_the_manuals_examples_run(tmp_path):
    """The one in C is built against an installed library, beside the core's."""
    page = (ROOT / "docs/mpi.md").read_text()
    for language, name in ("c", "example.c"), ("py", "example.py"):
        (tmp_path / name).write_text(re.search(rf"```{language}\n(.*?)```", page, re.S)[1])
    run("cmake", "--install", BUILD, "--prefix", tmp_path)
    package = next(tmp_path.glob("**/tilewise-mpi.pc"))
    flags = run("pkg-config", "--cflags", "--libs", package).stdout.split()
    libraries = f"-Wl,-rpath,{package.parents[1]},--no-as-needed", "-ltilewise"
    run("mpicc", "-std=c11", "-pedantic-errors", "example.c", *libraries, *flags, cwd=tmp_path)
    (tmp_path / "A.mtx").write_text("%%MatrixMarket matrix array real general\n2 2\n1\n3\n2\n4")
    (tmp_path / "B.npy").write_text("%%MatrixMarket matrix array real general\n2 1\n10\n1")
    for program in ["./a.out"], [sys.executable, "example.py"]:
        run(*mpirun(2), *program, cwd=tmp_path)
        assert np.load(tmp_path / "C.npy").tolist() == [[12], [34]]
        (tmp_path / "C.npy").unlink()
    (tmp_path / "B.npy").write_text("%%MatrixMarket matrix array real general\n4 1\n1\n2\n3\n4")
    assert "of its rows" in run(*mpirun(2), "./a.out", cwd=tmp_path, status=1).stderr


def test_the_benchmark_writes_its_tables(tmp_path):
    tw.write(tmp_path / "ring.mtx", np.eye(50) + np.eye(50, k=1))
    options = "--graphs . --parts 2 --entries 900 --write page.md"
    run(sys.executable, ROOT / "bench/ranks.py", *options.split(), cwd=tmp_path)
    page = (tmp_path / "page.md").read_text()
    assert all(f"| {row} |" in page for row in ("2 | 1", "shuffled", "one process", "mesh"))


def test_the_shared_library_exports_both_headers_and_nothing_else():
    exported = run("nm", "-D", "--defined-only", "--just-symbols", BUILD / "libtilewise_mpi.so")
    headers = "".join(path.read_text() for path in ROOT.glob("include/*.h"))
    declared = re.findall(r"^TW_API [^(]*?(\w+)\(", headers, re.M)
    assert sorted(exported.stdout.split()) == sorted(declared)


def test_the_core_loads_no_mpi():
    assert "libmpi" not in run_python("import tilewise; print(open('/proc/self/maps').read())")
    assert "libmpi" not in run("ldd", BUILD / "tilewise", BUILD / "libtilewise.so").stdout
