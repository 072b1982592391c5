"""The sparse matrix, and its files."""

import functools
import operator
import os
from numbers import Number
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from . import _core, _formats
from ._dense import (
    BF16,
    CODES,
    DTYPES,
    F16,
    F32,
    F64,
    Array,
    DType,
    as_input,
    as_mask,
    borrow,
    float_dtype,
    for_numpy,
    is_sparse,
    is_tensor,
    name_of,
    promote,
)
from ._operator import apparent_class, apply, as_operator, is_operator, leave_to_scipy
from ._product import Multiplier, multiply
from ._reduction import Axis, Reduction, bind, op_code, result_of


class SparseMatrix:
    """An immutable matrix of float values, in canonical CSR order.

    `a` is a SciPy or PyTorch sparse matrix, whose stored zeros are kept and whose duplicates are
    summed, or a dense one, whose zeros are dropped. It is copied. Integers and bools become float64
    unless `dtype` says otherwise. NumPy has no bfloat16, so such values come out as float32.

    `w @ b` and `x @ w` are planned once they would have repaid it, and the matrix keeps its plans.
    """

    __slots__ = ("__weakref__", "_handle", "_left", "_nnz", "_right", "_transpose")
    __module__ = "tilewise"
    __array_ufunc__ = None  # NumPy then leaves `x @ w` to __rmatmul__

    def __init__(self, a: Any, *, dtype: DTypeLike | None = None) -> None:
        if isinstance(a, SparseMatrix):
            handle = a._handle
        elif is_sparse(a):
            if dtype is None and _core.can_borrow(own := _formats.own_arrays(a)):
                handle = _core.from_borrowed(own)
            else:
                handle = _import(_formats.arrays_of(a), dtype)
        else:
            handle = _core.from_dense(_formats.as_values(a, "the matrix"))
        self._adopt(handle, dtype)

    def _adopt(self, handle: "_core.Sparse", dtype: DTypeLike | None) -> None:
        if dtype is not None:
            handle = _core.cast(handle, CODES[float_dtype(dtype)])
        self._handle: _core.Sparse = handle
        shape, self._nnz, code = _core.measure(handle)
        self._left = Multiplier(handle, _core.LEFT, shape, DTYPES[code])
        self._right = Multiplier(handle, _core.RIGHT, shape, DTYPES[code])
        self._transpose: SparseMatrix | None = None

    @staticmethod
    def from_arrays(
        format: str,
        shape: tuple[int, int],
        outer: Any,
        inner: Any,
        values: Any,
        *,
        dtype: DTypeLike | None = None,
    ) -> "SparseMatrix":
        """From (indptr, indices, values) in "csr", "csc" or "bsr", or (rows, columns, values) in
        "coo". BSR values have the shape (blocks, block rows, block columns)."""
        arrays = _formats.gather(format, shape, outer, inner, values)
        return wrap(_import(arrays, dtype), dtype)

    @staticmethod
    def from_mask(
        mask: Any,
        block_size: int | tuple[int, int],
        *,
        shape: tuple[int, int] | None = None,
        values: Any = None,
        triangle: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> Any:
        """An entry at every element of the blocks that `mask` names; a list, for a stack of masks.

        `shape` may leave the last blocks ragged. `values` is the whole matrix, or the mask's blocks
        as (blocks, block rows, block columns), and otherwise float32 ones. `triangle="lower"`
        leaves out the elements above the diagonal, as a causal mask does, and "upper" those below.
        """
        mask, wanted = as_mask(mask, "the mask"), None if dtype is None else float_dtype(dtype)
        if mask.ndim == 2:
            return wrap(_formats.from_mask(mask, block_size, shape, values, triangle, wanted))
        if mask.ndim != 3 or (values is not None and len(values) != len(mask)):
            raise ValueError(
                f"the mask has shape {mask.shape}: give a matrix, or a stack with its values"
            )
        pairs = zip(mask, [None] * len(mask) if values is None else values, strict=True)
        return [
            wrap(_formats.from_mask(one, block_size, shape, own, triangle, wanted))
            for one, own in pairs
        ]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._left.shape

    @property
    def ndim(self) -> int:
        """Always 2."""
        return 2

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self._nnz

    @property
    def dtype(self) -> DType | str:
        """A NumPy dtype, or "bfloat16"."""
        return name_of(BF16) if self._left.dtype == BF16 else self._left.dtype

    @property
    def T(self) -> "SparseMatrix":
        """The transpose, which shares this matrix's storage and plans."""
        if self._transpose is None:
            self._transpose = wrap(_core.transpose(self._handle))
        return self._transpose

    @property
    def indptr(self) -> Array:
        """CSR's row pointers, as a read-only int64 view."""
        address = _core.csr_addresses(self._handle)[0]
        return borrow(self._handle, address, self.shape[0] + 1, np.int64)

    @property
    def indices(self) -> Array:
        """Each entry's column, ascending within its row, as a read-only int32 view."""
        return borrow(self._handle, _core.csr_addresses(self._handle)[1], self.nnz, np.int32)

    @property
    def values(self) -> Array:
        """Each entry's value, in the order of `indices`. It is read-only."""
        values = for_numpy(own_values(self))
        values.flags.writeable = False
        return values

    def with_values(self, values: Any) -> "SparseMatrix":
        """Other values, in the order of `.values`, on this pattern and with its schedules."""
        return wrap(_core.with_values(self._handle, _formats.as_values(values, "values")))

    def astype(self, dtype: DTypeLike) -> "SparseMatrix":
        """This matrix in another float type. The two share the pattern."""
        return wrap(self._handle, float_dtype(dtype))

    def quantize(self, *, side: str = "left") -> "SparseMatrix":
        """Rounds each row to int8 multiples of a scale, so that `w @ b` and `x @ w.T` run in int8.
        With side="right" each column has the scale, for `x @ w`. float64 becomes float32.

        Such a product rounds each token of the dense operand to 8 bits too. Every other use, a
        product in float64 included, sees an ordinary matrix of the rounded values.
        """
        if side not in ("left", "right"):
            raise ValueError(f'side must be "left" or "right", not {side!r}')
        return wrap(_core.quantize(self._handle)) if side == "left" else self.T.quantize().T

    @property
    def quantized(self) -> tuple[Array, Array] | None:
        """If its rows are quantized: the int8 values, in the order of `.values`, and the scales."""
        if (addresses := _core.quantized_addresses(self._handle)) is None:
            return None
        values = borrow(self._handle, addresses[0], self.nnz, np.int8)
        return values, borrow(self._handle, addresses[1], self.shape[0], F32)

    def with_quantized(self, values: Any, scales: Any) -> "SparseMatrix":
        """A quantized matrix on this pattern, from arrays such as `quantized` gives."""
        values, scales = as_input(values, "values"), as_input(scales, "scales")
        return wrap(_core.with_quantized(self._handle, values, for_numpy(scales).astype(F32)))

    def expect_any_width(self) -> None:
        """For operands whose width keeps changing: from now on, the first product with this matrix
        plans for every width."""
        _core.expect_any_width(self._handle)

    def to_arrays(
        self, format: str = "csr", *, block_size: int | tuple[int, int] | None = None
    ) -> tuple[Array, Array, Array]:
        """New arrays, as `from_arrays` takes them. BSR blocks are completed with zeros."""
        arrays = _formats.export(self._handle, self._left.dtype, format, block_size)
        return arrays.outer, arrays.inner, for_numpy(arrays.values)

    def to_scipy(
        self, format: str = "csr", *, block_size: int | tuple[int, int] | None = None
    ) -> Any:
        """A copy as a SciPy sparse array: "csr", "csc", "coo" or "bsr". SciPy has no 16-bit
        floats, which become float32."""
        import scipy.sparse

        outer, inner, values = self.to_arrays(format, block_size=block_size)
        values = values.astype(F32) if values.dtype == F16 else values
        arrays = (values, (outer, inner)) if format == "coo" else (values, inner, outer)
        return getattr(scipy.sparse, f"{format}_array")(arrays, shape=self.shape)

    def to_dense(self) -> Array:
        """A new NumPy array, with zeros where there is no entry."""
        dense = np.zeros(self.shape, self._left.dtype)
        _core.scatter(self._handle, dense)
        return for_numpy(dense)

    def toarray(self, order: Literal["C", "F"] | None = None) -> Array:
        """The same as `to_dense()`, in SciPy's spelling."""
        return np.asarray(self.to_dense(), order=order)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a sparse matrix is not a dense array: call to_dense() or to_scipy()")

    def transpose(self) -> "SparseMatrix":
        """The same as `.T`."""
        return self.T

    def diagonal(self, k: int = 0) -> Array:
        """The elements (i, i + k)."""
        k, (rows, columns) = operator.index(k), self.shape
        out = np.empty(max(min(rows + min(k, 0), columns - max(k, 0)), 0), self._left.dtype)
        if out.size:
            _core.diagonal(self._handle, k, out)
        return for_numpy(out)

    def trace(self, offset: int = 0) -> Any:
        """The sum of the elements (i, i + offset)."""
        return _core.reduce_plainly(self.diagonal(offset), op_code("sum"), None, False)

    def sum(self, axis: Axis = None, dtype: Any = None, out: Any = None, **options: Any) -> Any:
        """The dense sum over `axis`, or over all elements. The options are those of `reduce`."""
        return reduce_sparse(Reduction(self, "sum", axis, dtype=dtype, out=out, **options))

    def mean(self, axis: Axis = None, dtype: Any = None, out: Any = None, **options: Any) -> Any:
        """The dense mean over `axis`, or over all elements. Absent entries count as zeros."""
        return reduce_sparse(Reduction(self, "mean", axis, dtype=dtype, out=out, **options))

    def max(self, axis: Axis = None, out: Any = None, **options: Any) -> Any:
        """The dense maximum over `axis`, or over all elements. Absent entries count as zeros."""
        return reduce_sparse(Reduction(self, "max", axis, out=out, **options))

    def min(self, axis: Axis = None, out: Any = None, **options: Any) -> Any:
        """The dense minimum over `axis`, or over all elements. Absent entries count as zeros."""
        return reduce_sparse(Reduction(self, "min", axis, out=out, **options))

    def multiply(self, factors: Any) -> "SparseMatrix":
        """Scales the entries by a number, or by an array that broadcasts: `d[:, None]` scales rows
        and `d` columns. The result shares this matrix's pattern and schedules."""
        return _scale(self, factors, divide=False)

    __mul__ = __rmul__ = multiply

    def __truediv__(self, divisors: Any) -> "SparseMatrix":
        return _scale(self, divisors, divide=True)

    def __neg__(self) -> "SparseMatrix":
        return self * -1

    def __abs__(self) -> "SparseMatrix":
        return self.with_values(abs(self.values)).astype(self.dtype)

    def __add__(self, other: Any) -> Any:
        return as_operator(self) + other if is_operator(other) else leave_to_scipy("addition")

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return as_operator(self) - other if is_operator(other) else leave_to_scipy("subtraction")

    def __rsub__(self, other: Any) -> Any:
        return -(self - other)

    def __pow__(self, power: Any) -> NoReturn:
        leave_to_scipy("powers")

    def __lt__(self, other: Any) -> NoReturn:
        leave_to_scipy("comparisons")

    __le__ = __gt__ = __ge__ = __lt__

    def __eq__(self, other: object) -> bool:
        """`w != 0` must not pass for a mask. A matrix equals only itself, and may be a key."""
        if (
            isinstance(other, Number | np.generic | np.ndarray)
            or is_tensor(other)
            or is_sparse(other)
        ):
            leave_to_scipy("comparisons")
        return self is other

    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> NoReturn:
        leave_to_scipy("indexing and slicing")

    def __matmul__(self, b: Any) -> Any:
        if type(b) is not np.ndarray:
            if isinstance(b, SparseMatrix) or is_sparse(b):
                refuse_two_sparse()
            if is_operator(b):
                return as_operator(self) @ b
        return multiply(self._left, b, None, None)

    def __rmatmul__(self, x: Any) -> Any:
        if type(x) is not np.ndarray and is_sparse(x):
            refuse_two_sparse()
        return multiply(self._right, x, None, None)

    def dot(self, b: Any) -> Any:
        """`a @ b`, where b may be complex, or `a * b` for a number."""
        return self * b if np.isscalar(b) else apply(self, b)

    # What scipy.sparse.linalg looks for in an operator.
    matvec = matmat = __call__ = apply

    def rmatvec(self, b: Any) -> Any:
        """`a.T @ b`, where b may be complex, as it is in SciPy's solvers."""
        return apply(self.T, b)

    rmatmat = rmatvec

    if not TYPE_CHECKING:
        __class__ = property(apparent_class)

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(
                f"a SparseMatrix has no attribute {name!r}; to_scipy() gives all of SciPy's"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        if self.quantized:
            return SparseMatrix.with_quantized, (
                self.with_values(own_values(self)),
                *self.quantized,
            )
        if self.T.quantized:
            return SparseMatrix.transpose, (self.T,)
        build = functools.partial(SparseMatrix.from_arrays, dtype=str(self.dtype))
        return build, ("csr", self.shape, *self.to_arrays())

    def __repr__(self) -> str:
        held = f"{self.dtype}{' from int8' if self.quantized or self.T.quantized else ''}"
        return f"<SparseMatrix {self.shape[0]} x {self.shape[1]}, {self.nnz} entries, {held}>"


for _named in SparseMatrix.from_arrays, SparseMatrix.with_quantized, SparseMatrix.transpose:
    _named.__module__ = "tilewise"  # pickles hold public names only


def _import(arrays: _formats.Arrays, dtype: DTypeLike | None) -> "_core.Sparse":
    """Duplicates are summed in the wider of the two types."""
    if dtype is None or arrays.values.dtype == bool:
        return _core.from_arrays(arrays)
    wider = promote(arrays.values.dtype, float_dtype(dtype))
    if wider != arrays.values.dtype:
        arrays = arrays._replace(values=for_numpy(arrays.values).astype(wider))
    return _core.from_arrays(arrays)


def wrap(handle: "_core.Sparse", dtype: DTypeLike | None = None) -> SparseMatrix:
    matrix = SparseMatrix.__new__(SparseMatrix)
    matrix._adopt(handle, dtype)
    return matrix


def _scale(a: SparseMatrix, factors: Any, divide: bool) -> SparseMatrix:
    """Types promote as in NumPy, where a Python number takes the other operand's."""
    if isinstance(factors, SparseMatrix) or is_sparse(factors):
        leave_to_scipy("the elementwise product of two sparse matrices")
    if not is_tensor(factors) and np.iscomplexobj(factors):
        leave_to_scipy("complex values")
    own = a._left.dtype
    if type(factors) in (int, float, bool):
        factors, dtype = np.array(factors, own if own in (F32, F64) else F64), own
    else:
        factors = as_input(factors, "the factors")
        dtype = promote(own, factors.dtype.newbyteorder("="))
        factors = _formats.as_values(factors, "the factors")
    return wrap(_core.scale(a._handle, factors, divide, CODES[dtype]))


def reduce_sparse(r: Reduction) -> Any:
    """To `bind`, one element with strides of zero stands for the matrix."""
    dtype = r.x._left.dtype
    bound = bind(r, np.broadcast_to(np.empty((), F32 if dtype == BF16 else dtype), r.x.shape))
    _core.reduce_sparse(r.x._handle, bound)
    return result_of(r, bound)


def own_values(a: SparseMatrix) -> Array:
    """A view of the values, in their own type."""
    return borrow(a._handle, _core.csr_addresses(a._handle)[2], a.nnz, a._left.dtype)


def as_matrix(a: Any) -> SparseMatrix:
    return a if isinstance(a, SparseMatrix) else SparseMatrix(a)


def is_batch(a: Any) -> bool:
    """Whether a is a list of matrices."""
    return isinstance(a, list | tuple) and bool(a) and all(isinstance(w, SparseMatrix) for w in a)


def refuse_two_sparse() -> NoReturn:
    raise TypeError(
        "both operands are sparse, but tilewise multiplies sparse by dense: leave this to SciPy "
        "with to_scipy(), or scale rows or columns with multiply()"
    )


def entry_positions(a: Any) -> Array:
    """For each value that a SciPy or PyTorch sparse matrix stores, in the order and shape of its
    storage, the place that it takes in `SparseMatrix(a).values`. Duplicates share a place."""
    format = getattr(a, "format", None) or str(getattr(a, "layout", "")).rpartition("_")[2]
    if not is_sparse(a) or format not in _formats.FORMATS:
        raise TypeError("expected a SciPy or PyTorch sparse matrix in CSR, CSC, COO or BSR form")
    arrays = _formats.arrays_of(a)
    positions = np.empty(arrays.values.shape, np.int64)
    _core.from_arrays(arrays, positions)
    return positions


def read(path: str | os.PathLike[str], *, dtype: DTypeLike | None = None) -> SparseMatrix:
    """Reads Matrix Market, smtx or npy, gzipped or not. Text files give float64."""
    return wrap(_core.read_sparse(os.fsencode(path)), dtype)


def write(path: str | os.PathLike[str], a: Any) -> None:
    """Writes .mtx or .npy, with .gz after it or not. The file appears whole or not at all."""
    _core.write_sparse(os.fsencode(path), as_matrix(a)._handle)
