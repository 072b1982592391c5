"""A sparse matrix whose values are a tensor, and operations on it that autograd follows."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .._sparse import SparseMatrix, refuse_two_sparse
from . import _products
from ._linalg import dense_matmul
from ._operator import autocast, check_floats, check_scale, uncompiled
from ._patterns import Pattern, bare, lend, planned, validated, values_of


class SparseTensor:
    """A fixed pattern, and a tensor `values` in its CSR order that may require a gradient.

    `a` is whatever `SparseMatrix` takes, and is copied. `.T` shares the values, in the same order.
    """

    __module__ = "tilewise.torch"
    __array_ufunc__ = None
    values: Tensor

    def __init__(self, a: Any, *, dtype: Any = None, requires_grad: bool = False) -> None:
        if isinstance(a, Tensor) and a.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                "a requires a gradient, which its copy would not pass on: detach it, and use "
                "requires_grad=True or with_values"
            )
        matrix = SparseMatrix(a, dtype=dtype)
        with torch.inference_mode(False):
            self.values = values_of(matrix).requires_grad_(requires_grad)
        self._pattern, self._transposed = lend(bare(matrix))[0], False

    def __getstate__(self) -> tuple[Any, ...]:
        return *self._pattern, self.values, self._transposed

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._pattern = lend(validated(Pattern(*state[:3])))[0]
        self.values, self._transposed = state[3:]

    @staticmethod
    def _of(pattern: Pattern, values: Tensor, transposed: bool) -> "SparseTensor":
        made = object.__new__(SparseTensor)
        made._pattern, made.values, made._transposed = pattern, values, transposed
        return made

    def _like(self, values: Tensor, transposed: bool) -> "SparseTensor":
        return SparseTensor._of(self._pattern, values, transposed)

    @property
    def shape(self) -> tuple[int, int]:
        # Not Pattern.shape: PyTorch 2.10 cannot trace a named tuple's property.
        """The numbers of rows and columns."""
        rows, columns = self._pattern.indptr.shape[0] - 1, self._pattern.columns
        return (columns, rows) if self._transposed else (rows, columns)

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return int(self._pattern.indices.shape[0])

    @property
    def dtype(self) -> torch.dtype:
        """The values' type."""
        return self.values.dtype

    @property
    def T(self) -> "SparseTensor":
        """The transpose, which shares the values."""
        return self._like(self.values, not self._transposed)

    def with_values(self, values: Tensor) -> "SparseTensor":
        """This very tensor, such as a parameter or a result, on the same pattern."""
        check_floats(values=values)
        if values.shape != self.values.shape:
            raise ValueError(
                f"values has shape {tuple(values.shape)}, but there are {self.nnz} entries"
            )
        return self._like(values, self._transposed)

    def to_dense(self) -> Tensor:
        """A new dense tensor, through which gradients reach the values."""
        dense = self._pattern.to_dense(self.values)
        return dense.T if self._transposed else dense

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a sparse matrix is not a dense array: call to_dense() or to_matrix()")

    def to_matrix(self) -> SparseMatrix:
        """A copy of the present values, outside autograd."""
        matrix = planned(self._pattern).with_values(self.values.detach())
        return matrix.T if self._transposed else matrix

    # There is no __torch_function__, as torch.compile would hand it the operands of @ swapped.
    def __matmul__(self, b: Tensor) -> Tensor:
        return matmul(self, b)

    def __rmatmul__(self, x: Tensor) -> Tensor:
        return matmul(x, self)

    def __repr__(self) -> str:
        return f"<SparseTensor {self.shape[0]} x {self.shape[1]}, {self.nnz} entries, {self.dtype}>"


_constants: weakref.WeakKeyDictionary[SparseMatrix, SparseTensor] = weakref.WeakKeyDictionary()


@uncompiled
def _keep(a: SparseMatrix) -> None:
    """As real tensors, whatever is being traced."""
    with _disable_current_modes():
        pattern, values = lend(SparseMatrix(a))
    _constants[a] = SparseTensor._of(pattern, values, False)


def _as_sparse(a: Any, name: str) -> SparseTensor:
    if isinstance(a, SparseTensor):
        return a
    if not isinstance(a, SparseMatrix):
        raise TypeError(f"{name} must be a SparseTensor or a SparseMatrix, not {type(a).__name__}")
    if a not in _constants:
        _keep(a)
    return _constants[a]


def matmul(a: Any, b: Any, *, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias, as `tilewise.matmul`, with gradients at the values, the dense operand and the
    bias. A SparseMatrix is a constant. Both operands may be dense."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return dense_matmul(a, b) if bias is None else dense_matmul(a, b) + bias
    right = isinstance(b, SparseTensor | SparseMatrix)
    given, x = (b, a) if right else (a, b)
    if isinstance(x, SparseTensor | SparseMatrix):
        refuse_two_sparse()
    w = _as_sparse(given, "one operand")
    result, (values, x, bias) = autocast(w.values, x, bias)
    check_floats(**{"the sparse operand": values, "the dense operand": x}, bias=bias)
    y = _products.matmul(*w._pattern, values, x, bias, w._transposed, right, False, values.is_leaf)
    return y if result is None else y.to(result)


def sddmm(a: Any, x: Tensor, y: Tensor, *, scale: float = 1.0) -> SparseTensor:
    """scale * x @ y at a's entries, with gradients at the matrices x and y."""
    w = _as_sparse(a, "a")
    result, (x, y) = autocast(x, y)
    check_floats(x=x, y=y)
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[0] or (len(x), y.shape[1]) != w.shape:
        raise ValueError(
            f"x of shape {tuple(x.shape)} times y of shape {tuple(y.shape)} does not give the "
            f"pattern's shape {w.shape}"
        )
    x, y = (y.T, x.T) if w._transposed else (x, y)
    scores = _products.sddmm(*w._pattern, x, y, check_scale(scale), False)
    return w._like(scores if result is None else scores.to(result), w._transposed)


def softmax(scores: Any, *, scale: float = 1.0) -> SparseTensor:
    """The softmax of scale times each row's entries, with a gradient at their values."""
    w = _as_sparse(scores, "scores")
    check_floats(scores=w.values)
    weights = _products.softmax(*w._pattern, w.values, check_scale(scale), w._transposed)
    return w._like(weights, w._transposed)
