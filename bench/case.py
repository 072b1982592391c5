"""One piece of work for every library, and how to time it."""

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
    calls: dict[str, Call]  # by library. Its several ways are named "LIBRARY: way"
    expected: np.ndarray
    work: float = 0  # flops or bytes
    unit: str = ""  # of a billion a second
    tolerance: float = 1e-5  # of our result's relative error
    part: Callable[[np.ndarray], np.ndarray] = np.asarray  # of a peer's result that counts
    turn: float = BURST_SECONDS


def burst(call: Call, seconds: float = BURST_SECONDS) -> float:
    """The shortest of a few calls in a row: other work on the machine only ever adds time."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def aligned(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """An uninitialised array that starts on a cache line."""
    memory = np.empty(np.prod(shape, dtype=int) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def normal(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return rng.standard_normal(dtype=dtype, out=aligned(*shape, dtype=dtype))
