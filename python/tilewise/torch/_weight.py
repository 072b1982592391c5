"""A sparse layer's weight, which tied layers share.

A frozen weight has one copy of its values, in the library: in an immutable matrix until its layer
first runs, and then in the layer's plan, from which the matrix can be read back. Its parameter is a
`Frozen` tensor, and a write to that replaces the matrix. A trainable weight's values are an
ordinary parameter, which `join` compares with the packed ones at each pass.
"""

import functools
import itertools
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from .. import _core
from .._dense import view_tensor
from .._sparse import SparseMatrix, wrap
from ._exports import Exports
from ._geometry import VECTOR, Geometry, width_of
from ._int8 import as_floats, without_zeros
from ._origins import Origin, head_of
from ._patterns import Pattern, bare, lend
from ._stacks import rows_of, stack_rows
from ._virtual import Virtual

_owners: weakref.WeakKeyDictionary[Any, "weakref.ref[Weight]"] = weakref.WeakKeyDictionary()
_named: "weakref.WeakValueDictionary[int, Weight]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _fingerprint_of(matrix: SparseMatrix) -> Tensor:
    """A checksum as signs, which survive averaging."""
    checksum = _core.checksum(matrix.indices, _core.checksum(matrix.indptr, 0))
    signs = [(checksum >> bit & 1) * 2 - 1 for bit in range(32)]
    return torch.tensor(signs, dtype=torch.float32, device="cpu")


class _Unpacked(NamedTuple):
    """A matrix, and the same memory as tensors."""

    matrix: SparseMatrix
    pattern: Pattern
    values: Tensor


