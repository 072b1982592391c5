import platform
import sys

import pytest

from support import ROOT, run

SCRIPT = ROOT / "tests/python/differential.py"


@pytest.mark.parametrize("isa, first", [("avx512", 0), ("avx2", 1000), ("portable", 2000)])
def test_random_problems_against_float64(isa, first):
    """A slice of `make differential`."""
    printed = run(sys.executable, SCRIPT, 600, first, env={"TILEWISE_ISA": isa}).stdout
    if "skipped" in printed:
        pytest.skip(printed.strip())
    assert f"{isa}: 600 right" in printed


def test_a_missing_instruction_set_is_reported_as_skipped():
    foreign = "neon" if platform.machine() == "x86_64" else "avx2"
    printed = run(sys.executable, SCRIPT, 1, env={"TILEWISE_ISA": foreign}).stdout
    assert printed.startswith(f"{foreign}: skipped")
