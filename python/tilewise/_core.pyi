from typing import Any, NewType, TypeAlias

from numpy.typing import NDArray

Sparse = NewType("Sparse", object)
Plan = NewType("Plan", object)
Target = NewType("Target", object)

_Array: TypeAlias = NDArray[Any]
_Pair: TypeAlias = tuple[int, int]
_Arrays: TypeAlias = tuple[int, _Pair, _Pair, _Array, _Array, _Array]
_Layout: TypeAlias = tuple[int, tuple[int, ...], tuple[int, ...]]

VERSION: str
F32: int
F64: int
F16: int
BF16: int
I32: int
I64: int
BOOL: int
CSR: int
CSC: int
COO: int
BSR: int
LEFT: int
RIGHT: int
TEXT: int
JSON: int
SVG: int

def set_num_threads(threads: int, /) -> None: ...
def get_num_threads() -> int: ...
def from_arrays(arrays: _Arrays, positions: _Array = ..., /) -> Sparse: ...
def to_arrays(a: Sparse, arrays: _Arrays, /) -> None: ...
def count_blocks(a: Sparse, block: _Pair, /) -> int: ...
def from_dense(dense: _Array, /) -> Sparse: ...
def to_dense(a: Sparse, dense: _Array, /) -> None: ...
def with_values(a: Sparse, values: _Array, /) -> Sparse: ...
def cast(a: Sparse, dtype: int, /) -> Sparse: ...
def transpose(a: Sparse, /) -> Sparse: ...
def measure(a: Sparse, /) -> tuple[_Pair, int, int]: ...
def csr_addresses(a: Sparse, /) -> tuple[int, int, int]: ...
def read_sparse(path: bytes, /) -> Sparse: ...
def write_sparse(path: bytes, a: Sparse, /) -> None: ...
def open_target(name: bytes, /) -> Target: ...
def describe_target(target: Target, /) -> str: ...
def describe_plan(plan: Plan, notation: int, /) -> str: ...

# False, with nothing written, unless the operands are plain arrays that need no cast, no copy
# and no loop over a batch.
def multiply(
    by: Sparse | Plan,
    side: int,
    b: object,
    c: object,
    epilogue: tuple[float, float, object, float, float] | None,
    counts: _Array | None,
    /,
) -> bool: ...
def plan_matmul(
    a: Sparse,
    side: int,
    b: _Layout,
    c: _Layout,
    target: Target,
    kernel: str | None,
    n_split: int,
    bands: int,
    panel: int,
    block_rows: int,
    /,
) -> Plan: ...

# op, axes, x, out, partials, scale, update, x's placement, out's placement. x and out are each an
# array with its dtype's code; for planning only their layouts count.
_Typed: TypeAlias = tuple[_Array, int]
_Reduction: TypeAlias = tuple[
    int, int, _Typed, _Typed, int, float, bool, _Array | None, _Array | None
]

def reduce_op_names() -> list[str]: ...
def reduce_dtype(op: int, dtype: int, /) -> int: ...
def reduce(jobs: list[_Reduction], /) -> None: ...
def reduce_plainly(x: object, op: int, axis: object, keepdims: bool, /) -> Any: ...
def plan_reduce(
    jobs: list[_Reduction], target: Target, middle_stages: int, ending: int, /
) -> Plan: ...
def run_reduce(jobs: list[_Reduction], plan: Plan, counts: _Array | None, /) -> None: ...
def balanced_reduction_cycles(
    target: Target, op: int, partials: int, tiles: int, values: int, update: bool, /
) -> tuple[float, float]: ...
