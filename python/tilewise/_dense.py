"""Dense operands. Everything reaches the library as a NumPy view of the caller's memory.

SciPy and PyTorch are never imported here: an object of theirs means that they are loaded already.
"""

import functools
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
F16: DType = np.dtype(np.float16)
BF16: DType = _core.BFLOAT16  # NumPy has none: this stands for PyTorch's, and only holds its bits
CODES: dict[DType, int] = {F32: _core.F32, F64: _core.F64, F16: _core.F16, BF16: _core.BF16}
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


def check_tensor(tensor: Any, name: str) -> None:
    if not tensor.is_cpu:
        raise TypeError(f"{name} is on the device {tensor.device}; tilewise computes on the CPU")
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(f"{name} has a forward-mode gradient, which this call would lose")


def detached(tensor: Any, name: str) -> Any:
    check_tensor(tensor, name)
    if not tensor.requires_grad:
        return tensor
    if sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, which this call would lose: "
            "use tilewise.torch, detach it, or call under torch.no_grad()"
        )
    return tensor.detach()


def view_tensor(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(BF16))
    return np.asarray(tensor.numpy())


def as_tensor(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def name_of(dtype: DType) -> str:
    return "bfloat16" if dtype == BF16 else str(dtype)


def for_numpy(array: Array) -> Array:
    """The same numbers in a type that NumPy can compute with."""
    if array.dtype != BF16:
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(F32)


def promote(a: DType, b: DType) -> DType:
    return a if a == b else np.promote_types(F32 if a == BF16 else a, F32 if b == BF16 else b)


def as_input(x: Any, name: str) -> Array:
    """An array of real numbers, which shares x's memory if x has any."""
    if is_sparse(x):
        raise TypeError(f"{name} is a sparse {type(x).__name__}, where a dense array is needed")
    if is_tensor(x):
        if x.is_complex():
            raise TypeError(f"{name} holds {x.dtype}, which this call cannot take")
        x = view_tensor(detached(x, name).resolve_neg())
    elif type(x) is not np.ndarray and isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored: fill it first")
    array = np.asarray(x)
    if (array.dtype.kind not in "biuf" and array.dtype != BF16) or array.itemsize > F64.itemsize:
        if array.dtype == object and array.ndim == 0:
            raise TypeError(f"{name} must be a dense array of real numbers, not {type(x).__name__}")
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, not {array.dtype}")
    return array


def as_number(x: Any, name: str) -> float:
    if isinstance(x, float | int):
        return x
    array = as_input(x, name)
    if array.ndim:
        raise TypeError(f"{name} must be a number, not of shape {array.shape}")
    return float(for_numpy(array))


def as_output(out: Any) -> Array:
    array = view_tensor(detached(out, "out")) if is_tensor(out) else out
    if not isinstance(array, np.ndarray):
        raise TypeError(f"out must be an array or a tensor, not {type(out).__name__}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    return as_input(array, "out")


def hand_back(result: Array, out: Any, like: object) -> Any:
    """What a call returns: `out` if there is one, or else the result in the kind of `like`."""
    if out is None:
        return as_tensor(result) if is_tensor(like) else result
    if is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)
    return out


_SPELLINGS = {
    name: dtype
    for short, dtype in zip(
        ("f32", "f64", "f16", "bf16", "i32", "i64", "bool"),
        (F32, F64, F16, BF16, *map(np.dtype, ("i4", "i8", "?"))),
        strict=True,
    )
    for name in (short, name_of(dtype))
}


def any_dtype(dtype: DTypeLike) -> DType:
    """A type spelt as in NumPy, in PyTorch or in reports."""
    return np.dtype(_SPELLINGS.get(str(dtype).removeprefix("torch."), dtype))


def float_dtype(dtype: DTypeLike, name: str = "dtype") -> DType:
    if (found := any_dtype(dtype)) not in CODES:
        raise TypeError(f"{name} must be float32, float64, float16 or bfloat16, not {found}")
    return found


def optional_code(dtype: DTypeLike | None, name: str) -> int:
    """To the library, 0 is the natural type."""
    return 0 if dtype is None else CODES[float_dtype(dtype, name)]


def floats_alike(**operands: Any) -> list[Array]:
    """In one float type. NumPy's promote, and integers become float64; PyTorch's must agree."""
    arrays = [as_input(x, name) for name, x in operands.items()]
    dtype = functools.reduce(promote, (x.dtype.newbyteorder("=") for x in arrays))
    if any(map(is_tensor, operands.values())) and any(x.dtype != dtype for x in arrays):
        held = ", ".join(
            f"{name} holds {name_of(x.dtype)}" for name, x in zip(operands, arrays, strict=True)
        )
        raise TypeError(f"{held}, but PyTorch types do not mix: convert one of them")
    return [x.astype(dtype if dtype in CODES else F64, copy=False) for x in arrays]


def as_mask(x: Any, name: str) -> Array:
    """Bools, from those or from whole numbers. A float mask might be one to add, where 0 keeps."""
    if hasattr(x, "nnz"):
        raise TypeError(
            f"{name} must be a dense array with a bool for each block, not a sparse matrix"
        )
    array = as_input(x, name)
    if array.size and array.dtype.kind not in "biu":
        raise TypeError(f"{name} must hold bools, not {name_of(array.dtype)}")
    return array.astype(bool, copy=False)


def empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """A new array; a large one starts on a cache line, so that no vector store straddles two."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def result_in(out: Any, shape: tuple[int, ...], dtype: DType) -> Array:
    """Where a result goes: to `out`, whose shape is the library's to check, or to a new array."""
    result = empty(shape, dtype) if out is None else as_output(out)
    if result.dtype != dtype:
        raise TypeError(f"out holds {name_of(result.dtype)}, but the result is in {name_of(dtype)}")
    return result


class _Loan:
    def __init__(self, owner: object, address: int, length: int, dtype: DType) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "shape": (length,),
            "typestr": f"|V{dtype.itemsize}",
        }


def borrow(owner: object, address: int, length: int, dtype: DTypeLike) -> Array:
    """A read-only view of the library's memory, which keeps its owner alive."""
    return np.asarray(_Loan(owner, address, length, np.dtype(dtype))).view(dtype)
