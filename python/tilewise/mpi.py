"""Products and reductions over the ranks of an mpi4py communicator.

Callers hold rows in runs: rank 0 the first, rank 1 those that follow, and so on. Every call is
collective, but for a plan's descriptions, and what is wrong on one rank is raised on all.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn, Unpack

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._dense import (
    CODES,
    Array,
    DType,
    as_input,
    as_number,
    borrow,
    float_dtype,
    for_numpy,
    hand_back,
    is_tensor,
    name_of,
    promote,
    result_in,
)
from ._epilogue import Activation, epilogue_of
from ._options import Options, translate
from ._partition import as_partition
from ._plan import Plan, TargetLike, count_of, open_target, pin
from ._reduce import ending_code
from ._reduction import Axis, Bound, Reduction, bind, bind_layouts, reduced_input, result_of
from ._sparse import SparseMatrix, as_matrix, wrap

try:
    from mpi4py import MPI

    from . import _mpi
except ImportError as error:
    raise ImportError(
        "tilewise.mpi needs mpi4py, and a tilewise built with MPI: "
        "pip install mpi4py . -C cmake.define.TILEWISE_MPI=ON"
    ) from error

if (_theirs := MPI.Get_library_version().rstrip("\0")) != _mpi.LIBRARY:
    raise ImportError(f"mpi4py uses {_theirs}, but tilewise was built with {_mpi.LIBRARY}")

__all__ = [
    "DistributedMatrix",
    "MatmulPlan",
    "ReducePlan",
    "Share",
    "agreement",
    "plan_matmul",
    "plan_reduce",
    "read",
    "read_dense",
    "reduce",
    "write_dense",
]

_ROWS, _COLUMNS = 0, 1
_STATUSES = {
    ValueError: _mpi.ERROR_VALUE,
    TypeError: _mpi.ERROR_TYPE,
    MemoryError: _mpi.ERROR_MEMORY,
    OSError: _mpi.ERROR_IO,
}


def _as_failure(error: Exception) -> tuple[int, bytes, int]:
    """A status, a message and an errno."""
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), None)
    message, errno = str(error) if status else repr(error), 0
    if isinstance(error, OSError) and error.errno:
        message, errno = message.removeprefix(f"[Errno {error.errno}] "), error.errno
    encoded = message.replace("\0", " ").encode(errors="backslashreplace")
    return status or _mpi.ERROR_VALUE, encoded, errno


@contextlib.contextmanager
def agreement(comm: MPI.Comm = MPI.COMM_WORLD) -> Iterator[None]:
    """A block in which any rank's exception is raised on all, as a ValueError unless it is a
    TypeError, MemoryError or OSError. It may make this module's calls on `comm`, but no other
    collective call, for which a rank that has failed would not turn up."""
    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, not {type(comm).__name__}")
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise ValueError("MPI is not running: call between MPI.Init and MPI.Finalize")
    if comm == MPI.COMM_NULL:
        raise ValueError("comm is MPI.COMM_NULL, or has been freed")
    _mpi.set_num_threads(_core.get_num_threads())
    try:
        yield
    except Exception as error:
        if getattr(error, "_agreed_on", None) != comm.py2f():
            _mpi.agree(comm.py2f(), *_as_failure(error))
        raise
    _mpi.agree(comm.py2f())


def _as_bits(*arrays: Array) -> list[Array]:
    """In a type that the library knows, of the same size."""
    types = {1: "?", 2: "f2", 4: "i4", 8: "i8"}
    return [x if x.dtype in CODES else x.view(types[x.itemsize]) for x in arrays]


class Share:
    """One rank's part of an axis of a distributed matrix, whose whole is `length`.

    `run` is the slice that the caller holds. `ids` are the ascending rows that plans use instead.
    """

    length: int
    run: slice
    ids: Array

    def __init__(self, comm: MPI.Comm, matrix: "_mpi.Matrix", axis: int) -> None:
        self._comm, self._matrix, self._axis = comm, matrix, axis
        self.length, first, self._given, held, address = _mpi.share_of(matrix, axis)
        self.run = slice(first, first + self._given)
        self.ids = borrow(matrix, address, held, np.int32)

    def _move(self, backwards: bool, dense: Any, out: Any) -> Any:
        with agreement(self._comm):
            x = as_input(dense, "the dense operand")
            rows = self._given if backwards else len(self.ids)
            moved = result_in(out, (rows, *x.shape[1:]), x.dtype, dense)
            _mpi.move(self._comm.py2f(), self._matrix, self._axis, backwards, *_as_bits(x, moved))
        return hand_back(moved, out, dense)

    def to_plan(self, dense: Any, *, out: Any = None) -> Any:
        """From each rank's `x[run]` to its `x[ids]`."""
        return self._move(False, dense, out)

    def from_plan(self, dense: Any, *, out: Any = None) -> Any:
        """From each rank's `x[ids]` to its `x[run]`."""
        return self._move(True, dense, out)


