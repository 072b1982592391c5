"""The counts of wire.c. Import this before anything that loads MPI."""

import ctypes
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Traffic(NamedTuple):
    bytes: int
    messages: int
    longest: int
    other_bytes: int


_BUILD = Path(importlib.util.find_spec("tilewise").origin).parents[2]
_LIBRARY = _BUILD / "tests/mpi/libtilewise_wire.so"
_counts = (ctypes.c_int64 * 4).in_dll(ctypes.CDLL(_LIBRARY, ctypes.RTLD_GLOBAL), "wire")


def sent_by(call: Callable[[], object]) -> Traffic:
    _counts[:] = [0] * len(_counts)
    call()
    return Traffic(*_counts)
