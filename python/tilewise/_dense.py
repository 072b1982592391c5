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


def is_edge_index(x: object) -> bool:
    """PyTorch Geometric's EdgeIndex is a tensor of indices that stands for an adjacency matrix."""
    module = sys.modules.get("torch_geometric.edge_index")
    return module is not None and isinstance(x, module.EdgeIndex)


def is_sparse(x: Any) -> bool:
    """Whether x is a sparse matrix of SciPy's, PyTorch's or PyTorch Geometric's."""
    if is_tensor(x):
        return "sparse" in str(x.layout) or is_edge_index(x)
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and bool(scipy_sparse.issparse(x))


def is_traced() -> bool:
    """Whether torch.jit.trace, make_fx or torch.export is recording PyTorch's operators."""
    torch = sys.modules["torch"]
    if torch.jit.is_tracing():
        return True
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return proxies is not None and proxies.get_proxy_mode() is not None


def check_tensor(tensor: Any, name: str) -> None:
    if not tensor.is_cpu:
        raise TypeError(f"{name} is on the device {tensor.device}; tilewise computes on the CPU")
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor, which this call cannot take: unbind or pad it")
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(f"{name} has a forward-mode gradient, which this call would lose")


def detached(tensor: Any, name: str) -> Any:
    """A tensor that may be read or written behind PyTorch's back."""
    check_tensor(tensor, name)
    if is_traced():
        raise RuntimeError(
            f"{name} is being traced, and the trace would keep this call's result as a constant: "
            "use tilewise.torch, whose operators tracers record"
        )
    if sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise RuntimeError(f"{name} is under a torch.func transform, which this call would escape")
    if not tensor.requires_grad:
        return tensor
    if sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, which this call would lose: "
            "use tilewise.torch, detach it, or call under torch.no_grad()"
        )
    return tensor.detach()


# The memory of a strided CPU tensor, for the length of a call. Tensor.numpy would leave its storage
# unable to resize for ever.
view_tensor = _core.view_tensor


