import re
import sys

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


def test_pip_installs_a_package_that_works_elsewhere(folder):
    options = "--quiet", "--no-build-isolation", "--no-deps", "--target", folder
    run(sys.executable, "-m", "pip", "install", *options, ROOT)
    code = "import tilewise as tw; print(tw.__file__, tw.SparseMatrix([[2, 0]]) @ [3, 4])"
    printed = run(sys.executable, "-c", code, env={"PYTHONPATH": ""}).stdout
    assert printed == f"{folder}/tilewise/__init__.py [6.]\n"
    assert (folder / "tilewise/py.typed").exists() and (folder / "tilewise/_core.pyi").exists()
