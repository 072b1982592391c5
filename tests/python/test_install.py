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


def test_a_cxx_project_finds_the_package_and_keeps_its_variables(prefix, folder):
    Path("main.cpp").write_text("""#include <tilewise.h>
        int main() { return tw_set_num_threads(3) != TW_OK || tw_get_num_threads() != 3; }""")
    Path("CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.18)
        project(client LANGUAGES CXX)
        find_package(OpenMP REQUIRED)
        set(MPI_FOUND mine)
        set(before "${OpenMP_FOUND} ${OpenMP_CXX_FOUND} ${OpenMP_CXX_FLAGS} ${MPI_FOUND}")
        find_package(tilewise REQUIRED)
        find_package(tilewise REQUIRED)
        set(after "${OpenMP_FOUND} ${OpenMP_CXX_FOUND} ${OpenMP_CXX_FLAGS} ${MPI_FOUND}")
        if(NOT before STREQUAL after)
          message(FATAL_ERROR "${before} became ${after}")
        endif()
        foreach(library tilewise tilewise_static tilewise_mpi)
          if(TARGET tilewise::${library})
            add_executable(${library} main.cpp)
            target_link_libraries(${library} tilewise::${library})
          endif()
        endforeach()""")
    run("cmake", "-S", ".", "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", ".")
    for library in prefix.glob("**/libtilewise*.so"):
        run(f"./{library.stem.removeprefix('lib')}")
    run("./tilewise_static")


def test_the_manuals_commands_link_the_example(prefix, folder):
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/c.md").read_text(), re.S)[1]
    (folder / ".local").symlink_to(prefix)
    (folder / "layer.c").symlink_to(ROOT / "examples/layer.c")
    run(
        "sh",
        "-ec",
        commands.replace("$HOME", str(folder)).replace("cc ", "cc -std=c11 -pedantic-errors "),
    )
    assert run("./layer").stdout == run("./layer_static").stdout == LAYER_OUTPUT
    assert "libtilewise" in run("ldd", "layer").stdout
    assert "libtilewise" not in run("ldd", "layer_static").stdout


def test_the_archive_defines_only_names_with_the_prefix(prefix):
    archive = next(prefix.glob("**/libtilewise.a"))
    defined = re.findall(r"^\w+ [BDRT] (\S+)", run("nm", archive).stdout, re.M)
    assert defined and [name for name in defined if not name.startswith("tw_")] == []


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

    (packages / "others.pth").write_text(str(Path(np.__file__).parents[1]))  # for PyTorch
    code = """import sys, torch, tilewise.pyg
norm = torch.compile(torch.nn.LayerNorm(2, eps=0).requires_grad_(False), backend="tilewise")
print(norm(torch.tensor([1.0, 5.0])).tolist(), sys.modules["tilewise"].__file__)"""
    printed = run("clean/bin/python", "-I", "-c", code).stdout
    assert printed == f"[-1.0, 1.0] {packages}/tilewise/__init__.py\n"
