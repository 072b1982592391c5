import sys

import pytest

from support import ROOT, run


@pytest.mark.parametrize("isa, first", [("avx512", 0), ("avx2", 1000), ("portable", 2000)])
def test_random_problems_against_float64(isa, first):
    """A slice of `make differential`."""
    script = ROOT / "tests/python/differential.py"
    assert (
        ": 600 right" in run(sys.executable, script, 600, first, env={"TILEWISE_ISA": isa}).stdout
    )
