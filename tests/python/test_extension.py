"""The extension module itself."""

import sys

import tilewise as tw


def test_calls_keep_the_reference_counts_of_constants():
    """On Python 3.11 they are mortal, whichever Python built the module."""
    w, constants = tw.SparseMatrix([[2.0, 0.0]]), (None, False, True)

    def counts_after(calls):
        for _ in range(calls):
            tw.clear_findings()
            assert w @ [3, 4] == tw.reduce([2, 4], "sum") == 6
        return [sys.getrefcount(constant) for constant in constants]

    before = counts_after(1)
    assert all(abs(b - a) < 250 for a, b in zip(before, counts_after(500), strict=True))
