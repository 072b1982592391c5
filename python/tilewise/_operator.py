"""What scipy.sparse.linalg asks of an operator."""

import sys
from typing import Any, NoReturn

import numpy as np


def leave_to_scipy(what: str) -> NoReturn:
    raise TypeError(f"tilewise leaves {what} to SciPy: convert the SparseMatrix with to_scipy()")


def is_operator(x: Any) -> bool:
    linalg = sys.modules.get("scipy.sparse.linalg")
    return linalg is not None and issubclass(type(x), linalg.LinearOperator)


def as_operator(a: Any) -> Any:
    import scipy.sparse.linalg

    return scipy.sparse.linalg.LinearOperator(
        a.shape, a.matvec, rmatvec=a.rmatvec, matmat=a.matmat, rmatmat=a.rmatmat, dtype=a.dtype
    )


def apply(a: Any, b: Any) -> Any:
    """`a @ b`, where b may be complex, as it is in SciPy's solvers."""
    if not (isinstance(b, np.ndarray) and b.dtype.kind == "c"):
        return a @ b
    real = a @ b.real
    result = real.astype(np.result_type(real, b))
    result.imag = a @ b.imag
    return result


def apparent_class(a: Any) -> Any:
    """The `__class__` that `isinstance` falls back on.

    expm_multiply is the one routine that ignores `matvec`: unless its argument is an instance of
    LinearOperator, it subtracts a dense identity. To all other code a SparseMatrix must not be
    one, since `*` multiplies a LinearOperator by a vector but scales a matrix's entries.
    """
    caller = sys._getframe().f_back
    if caller and caller.f_globals.get("__name__") == "scipy.sparse.linalg._expm_multiply":
        return sys.modules["scipy.sparse.linalg"].LinearOperator
    return type(a)
