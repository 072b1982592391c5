"""One piece of work for every library, and how it came out."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

OURS = "tilewise"
BURST_SECONDS = 0.01
Call = Callable[[], object]

rng = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    calls: dict[str, Call]
    expected: np.ndarray
    work: float  # flops or bytes
    unit: str  # of a billion a second


class Result(NamedTuple):
    name: str
    rate: float
    unit: str
    peer: str  # the fastest
    speedup: float


def burst(call: Call) -> float:
    """The shortest of a few calls in a row: other work on the machine only ever adds time."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < BURST_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def normal(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """Random values that start on a cache line."""
    memory = np.empty(np.prod(shape, dtype=int) * np.dtype(dtype).itemsize + 64, np.uint8)
    array = np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)
    return rng.standard_normal(dtype=dtype, out=array)
