from typing import Any, NewType, TypeAlias

from ._core import Plan, Sparse, Target, _Array, _Layout

Matrix = NewType("Matrix", object)

_Comm: TypeAlias = int  # mpi4py's py2f()
_Options: TypeAlias = tuple[Target, int, int]  # network, ending, message_bytes

LIBRARY: str
ERROR_VALUE: int
ERROR_TYPE: int
ERROR_MEMORY: int
ERROR_IO: int

def set_num_threads(threads: int, /) -> None: ...
def describe_plan(plan: Plan, notation: int, /) -> str: ...
def read_share(
    path: bytes, dense: bool, part: int, parts: int, axis: int, /
) -> tuple[Any, int]: ...

# length, first, given, held, and the address of the ids
def share_of(a: Matrix, axis: int, /) -> tuple[int, int, int, int, int]: ...

# The rest are collective. An exception that all the ranks raise has `comm` as its _agreed_on.
def agree(comm: _Comm, status: int = ..., message: bytes = ..., errno: int = ..., /) -> None: ...
def distribute(
    comm: _Comm,
    rows: Sparse,
    columns: int,
    keep_runs: bool,
    conformal: bool,
    partition: _Array | None,
    imbalance: float,
    seed: int,
    /,
) -> Matrix: ...
def move(comm: _Comm, a: Matrix, axis: int, backwards: bool, x: _Array, out: _Array, /) -> None: ...
def plan_matmul(
    comm: _Comm,
    a: Matrix,
    transposed: bool,
    b: _Layout,
    c: _Layout,
    options: _Options,
    host: tuple[Any, ...],
    /,
) -> Plan: ...
def run_matmul(
    comm: _Comm,
    plan: Plan,
    b: _Array,
    c: _Array,
    alpha: float,
    beta: float,
    bias: _Array | None,
    low: float,
    high: float,
    /,
) -> None: ...

# A reduction is as _core's, without the placements.
def plan_reduce(comm: _Comm, reduction: tuple[Any, ...], options: _Options, /) -> Plan: ...
def run_reduce(comm: _Comm, plan: Plan, x: _Array, out: _Array, /) -> None: ...
def write_runs(comm: _Comm, path: bytes, run: _Array, axis: int, /) -> None: ...
