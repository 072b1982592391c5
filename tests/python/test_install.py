import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import BUILD, ROOT, run

LAYER_OUTPUT = "3.5 7\n16.5 0\n"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def test_the_example_builds_with_cmake(prefix, folder):
    run("cmake", "-S", ROOT / "examples", "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", ".")
    assert run("./layer").stdout == run("./layer_static").stdout == LAYER_OUTPUT


def test_the_example_builds_with_pkg_config(prefix, folder):
    package = next(prefix.glob("**/tilewise.pc"))
    flags = run("pkg-config", "--cflags", "--libs", package).stdout.split()
    run("cc", "-std=c11", "-pedantic-errors", ROOT / "examples" / "layer.c", *flags)
    assert run("./a.out", env={"LD_LIBRARY_PATH": str(package.parents[1])}).stdout == LAYER_OUTPUT


def test_the_shared_library_exports_the_header_and_nothing_else(prefix):
    library = next(prefix.glob("**/libtilewise.so.0"))
    exported = run("nm", "-D", "--defined-only", "--just-symbols", library).stdout.split()
    declared = re.findall(
        r"^TW_API [^(]*?(\w+)\(", (prefix / "include/tilewise.h").read_text(), re.M
    )
    assert sorted(exported) == sorted(declared)


def test_the_wheel_runs_in_a_clean_environment(folder):
    run(ROOT / "scripts" / "wheel", folder, env={"PYTHON": sys.executable})
    [wheel] = folder.glob("*.whl")
    files = " ".join(zipfile.ZipFile(wheel).namelist())
    assert "manylinux" in wheel.name and "libhwloc" in files and "libgomp" not in files
    assert all(name in files for name in ("py.typed", "_core.pyi", "torch/__init__.py"))

    run(sys.executable, "-m", "venv", "--without-pip", "clean")
    run(sys.executable, "-m", "pip", "--python", "clean", "install", "--no-deps", wheel)
    [packages] = folder.glob("clean/lib/*/site-packages")
    for numpy in Path(np.__file__).parents[1].glob("numpy*"):  # saves a download
        (packages / numpy.name).symlink_to(numpy)
    code = "import tilewise as tw; print(tw.__file__, tw.SparseMatrix([[2, 0]]) @ [3, 4])"
    printed = run("clean/bin/python", "-I", "-c", code).stdout
    assert printed == f"{packages}/tilewise/__init__.py [6.]\n"