class Weight:
    """`matrix` has the pattern and, while the weight is frozen, the values. Once a plan holds them,
    it is unpacked on demand and kept until `release`, or for good if a graph uses it: see `pin`.

    A quantized weight is packed at once, and only its plan runs in int8. Its tensors are the
    rounded values as floats, so that a gradient or an exported program is exactly theirs.

    A `gated` weight is a gate's and an up projection's in one: see `stacked`.

    `key` names the weight, with its present values, in the graphs of torch.compile.

    `fingerprint` is the layers' buffer. Code that copies one model's tensors to another's, as
    DistributedDataParallel does, copies it too, and so shows if the patterns differ.
    """

    @torch.inference_mode(False)
    def __init__(self, matrix: SparseMatrix, gated: bool = False) -> None:
        matrix, self._gated = without_zeros(matrix), gated
        self._checksum = _fingerprint_of(matrix)
        self.fingerprint = self._checksum.clone()
        self._exports = Exports()
        self._thawed: Tensor | None = None
        self._pinned = self._changes = False
        self._number = -1
        self._widths: dict[Geometry, int] = {}
        self._stacks: dict[tuple[int, ...], list[Weight]] = {}  # any member may empty a list
        self._outgrown_at = math.inf  # elements of a result
        self.layer: Callable[[], nn.Module | None] = lambda: None
        self._hold(matrix)
        self._checked = self.fingerprint._version

    @staticmethod
    def owning(tensor: Tensor) -> "Weight | None":
        owner = _owners.get(tensor.untyped_storage())
        return None if owner is None else owner()

    @staticmethod
    def named_by(key: Tensor) -> "Weight":
        """The key itself knows its weight. A compiler may pass a copy, which has only a number."""
        own = vars(key).get("weight")
        weight: Weight | None = own() if own else _named.get(int(key))
        if weight is None or (own and weight.key is not key):
            raise RuntimeError("a frozen layer's values have changed since this graph was made")
        return weight

    @torch.inference_mode(False)
    def _hold(self, matrix: SparseMatrix) -> None:
        self._indices: Callable[[], Tensor | None] = lambda: None
        values = self._lend(matrix).values
        self.shape, self.entries, self.dtype = matrix.shape, matrix.nnz, values.dtype
        self.rows = self.shape[0] // 2 if self._gated else self.shape[0]  # of a result
        present = functools.partial(Weight._present, weakref.ref(self), self._checksum)
        self._origin = Origin((*self.shape, self.entries), self._checksum, present)
        self.vouch_for(values)
        self._recover: Callable[[], SparseMatrix] | None = None
        self._plans: dict[Geometry, tuple[int, _core.Plan]] = {}  # with their threads
        while self._stacks:
            self._stacks.popitem()[1].clear()
        _named.pop(self._number, None)
        self._number = next(_numbers)
        _named[self._number] = self
        self.key = torch.tensor(self._number, device="cpu")
        vars(self.key)["weight"] = weakref.ref(self)
        self.quantized = matrix.quantized is not None
        if self.quantized:
            self._pack((), 0)
            self.release()

    def _lend(self, matrix: SparseMatrix) -> _Unpacked:
        """Pickles know tied layers by their one `indices`, so it stays while anything holds it."""
        matrix.expect_any_width()
        pattern, values = lend(as_floats(matrix))
        if (earlier := self._indices()) is not None:
            pattern = pattern._replace(indices=earlier)
        self._indices = weakref.ref(pattern.indices)
        self.own(pattern.indices)
        self.own(values)
        unpacked = _Unpacked(matrix, pattern, values)
        self._unpacked: _Unpacked | None = unpacked
        return unpacked

    def _unpack(self) -> _Unpacked:
        if (unpacked := self._unpacked) is not None:
            return unpacked
        assert self._recover is not None
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return self._lend(self._recover())

    @property
    def matrix(self) -> SparseMatrix:
        return self._unpack().matrix

    @property
    def pattern(self) -> Pattern:
        return self._unpack().pattern

    @property
    def values(self) -> Tensor:
        return self._unpack().values

    def pin(self) -> None:
        """For gradients and tracers, whose operators take the matrix's tensors."""
        if (onnx := sys.modules.get("torch.onnx")) and onnx.is_in_onnx_export():
            raise RuntimeError(
                "ONNX has no sparse layers: export tilewise.torch.densify(model).requires_grad_()"
            )
        self._pinned = True
        self._unpack()

    def release(self) -> None:
        if self._recover is not None and not self._pinned:
            self._unpacked = None

    def plan_for(self, geometry: Geometry, y: Tensor) -> "_core.Plan":
        """The one plan for every size. It changes with the number of threads, and once if it was
        made for one vector of tokens and many more come. That for two gives the same bits."""
        torch.get_num_threads()  # passes torch.set_num_threads on to OpenMP in a new thread
        self._check_copies()
        threads, plan = self._plans.get(geometry) or (0, None)
        if y.numel() > self._outgrown_at:
            plan, self._widths[()], self._outgrown_at = None, 2 * VECTOR, math.inf
        if plan is None or threads != _core.get_num_threads():
            width = self._widths.setdefault(geometry, width_of(y, geometry))
            if width == VECTOR and not (self._changes or self.quantized):
                self._outgrown_at = 2 * VECTOR * self.rows
            plan = self._pack(geometry, width)
        if self._unpacked is not None:
            self.release()
        return plan

    def _pack(self, geometry: Geometry, width: int) -> "_core.Plan":
        changes = self._changes and not self.quantized
        plan = _core.plan_layer(self.matrix._handle, geometry, width, changes, self._gated)
        if self.quantized:
            self._plans.pop((), None)  # a convolution's, from before its input was known
        self._plans[geometry] = _core.get_num_threads(), plan
        self._recover = lambda: wrap(_core.layer_weight(plan))
        return plan

    @staticmethod
    def stacked(weights: Sequence["Weight"], gated: bool = False) -> "Weight | None":
        """Frozen weights of layers that share an input, as one, which takes over their values. The
        rows of a gated pair alternate. None if they are to run apart: one matrix cannot hold both
        floats and int8, and only a weight's own pattern saves planning when its values change."""
        first, name = weights[0], (gated, *(weight._number for weight in weights))
        for weight in weights:
            weight._check_copies()
            if weight._changes or weight.quantized != first.quantized:
                return None
        if name not in first._stacks:
            numbers = np.arange(len(weights), dtype=np.min_scalar_type(len(weights)))
            rows = [weight.rows for weight in weights]
            owners = np.tile(numbers, first.rows) if gated else numbers.repeat(rows)
            held = [Weight(stack_rows([weight.matrix for weight in weights], owners), gated)]
            for i, weight in enumerate(weights):
                weight._recover = functools.partial(held[0]._rows, owners == i)
                weight._stacks = {key: x for key, x in weight._stacks.items() if x} | {name: held}
                weight._plans.clear()
                weight.release()
        return first._stacks[name][0]

    def _rows(self, chosen: np.ndarray) -> SparseMatrix:
        rows = rows_of(self.matrix, chosen)
        self.release()
        return rows

    def own(self, tensor: Tensor) -> None:
        _owners[tensor.untyped_storage()] = weakref.ref(self)

    def replace(self, matrix: SparseMatrix) -> None:
        """By one of any pattern."""
        matrix = without_zeros(matrix)
        self._checksum = _fingerprint_of(matrix)
        self._hold(matrix)
        self.fingerprint.copy_(self._checksum)
        self._checked = self.fingerprint._version
        self._exports.forget()

    def read(self) -> Tensor:
        values = (self.values if self._thawed is None else self._thawed).clone()
        self.release()
        return values

    def write(self, elements: Tensor) -> None:
        self._origin.check(elements)
        if self._thawed is None:
            # Values that change between passes may do so again, and the pattern saves planning.
            self._changes |= self._recover is not None and elements.dtype == self.dtype
            self._pinned |= self._changes
            self._outgrown_at = math.inf if self._changes else self._outgrown_at
            self._hold(self.matrix.with_values(view_tensor(elements.contiguous())))
        else:
            self._thawed.copy_(elements)

    def thaw(self) -> Tensor:
        """Moves the values to PyTorch's memory. Earlier views of them follow."""
        self._thawed = self.read()
        self._hold(bare(self.matrix))
        self.vouch_for(self._thawed)
        return self._thawed

    def watched(self, dense: Tensor) -> Tensor:
        """For a state_dict, whose tensors PyTorch lets users write through: `check` sees it."""
        return self._exports.watched(dense)

    def vouch_for(self, values: Tensor | None) -> None:
        """They came with the pattern."""
        self._origin.head = head_of(values)

    def _parameter(self) -> Tensor | None:
        layer = self.layer()
        return None if layer is None else layer._parameters.get("values")

    @staticmethod
    def _present(reference: "weakref.ref[Weight]", checksum: Tensor, head: bytes) -> Tensor | None:
        if (weight := reference()) is None or weight._checksum is not checksum:
            return None
        if type(values := weight._parameter()) is Frozen:
            return weight.read() if weight._origin.head == head else None
        return values if head_of(values) == head else None

    def check(self) -> None:
        self._check_copies()
        values = self._parameter()
        if type(values) is Frozen and values._source is not self:  # put there by functional_call
            self.check_fingerprint(values._source._checksum)
        self._origin.check(values)

    def _check_copies(self) -> None:
        self._exports.check()
        if (version := self.fingerprint._version) != self._checked:
            self.check_fingerprint(self.fingerprint)
            self._checked = version

    def check_fingerprint(self, fingerprint: Tensor) -> None:
        while torch._C._functorch.is_functorch_wrapped_tensor(fingerprint):  # a stack, under vmap
            fingerprint = torch._C._functorch.get_unwrapped(fingerprint)
        if torch.any(fingerprint.sign() != self._checksum):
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
        frozen: Frozen = Frozen.of(weight, (weight.entries,), weight.dtype)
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
            weight = self._source
            if not torch.equal(data, weight.read().to(data.dtype)):
                weight.write(data)
            elif data.dtype != self.dtype:
                weight.check()
                weight.replace(weight.matrix.astype(data.dtype))  # which stays quantized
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
    weight.vouch_for(parameter)
    weight.write(parameter)
    _swap(parameter, Frozen.of_weight(weight))


def refuse_write(*_: Any) -> NoReturn:
    raise RuntimeError(
        "a sparse layer's weight and pattern are read-only: clone() gives a copy. To change the "
        "layer, write to its .values, give load_state_dict a dense weight, or densify the model"
    )


class _Derived(NamedTuple):
    read: Callable[[], Tensor]
    write: Callable[[Tensor], None] = refuse_write


def derived(read: Callable[[], Tensor], shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Read-only, and made whenever its elements are read."""
    return Virtual.of(_Derived(read), shape, dtype)


def read_only(tensor: Tensor) -> Tensor:
    return derived(tensor.clone, tensor.shape, tensor.dtype)


class _Densify(torch.autograd.Function):
    """The elements are made only when they are read, as models often want just the type."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Weight) -> Tensor:
        ctx.pattern = weight.pattern if values.requires_grad else None

        def read() -> Tensor:
            return weight.pattern.to_dense(values.detach())

        return derived(read, weight.shape, values.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient[ctx.pattern.coordinates()], None


def dense_view(weight: Weight, values: Tensor) -> Tensor:
    """Read-only. Gradients pass through it to `values`."""
    return _Densify.apply(values, weight)