class DistributedMatrix:
    """A sparse matrix of which each rank gives its run of the `rows`, with all the columns.

    Zoltan deals the rows out again, so that products exchange few rows of B. `partitioner="none"`
    keeps the runs, and `partition` gives a rank for each of this rank's rows. `columns` is the
    length of this rank's run of B's rows: by default that of `rows` if the matrix is square, and
    otherwise an even share. With `conformal`, B and C lie alike, so that C can be the next B.

    `a @ b` takes and gives the caller's runs, and so moves both. To multiply many times, move once
    with `a.columns.to_plan`, and use `plan_matmul`.
    """

    __array_ufunc__ = None
    comm: MPI.Comm
    dtype: Any
    rows: Share
    columns: Share

    def __init__(
        self,
        rows: Any,
        *,
        comm: MPI.Comm = MPI.COMM_WORLD,
        dtype: DTypeLike | None = None,
        columns: int | None = None,
        partitioner: str = "zoltan",
        partition: Any = None,
        conformal: bool = False,
        imbalance: float = 0.05,
        seed: int = 0,
    ) -> None:
        with agreement(comm):
            if partitioner not in ("zoltan", "none"):
                raise ValueError(f'partitioner must be "zoltan" or "none", not {partitioner!r}')
            own = as_matrix(rows) if dtype is None else SparseMatrix(rows, dtype=dtype)
            handle = _mpi.distribute(
                comm.py2f(),
                own._handle,
                -1 if columns is None else count_of(columns, "columns"),
                partitioner == "none",
                conformal,
                None if partition is None else as_partition(partition),
                as_number(imbalance, "imbalance"),
                count_of(seed, "seed", bits=64),
            )
        self.comm, self.dtype = comm, own.dtype
        self.rows, self.columns = Share(comm, handle, _ROWS), Share(comm, handle, _COLUMNS)
        self._latest: dict[int, tuple[tuple[int, DType], MatmulPlan]] = {}  # by C's axis

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.length, self.columns.length

    @property
    def T(self) -> "DistributedMatrix":
        """The transpose, which shares this matrix's storage and plans. It is not collective."""
        turned = object.__new__(DistributedMatrix)
        vars(turned).update(vars(self), rows=self.columns, columns=self.rows)
        return turned

    def __matmul__(self, dense: Any) -> Any:
        with agreement(self.comm):
            b, dtype = as_input(dense, "the dense operand"), float_dtype(self.dtype)
            dtype = dtype if is_tensor(dense) else promote(dtype, b.dtype)
            held = self.columns.to_plan(_operand(dense, "the dense operand", dtype))
            key = held.shape[1] if held.ndim > 1 else 1, dtype
            planned, plan = self._latest.get(self.rows._axis, (None, None))
            if plan is None or planned != key:
                plan = plan_matmul(self, key[0], dtype=dtype)
            held = plan(held)
            self._latest[self.rows._axis] = key, plan
            c = self.rows.from_plan(held)
        return hand_back(c, None, dense)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a distributed matrix cannot be copied or pickled: keep each rank's rows")

    def __repr__(self) -> str:
        return f"<DistributedMatrix {self.shape[0]} x {self.shape[1]}, {self.dtype}>"


