"""Optional libraries to compare with. One that is absent is left out, and said to be."""

import ctypes
import importlib.util
import sys
from functools import cache
from pathlib import Path

import numpy as np

skipped: list[str] = []


def skip(what: str) -> None:
    if what not in skipped:
        skipped.append(what)
        print(f"skipped: {what}", flush=True)


def has(name: str, *modules: str) -> bool:
    absent = [module for module in modules if not importlib.util.find_spec(module)]
    if absent:
        skip(f"{name}, as {absent[0]} is not installed")
    return not absent


@cache
def library(name: str) -> ctypes.CDLL | None:
    """MKL or OpenBLAS, from the Python environment's `lib`."""
    stem = {"MKL": "libmkl_rt", "OpenBLAS": "libopenblas"}[name]
    for path in sorted(Path(sys.prefix, "lib").glob(f"{stem}.so*")):
        return ctypes.CDLL(str(path))
    skip(f"{name}, as {stem} is not installed")
    return None


def address(x: np.ndarray) -> ctypes.c_void_p:
    """It keeps the array alive."""
    return x.ctypes.data_as(ctypes.c_void_p)


def precision(x: np.ndarray) -> tuple[str, type]:
    return ("s", ctypes.c_float) if x.dtype == np.float32 else ("d", ctypes.c_double)
