"""A sparse layer's weight, which tied layers share.

A frozen weight has one copy of its values, in the library's immutable matrix. Its parameter is a
`Frozen` tensor, and a write to that replaces the matrix. A trainable weight's values are an
ordinary parameter, which `join` compares with the packed ones at each pass.
"""

import weakref
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from .._dense import view_tensor
from .._sparse import SparseMatrix
from ._patterns import Pattern, bare, lend
from ._virtual import Virtual

_owners: weakref.WeakKeyDictionary[Any, "weakref.ref[Weight]"] = weakref.WeakKeyDictionary()


def _fingerprint_of(matrix: SparseMatrix) -> Tensor:
    """A checksum as signs, which survive averaging."""
    checksum = zlib.crc32(matrix.indices.data, zlib.crc32(matrix.indptr.data))
    signs = [(checksum >> bit & 1) * 2 - 1 for bit in range(32)]
    return torch.tensor(signs, dtype=torch.float32, device="cpu")


class Weight:
    """`matrix` has the pattern and, while the weight is frozen, the values. `pattern` and `values`
    are the same memory as tensors.

    `fingerprint` is the layers' buffer. Code that copies one model's tensors to another's, as
    DistributedDataParallel does, copies it too, and so shows if the patterns differ.
    """

    @torch.inference_mode(False)
    def __init__(self, matrix: SparseMatrix) -> None:
        self.fingerprint = _fingerprint_of(matrix)
        self._exports = torch.empty(0, device="cpu")  # shares its version with each of them
        self._thawed: Tensor | None = None
        self._hold(matrix)
        self._versions = self._present_versions()

    @staticmethod
    def owning(tensor: Tensor) -> "Weight | None":
        owner = _owners.get(tensor.untyped_storage())
        return None if owner is None else owner()

    def _hold(self, matrix: SparseMatrix) -> None:
        matrix.expect_any_width()
        self.matrix = matrix
        self.pattern, self.values = lend(matrix)
        self.own(self.pattern.indices)
        self.own(self.values)

    def own(self, tensor: Tensor) -> None:
        _owners[tensor.untyped_storage()] = weakref.ref(self)

    def replace(self, matrix: SparseMatrix) -> None:
        """By a checkpoint's, of any pattern."""
        self._hold(matrix)
        self.fingerprint.copy_(_fingerprint_of(matrix))
        self._versions = self._present_versions()

    def read(self) -> Tensor:
        return (self.values if self._thawed is None else self._thawed).clone()

    def write(self, elements: Tensor) -> None:
        if self._thawed is None:
            self._hold(self.matrix.with_values(view_tensor(elements.contiguous())))
        else:
            self._thawed.copy_(elements)

    def thaw(self) -> Tensor:
        """Moves the values to PyTorch's memory. Earlier views of them follow."""
        self._thawed = self.read()
        self._hold(bare(self.matrix))
        return self._thawed

    def watched(self, dense: Tensor) -> Tensor:
        """For a state_dict, whose tensors PyTorch lets users write through: `check` sees it."""
        export = self._exports.detach()
        export.data = dense
        return export

    def _present_versions(self) -> tuple[int, int]:
        return self._exports._version, self.fingerprint._version

    def check(self) -> None:
        if (versions := self._present_versions()) == self._versions:
            return
        if versions[0] != self._versions[0]:
            raise RuntimeError(
                "a sparse layer's weight in state_dict() is a copy, and was written in place: give "
                "it to load_state_dict to change the layer, or clone() it before writing"
            )
        self.check_fingerprint(self.fingerprint)
        self._versions = versions

    def check_fingerprint(self, fingerprint: Tensor) -> None:
        while torch._C._functorch.is_functorch_wrapped_tensor(fingerprint):  # a stack, under vmap
            fingerprint = torch._C._functorch.get_unwrapped(fingerprint)
        if torch.any(fingerprint.sign() != _fingerprint_of(self.matrix)):
            raise RuntimeError(
                "a sparse layer was given the tensors of one with another pattern. Copy layers "
                "with load_state_dict, and prune a distributed model alike on every rank"
            )