def _has_own_dispatch(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def _view_operand(tensor: Any, name: str, written: bool) -> Array:
    """A subclass with its own dispatch is read only if it gives its elements as a plain copy."""
    if tensor.is_complex() or tensor.is_quantized:
        raise TypeError(f"{name} holds {tensor.dtype}, which this call cannot take")
    tensor = detached(tensor, name)
    if not written and (_has_own_dispatch(tensor) or tensor.is_neg()):
        tensor = tensor.clone()
    if _has_own_dispatch(tensor):
        raise TypeError(
            f"{name} is a {type(tensor).__name__}, a subclass whose meaning this call would "
            "ignore: pass a plain tensor"
        )
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_neg():
        kind = "a negated view" if tensor.is_neg() else f"in {tensor.layout}"
        raise TypeError(f"{name} is {kind}, where a plain strided tensor is needed")
    return view_tensor(tensor)


def as_tensor(array: Array) -> Any:
    """The tensor that the array views, or else a new one on the array's memory."""
    if is_tensor(array.base):
        return array.base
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


def _view_plain(*tensors: Any) -> list[Array] | None:
    """The usual tensors, to which none of the slower checks applies. Those name any fault."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    for x in tensors:
        if type(x) is not torch.Tensor or x.requires_grad or x.is_neg():
            return None
    if (
        torch.autograd.forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
    ):
        return None
    try:
        return [*map(view_tensor, tensors)]
    except (BufferError, RuntimeError, TypeError, ValueError):
        return None


def as_input(x: Any, name: str) -> Array:
    """An array of real numbers, which shares x's memory if x has any."""
    if plain := _view_plain(x):
        return plain[0]
    if is_sparse(x):
        raise TypeError(f"{name} is a sparse {type(x).__name__}, where a dense array is needed")
    if is_tensor(x):
        return _view_operand(x, name, written=False)
    if type(x) is not np.ndarray and isinstance(x, np.ma.MaskedArray):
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


def as_flag(value: Any, name: str) -> bool:
    """Letters such as LAPACK's "N", the word "False" and a mask would all count as true."""
    if value is not True and value is not False and (np.ndim(value) or value not in (0, 1)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_output(out: Any) -> Array:
    array = _view_operand(out, "out", written=True) if is_tensor(out) else out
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
    arrays = [*operands.values()]
    for x in arrays:  # the common case, which small calls cannot afford to convert
        if type(x) is not np.ndarray or x.dtype is not arrays[0].dtype or x.dtype not in CODES:
            break
    else:
        return arrays
    arrays = _view_plain(*arrays) or [as_input(x, name) for name, x in operands.items()]
    dtype = arrays[0].dtype
    if dtype in CODES and [x.dtype for x in arrays].count(dtype) == len(arrays):
        return arrays
    dtype = functools.reduce(promote, (x.dtype.newbyteorder("=") for x in arrays))
    if any(map(is_tensor, operands.values())) and any(x.dtype != dtype for x in arrays):
        held = ", ".join(
            f"{name} holds {name_of(x.dtype)}" for name, x in zip(operands, arrays, strict=True)
        )
        raise TypeError(f"{held}, but PyTorch types do not mix: convert one of them")
    return [x.astype(dtype if dtype in CODES else F64, copy=False) for x in arrays]


def as_mask(x: Any, name: str) -> Array:
    """Bools, from those or from 0 and 1. Any other mask might be one to add, where 0 keeps."""
    if hasattr(x, "nnz"):
        raise TypeError(
            f"{name} must be a dense array with a bool for each block, not a sparse matrix"
        )
    array = as_input(x, name)
    if array.size and array.dtype.kind not in "biu":
        raise TypeError(f"{name} must hold bools, not {name_of(array.dtype)}")
    if array.size and array.dtype.kind != "b" and (array.min() < 0 or array.max() > 1):
        raise ValueError(
            f"{name} holds numbers from {array.min()} to {array.max()}, but must hold bools, or 0 "
            "and 1, where 1 keeps a block. For a mask that is added to scores, pass mask == 0"
        )
    return array.astype(bool, copy=False)


# A type and the CPU, as PyTorch's objects: it takes longer to parse a name than to allocate.
_IN_TORCH: dict[DType, tuple[Any, Any]] = {}


def _pair_types(torch: Any) -> None:
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    for name in "bool", "bfloat16", "float16", "float32", "float64", *integers:
        dtype = BF16 if name == "bfloat16" else np.dtype(name)
        _IN_TORCH[dtype] = getattr(torch, name), torch.device("cpu")


def empty(shape: tuple[int, ...], dtype: DType, like: object = None) -> Array:
    """A new array; a large one starts on a cache line, so that no vector store straddles two. If
    `like` is a tensor, PyTorch allocates it, and `hand_back` gives an ordinary, resizable one."""
    if like is not None and is_tensor(like):
        torch = sys.modules["torch"]
        if dtype not in _IN_TORCH:
            _pair_types(torch)
        own, cpu = _IN_TORCH[dtype]
        return view_tensor(torch.empty(size=shape, dtype=own, device=cpu))
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def result_in(out: Any, shape: tuple[int, ...], dtype: DType, like: object = None) -> Array:
    """Where a result goes: to `out`, whose shape is the library's to check, or to a new array."""
    result = empty(shape, dtype, like) if out is None else as_output(out)
    if result.dtype != dtype:
        raise TypeError(f"out holds {name_of(result.dtype)}, but the result is in {name_of(dtype)}")
    return result


def borrow(owner: object, address: int, length: int, dtype: DTypeLike) -> Array:
    """A read-only view of the library's memory, which keeps its owner alive."""
    array = _core.view_memory(owner, address, length, np.dtype(dtype))
    array.flags.writeable = False
    return array
