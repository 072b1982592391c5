"""The counts of wire.c. Import this before anything that loads MPI."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Traffic(NamedTuple):
    bytes: int
    messages: int
    longest: int
    other_bytes: int


_LIBRARY = Path(__file__).resolve().parents[2] / "build/tests/mpi/libtilewise_wire.so"
_counts = (ctypes.c_int64 * 4).in_dll(ctypes.CDLL(_LIBRARY, ctypes.RTLD_GLOBAL), "wire")


def sent_by(call: Callable[[], object]) -> Traffic:
    _counts[:] = [0] * len(_counts)
    call()
    return Traffic(*_counts)