def _operand(x: Any, name: str, dtype: DType) -> Array:
    """NumPy's types are widened to the product's. PyTorch's must be it."""
    array = as_input(x, name)
    if array.dtype == dtype:
        return array
    if is_tensor(x) or promote(dtype, array.dtype) != dtype:
        raise TypeError(
            f"{name} holds {name_of(array.dtype)}, but the product is in {name_of(dtype)}"
        )
    return for_numpy(array).astype(dtype)


def _as_columns(x: Array) -> Array:
    return x[:, None] if x.ndim == 1 else x


class _RanksPlan(Plan):
    def __init__(self, comm: MPI.Comm, handle: "_core.Plan") -> None:
        super().__init__(handle)
        self._comm = comm

    def _describe(self, notation: int) -> str:
        return _mpi.describe_plan(self._handle, notation)


def _options(
    network: TargetLike, ending: str | None, message_bytes: int | None
) -> tuple["_core.Target", int, int]:
    return open_target(network), ending_code(ending), pin(message_bytes, "message_bytes")


class MatmulPlan(_RanksPlan):
    """A product from B's rows `a.columns.ids` to C's rows `a.rows.ids`. It owns the buffers of its
    messages, so threads may not share it."""

    def __init__(
        self, comm: MPI.Comm, handle: "_core.Plan", rows: int, dtype: DType, result: DType
    ) -> None:
        super().__init__(comm, handle)
        self._rows, self._dtype, self._result = rows, dtype, result

    def __call__(
        self,
        dense: Any,
        *,
        out: Any = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        bias: Any = None,
        activation: Activation = None,
    ) -> Any:
        """As `tilewise.matmul`. `bias` has an element for each of this rank's rows of C."""
        with agreement(self._comm):
            alpha, beta, _, low, high, function, *_ = epilogue_of(alpha, beta, bias, activation)
            if function:
                raise ValueError(f"across ranks the activation must be a clamp, not {activation}")
            if beta and out is None:
                raise ValueError("beta scales what out holds, so it needs out")
            b = _operand(dense, "the dense operand", self._dtype)
            c = result_in(out, (self._rows, *b.shape[1:]), self._result, dense)
            bias = None if bias is None else _operand(bias, "bias", self._result)
            operands = _as_columns(b), _as_columns(c)
            _mpi.run_matmul(
                self._comm.py2f(), self._handle, *operands, alpha, beta, bias, low, high
            )
        return hand_back(c, out, dense)


def plan_matmul(
    a: DistributedMatrix,
    n: int,
    *,
    dtype: DTypeLike | None = None,
    out_dtype: DTypeLike | None = None,
    network: TargetLike = "cluster",
    ending: str | None = None,
    message_bytes: int | None = None,
    **options: Unpack[Options],
) -> MatmulPlan:
    """Plans `a @ b` for a b of n columns. Give `a.T` for the transposed product.

    `network` prices the messages, and `message_bytes` is the longest. `ending` ("destination" or
    "spread") pins where a transposed product's partials meet. The other options are those of
    `tilewise.plan_matmul`, for this rank's host plans.
    """
    if not isinstance(a, DistributedMatrix):
        raise TypeError(f"a must be a DistributedMatrix, not {type(a).__name__}")
    with agreement(a.comm):
        n, given = count_of(n, "n"), float_dtype(a.dtype if dtype is None else dtype)
        result = given if out_dtype is None else float_dtype(out_dtype, "out_dtype")
        handle = _mpi.plan_matmul(
            a.comm.py2f(),
            a.rows._matrix,
            a.rows._axis == _COLUMNS,
            (CODES[given], (len(a.columns.ids), n)),
            (CODES[result], (len(a.rows.ids), n)),
            _options(network, ending, message_bytes),
            translate(options),
        )
    return MatmulPlan(a.comm, handle, len(a.rows.ids), given, result)


def _strides(bound: Bound) -> tuple[tuple[int, ...], ...]:
    return bound.x.strides, bound.out.strides