def check_owner(pattern: Pattern, values: Tensor) -> None:
    """For operators, which recorded graphs call without their layers."""
    if (weight := Weight.owning(pattern.indices)) is None:
        return
    weight.check()
    if weight.pattern.indices.data_ptr() != pattern.indices.data_ptr():
        raise RuntimeError("a sparse layer has loaded another pattern since this graph was made")
    if Weight.owning(values) and weight.values.data_ptr() != values.data_ptr():
        raise RuntimeError("a frozen layer's values have changed since this graph was made")


def _swap(parameter: Tensor, other: Tensor) -> None:
    """In place, as optimisers and tied layers hold the parameter."""
    try:
        torch.utils.swap_tensors(parameter, other)
    except RuntimeError as error:
        raise RuntimeError(
            "a frozen layer's values cannot become an ordinary parameter while a view, a trace or "
            "an exported program holds them: release that, or change a deepcopy of the layer"
        ) from error


def _geometry(x: Tensor) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.storage_offset(), x.dtype


class Frozen(Virtual):
    """The parameter of a frozen weight. It turns into an ordinary one when it is to train, to alias
    the user's memory or to leave the CPU."""

    _source: Weight
    _is_param = True  # so that isinstance takes it for an nn.Parameter

    @staticmethod
    @torch.inference_mode(False)
    def of_weight(weight: Weight) -> "Frozen":
        frozen: Frozen = Frozen.of(weight, weight.values.shape, weight.values.dtype)
        return frozen

    @torch.inference_mode(False)
    def follow_source(self) -> None:
        """After the weight's size or type has changed."""
        now = Frozen.of_weight(self._source)
        if now._extent != self._extent:
            Tensor.data.__set__(self, now)
            self._extent = now._extent

    @torch.inference_mode(False)
    def _thaw(self, data: Tensor | None = None) -> None:
        weight = self._source
        empty = torch.empty(0, device="cpu") if data is None else data.new_empty(0)
        plain = nn.Parameter(empty, requires_grad=False)
        vars(plain).update({k: v for k, v in vars(self).items() if k not in ("_source", "_extent")})
        _swap(self, plain)
        own = weight.thaw()
        self.data = own if data is None else data

    def _set_data(self, data: Tensor) -> None:
        if not isinstance(data, Virtual):
            self._thaw(data)
        elif data._source is not self._source or _geometry(data) != _geometry(self):
            self._thaw(data.clone())

    data = property(Tensor.detach, _set_data)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if requires_grad:
            self._thaw()
            self.requires_grad_()
        return self

    def convert(self, convert: Callable[[Tensor], Tensor]) -> None:
        """As Module.to does."""
        data = convert(self.clone())
        if data.is_cpu and data.is_floating_point() and data.itemsize > 1 and not data.is_shared():
            if data.dtype != self.dtype or not torch.equal(data, self._source.values):
                self._source.write(data)
                self.follow_source()
        else:
            self._thaw(data)

    @torch.inference_mode(False)
    def __deepcopy__(self, memo: Any) -> Tensor:
        return nn.Parameter(self.clone(), requires_grad=False)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__deepcopy__(None).__reduce_ex__(protocol)


def freeze(parameter: nn.Parameter, weight: Weight) -> None:
    """Moves a new parameter's values into the weight."""
    weight.write(parameter)
    _swap(parameter, Frozen.of_weight(weight))


def refuse_write(*_: Any) -> NoReturn:
    raise RuntimeError(
        "a sparse layer's weight and pattern are read-only: clone() gives a copy. To change the "
        "layer, write to its .values, or give load_state_dict a dense weight"
    )


class _Derived(NamedTuple):
    read: Callable[[], Tensor]
    write: Callable[[Tensor], None] = refuse_write


def read_only(tensor: Tensor) -> Tensor:
    return Virtual.of(_Derived(tensor.clone), tensor.shape, tensor.dtype)


class _Densify(torch.autograd.Function):
    """The elements are made only when they are read, as models often want just the type."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Weight, shape: tuple[int, ...]) -> Tensor:
        ctx.pattern = weight.pattern
        source = _Derived(lambda: weight.pattern.to_dense(values.detach()))
        return Virtual.of(source, shape, values.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.reshape(ctx.pattern.shape)[ctx.pattern.coordinates()], None, None


def dense_view(weight: Weight, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Read-only. Gradients pass through it to `values`."""
    return _Densify.apply(values, weight, shape)
