"""Dense operands. Everything reaches the library as a NumPy view of the caller's memory.

SciPy and PyTorch are never imported here: an object of theirs means that they are loaded already.
"""

import math
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
CODES: dict[DType, int] = {F32: _core.F32, F64: _core.F64}
DTYPES = {code: dtype for dtype, code in CODES.items()}

_CACHE_LINE = 64
_WORTH_ALIGNING = 1 << 15  # bytes; aligning costs a microsecond or two


def is_tensor(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_sparse(x: Any) -> bool:
    """Whether x is a sparse matrix of SciPy's or PyTorch's."""
    if is_tensor(x):
        return bool(x.layout != sys.modules["torch"].strided)
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and bool(scipy_sparse.issparse(x))


def detached(tensor: Any, name: str) -> Any:
    if not tensor.is_cpu:
        raise TypeError(f"{name} is on the device {tensor.device}; tilewise computes on the CPU")
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(f"{name} has a forward-mode gradient, which this call would lose")
    if not tensor.requires_grad:
        return tensor
    if sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, which this call would lose: "
            "detach it, or call under torch.no_grad()"
        )
    return tensor.detach()


def as_input(x: Any, name: str) -> Array:
    """An array of real numbers, which shares x's memory if x has any."""
    if is_sparse(x):
        raise TypeError(f"{name} is a sparse {type(x).__name__}, where a dense array is needed")
    if is_tensor(x):
        if x.is_complex() or x.dtype is sys.modules["torch"].bfloat16:
            raise TypeError(f"{name} holds {x.dtype}, which this call cannot take")
        x = detached(x, name).resolve_neg().numpy()
    elif type(x) is not np.ndarray and isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored: fill it first")
    array = np.asarray(x)
    if array.dtype.kind not in "biuf" or array.itemsize > F64.itemsize:
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, not {array.dtype}")
    return array


def as_number(x: Any, name: str) -> float:
    if isinstance(x, float | int):
        return x
    array = as_input(x, name)
    if array.ndim:
        raise TypeError(f"{name} must be a number, not of shape {array.shape}")
    return float(array)


def as_output(out: Any) -> Array:
    array = detached(out, "out").numpy() if is_tensor(out) else out
    if not isinstance(array, np.ndarray):
        raise TypeError(f"out must be an array or a tensor, not {type(out).__name__}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    return as_input(array, "out")


def hand_back(result: Array, out: Any, like: object) -> Any:
    """What a call returns: `out` if there is one, or else the result in the kind of `like`."""
    if out is None:
        return sys.modules["torch"].from_numpy(result) if is_tensor(like) else result
    if is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)
    return out


def real_dtype(dtype: DTypeLike) -> DType:
    """float32 or float64, spelt as in NumPy, in PyTorch or in reports."""
    name = str(dtype).removeprefix("torch.")
    found = {"f32": F32, "float32": F32, "f64": F64, "float64": F64}.get(name)
    found = np.dtype(dtype) if found is None else found
    if found not in CODES:
        raise TypeError(f"dtype must be float32 or float64, not {found}")
    return found


def empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """A new array; a large one starts on a cache line, so that no vector store straddles two."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


class _Loan:
    def __init__(self, owner: object, address: int, length: int, dtype: DType) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "shape": (length,),
            "typestr": dtype.str,
        }


def borrow(owner: object, address: int, length: int, dtype: DTypeLike) -> Array:
    """A read-only view of the library's memory, which keeps its owner alive."""
    return np.asarray(_Loan(owner, address, length, np.dtype(dtype)))