class ReducePlan(_RanksPlan):
    """A reduction, for runs of fixed shapes and types. Threads may not share it. If any rank's
    operands have other strides than were planned, that call is planned anew."""

    def __init__(self, comm: MPI.Comm, r: Reduction, options: tuple[Any, int, int]) -> None:
        self._reduction, bound = bind_layouts(r)
        self._options, self._strides = options, _strides(bound)
        self._shape, self._dtype = bound.x.shape, bound.x.dtype
        super().__init__(comm, _mpi.plan_reduce(comm.py2f(), bound[:-2], options))

    def __call__(self, x: Any, *, out: Any = None) -> Any:
        r, comm = replace(self._reduction, x=x, out=out), self._comm
        with agreement(comm):
            array = reduced_input(x)
            if array.shape != self._shape:
                raise ValueError(f"x has shape {array.shape}, but the plan is for {self._shape}")
            if array.dtype != self._dtype:
                raise TypeError(
                    f"the plan is for {name_of(self._dtype)}, not {name_of(array.dtype)}"
                )
            bound = bind(r, array)
        handle = self._handle
        if comm.allreduce(_strides(bound) != self._strides, MPI.LOR):
            handle = _mpi.plan_reduce(comm.py2f(), bound[:-2], self._options)
        _mpi.run_reduce(comm.py2f(), handle, bound.x, bound.out)
        return result_of(r, bound)


def plan_reduce(
    x: Any,
    op: str = "sum",
    axis: Axis = None,
    *,
    comm: MPI.Comm = MPI.COMM_WORLD,
    keepdims: bool = False,
    out: Any = None,
    dtype: Any = None,
    partials: Any = None,
    scale: float | None = None,
    update: bool = False,
    network: TargetLike = "cluster",
    ending: str | None = None,
    message_bytes: int | None = None,
) -> ReducePlan:
    """Plans `reduce` for arrays like `x` and `out`, whose values it ignores. The last three options
    are as in `plan_matmul`."""
    r = Reduction(
        x,
        op,
        axis,
        keepdims=keepdims,
        out=out,
        dtype=dtype,
        partials=partials,
        scale=scale,
        update=update,
    )
    with agreement(comm):
        return ReducePlan(comm, r, _options(network, ending, message_bytes))


def reduce(
    x: Any,
    op: str = "sum",
    axis: Axis = None,
    *,
    comm: MPI.Comm = MPI.COMM_WORLD,
    out: Any = None,
    **options: Any,
) -> Any:
    """As `tilewise.reduce`, where `x` is this rank's run of a tensor's rows. If axis 0 is reduced,
    every rank gets the whole result, with the same bits. Otherwise it gets its run of the result.
    The options are those of `plan_reduce`."""
    with agreement(comm):
        like = np.asarray(x) if isinstance(x, tuple) else x  # here it is no shape
        plan = plan_reduce(like, op, axis, comm=comm, out=out, **options)
    return plan(x, out=out)


def _read_run(path: str | os.PathLike[str], dense: bool, comm: MPI.Comm) -> Any:
    with agreement(comm):
        run, length = _mpi.read_share(os.fsencode(path), dense, comm.rank, comm.size, 0)
    if len(lengths := set(comm.allgather(length))) > 1:
        raise ValueError(
            f"the ranks read different files, of {min(lengths)} to {max(lengths)} rows"
        )
    return run


def read(
    path: str | os.PathLike[str],
    *,
    comm: MPI.Comm = MPI.COMM_WORLD,
    dtype: DTypeLike | None = None,
) -> SparseMatrix:
    """This rank's even share of the rows of a file that `tilewise.read` takes."""
    run = _read_run(path, False, comm)
    with agreement(comm):
        return wrap(run, dtype)


def read_dense(path: str | os.PathLike[str], *, comm: MPI.Comm = MPI.COMM_WORLD) -> Array:
    """The same as an array, of any number of dimensions."""
    return np.asarray(_read_run(path, True, comm))


def write_dense(path: str | os.PathLike[str], x: Any, *, comm: MPI.Comm = MPI.COMM_WORLD) -> None:
    """Writes the ranks' runs of rows as one .npy or .mtx file, with .gz after it or not. They
    stream through rank 0. The file appears whole or not at all."""
    with agreement(comm):
        _mpi.write_runs(comm.py2f(), os.fsencode(path), reduced_input(x), 0)
