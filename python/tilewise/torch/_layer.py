"""What every layer with a sparse weight does: multiply, convert, copy, save and load."""

import sys
import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._dense import as_flag, is_traced
from .._sparse import SparseMatrix
from . import _direct, _masks, _products, _stored
from ._geometry import Geometry
from ._masks import State
from ._operator import autocast, check_floats, is_plain_inference
from ._patterns import bare, join, planned, validated, values_of
from ._weight import Frozen, Weight, dense_view, freeze, read_only, refuse_write


@torch.inference_mode(False)
def _resize(tensor: Tensor, entries: int) -> None:
    """In place, as optimisers and tied layers hold the tensor."""
    if tensor.shape != (entries,):
        resized, tensor.grad = tensor.new_empty(entries), None
        # Autograd remembers a leaf's shape for as long as any graph lives, unless its type changes.
        tensor.data = tensor.new_empty(0, dtype=torch.complex64)
        tensor.data = resized


def _compiles_by_key(key: Tensor, differentiates: bool) -> bool:
    """torch.compile calls this as it traces. A graph that is to be differentiated, or to leave the
    process, needs the matrix's own tensors."""
    if backend := sys.modules.get(__package__ + "._backend"):
        backend.reach_first_layer()
    if by_key := not (differentiates or torch.compiler.is_exporting()):
        return by_key
    Weight.named_by(key).pin()
    return False


# What torch.compiler.assume_constant_result does, without importing the compiler.
vars(_compiles_by_key)["_dynamo_marked_constant"] = True


class SparseLayer(nn.Module):
    """`values` is the parameter, and `shape` that of the dense layer's weight.

    A kind of layer adds its `forward`, and the three methods that relate it to a dense one.
    """

    values: nn.Parameter
    bias: nn.Parameter | None
    _geometry: Geometry = ()

    @torch.inference_mode(False)
    def __init__(
        self, matrix: SparseMatrix, bias: Tensor | None, shape: tuple[int, ...], trainable: bool
    ) -> None:
        super().__init__()
        if bias is not None and bias.shape != matrix.shape[:1]:
            raise ValueError(f"bias has shape {tuple(bias.shape)}, but the weight {matrix.shape}")
        self._shape, self._geometry = shape, ()
        if as_flag(trainable, "trainable"):
            self._attach(Weight(bare(matrix)))
            self.values = nn.Parameter(values_of(matrix))
            self._weight.vouch_for(self.values)
        else:
            self._attach(Weight(matrix))
            self.values = Frozen.of_weight(self._weight)
        check_floats(weight=self.values, bias=bias)
        self.register_parameter(
            "bias", None if bias is None else nn.Parameter(bias.detach().clone(), bool(trainable))
        )

    @classmethod
    def replaces(cls, layer: nn.Module) -> bool:
        """A subclass may compute anything, so only the exact classes count."""
        raise NotImplementedError

    @classmethod
    def like(cls, layer: nn.Module, matrix: SparseMatrix, trainable: bool) -> Self:
        """With the dense layer's settings, this weight and no bias."""
        raise NotImplementedError

    def plain(self) -> nn.Module:
        """A dense layer with these settings, on the meta device."""
        raise NotImplementedError

    @staticmethod
    def geometry_of(layer: nn.Module) -> Geometry:
        return ()

    @staticmethod
    def upright(weight: Tensor) -> Tensor:
        """The dense layer's weight with its outputs first, and likewise back."""
        return weight

    def _attach(self, weight: Weight) -> None:
        self._weight = weight
        if weight.layer() is None:
            weight.layer = weakref.ref(self)
        self.register_buffer("fingerprint", weight.fingerprint, persistent=False)

    def tie_to(self, other: "SparseLayer") -> None:
        self._attach(other._weight)
        self.values = other.values

    def _is_packed(self, values: Tensor | None) -> bool:
        """Whether the weight's own matrix holds these values."""
        return type(values) is Frozen and values._source is self._weight

    def _operand(self, values: Tensor) -> Tensor:
        """A tracer is given the parameter, so that its graph follows later writes."""
        if self._is_packed(values) and (torch.compiler.is_dynamo_compiling() or not is_traced()):
            return self._weight.values
        return values

    def _pin(self) -> None:
        if torch.compiler.is_dynamo_compiling():
            _compiles_by_key(self._weight.key, True)
        else:
            self._weight.pin()

    @property
    def weight(self) -> Tensor:
        """Dense and read-only. Gradients pass through it to `values`."""
        values, key = _masks.present(self, "values"), self._weight.key
        by_key = torch.compiler.is_dynamo_compiling() and self._is_packed(values)
        if by_key and _compiles_by_key(key, False):
            return self.upright(_direct.dense_weight(key, self._shape, values.dtype))
        if torch.compiler.is_compiling() or is_traced():
            self._pin()
            dense = self._weight.pattern.to_dense(self._operand(values))
        else:
            dense = dense_view(self._weight, values)
        return self.upright(dense.view(self._shape))

    @property
    def indptr(self) -> Tensor:
        """The weight's row pointers in CSR, read-only."""
        return read_only(self._weight.pattern.indptr)

    @property
    def indices(self) -> Tensor:
        """The column of each of the weight's entries, read-only."""
        return read_only(self._weight.pattern.indices)

    @property
    def density(self) -> float:
        """The share of the weight's elements that are stored."""
        rows, columns = self._weight.shape
        return self._weight.entries / max(rows * columns, 1)

    @property
    def quantized(self) -> bool:
        """Whether it runs in int8."""
        return self._weight.quantized

    def _operands(self) -> tuple[Tensor, Tensor | None]:
        parameters = self._parameters  # quicker than Module.__getattr__
        if not torch.compiler.is_compiling():
            fingerprint = self._buffers["fingerprint"]
            if fingerprint is not self._weight.fingerprint:  # functional_call has put another there
                self._weight.check_fingerprint(fingerprint)
        if "values" in parameters and "bias" in parameters:
            return parameters["values"], parameters["bias"]
        return self.values, self.bias

    def _infer(self, x: Tensor, values: Tensor, bias: Tensor | None) -> Tensor | None:
        """By a frozen weight's plan. None if the call needs more, or is to be refused.

        All that a trace reads becomes a guard, which is checked at every pass. So it takes the
        values' own weight, pattern and all, and does not compare that with the layer's.
        """
        if type(values) is not Frozen:
            return None
        weight = values._source
        if is_plain_inference(x, bias):
            fits = x.dtype is weight.dtype and (bias is None or bias.dtype is weight.dtype)
            fits = fits and weight is self._weight
            return _direct.apply(weight, self._geometry, x, bias) if fits else None
        if not torch.compiler.is_dynamo_compiling() or torch.is_autocast_enabled("cpu"):
            return None
        needed = x.requires_grad or (bias is not None and bias.requires_grad)
        if not _compiles_by_key(weight.key, needed and torch.is_grad_enabled()):
            return None
        y: Tensor = _direct.frozen(weight.key, x, bias, weight.rows, self._geometry)
        return y

    def _differentiable(
        self, operator: Any, x: Tensor, values: Tensor, bias: Tensor | None, *how: Any
    ) -> Tensor:
        self._pin()
        result, (values, x, bias) = autocast(self._operand(values), x, bias)
        check_floats(**{"the layer": values, "the input": x}, bias=bias)
        y = operator(*self._weight.pattern, values, x, bias, *how)
        return y if result is None else y.to(result)

    def _multiply(self, x: Tensor, values: Tensor, bias: Tensor | None, right: bool) -> Tensor:
        """x @ weight.T + bias, or weight @ x + bias."""
        if is_plain_inference(x, values, bias):
            self._weight.check()
            matrix = join(self._weight.pattern, values, keep=True)
            matrix.expect_any_width()
            if (y := _products.multiply(matrix.T if right else matrix, x, bias, right)) is not None:
                return y
        return self._differentiable(_products.matmul, x, values, bias, right, right, True, True)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("weight", "indptr", "indices"):
            refuse_write()
        super().__setattr__(name, value)

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        frozen = {name: x for name, x in self._parameters.items() if type(x) is Frozen}
        for values in frozen.values():
            values.convert(convert)
        self._parameters.update(dict.fromkeys(frozen))
        self._buffers["fingerprint"] = None
        try:
            super()._apply(convert, recurse)
        finally:
            self._parameters.update(frozen)
            self._buffers["fingerprint"] = self._weight.fingerprint
        return self

    # A pickle holds only tensors: the compact form, with the pattern among the buffers.

    def __getstate__(self) -> State:
        self._weight.check()
        state: State = super().__getstate__()
        del state["_weight"]
        state["_buffers"] = self._buffers | _stored.pattern_entries(self._weight.pattern)
        del state["_buffers"]["fingerprint"]
        state["_packed"] = self._is_packed(self._parameters.get("values"))
        if state["_packed"] and self._weight.quantized:
            state["_quantized"] = _stored.quantized_tensors(self._weight.matrix)
        self._weight.release()
        return state

    def __setstate__(self, state: State) -> None:
        buffers, values = state["_buffers"], state["_parameters"].get("values")
        pattern = _stored.pattern_from(*(buffers.pop(key) for key in _stored.PATTERN_KEYS))
        packed = state.pop("_packed", values is not None and not values.requires_grad)
        quantized = state.pop("_quantized", None)
        super().__setstate__(state)
        weight = Weight.owning(
            pattern.indices
        )  # a tied layer's, or the original's in a shallow copy
        if weight is None:
            weight = Weight(validated(pattern))
            weight.own(pattern.indices)
            weight.vouch_for(values)
            if packed and values.is_cpu:
                freeze(values, weight)
                if quantized:
                    weight.replace(weight.matrix.with_quantized(*quantized))
        self._attach(weight)

    def dense_weight(self) -> Tensor:
        """The weight as a new dense tensor."""
        self._weight.check()
        with torch.inference_mode(False), torch.no_grad():
            values = _masks.present(self, "values")
            if values.is_meta:
                return self.upright(values.new_empty(self._shape)).contiguous()
            dense = self._weight.pattern.to_dense(self._operand(values).cpu())
            return self.upright(dense.view(self._shape)).contiguous().to(values.device)

    def _save_to_state_dict(self, state: State, prefix: str, keep_vars: bool) -> None:
        """The dense layer's keys. With `keep_vars`, the layer's own variables: the compact form."""
        if keep_vars:
            self._weight.check()
            super()._save_to_state_dict(state, prefix, keep_vars)
            for key, tensor in _stored.pattern_entries(self._weight.pattern).items():
                state[prefix + key] = tensor.clone()
            self._weight.release()
            return
        metadata = getattr(state, "_metadata", {}).get(prefix[:-1], {})
        state[prefix + "weight"] = dense = self.dense_weight()
        super()._save_to_state_dict(state, prefix, keep_vars)
        _masks.take(state, prefix + "values")
        _masks.fold_on_saving(self, state, prefix, metadata, self._weight.watched)
        metadata["sparse"] = True
        if dense.is_cpu:
            with torch.inference_mode(False):
                state[prefix + "weight"] = self._weight.watched(dense)
            values = self._operand(_masks.present(self, "values"))
            _masks.note_zeros(metadata, "weight", _stored.zeros_of(self._weight.pattern, values))
        self._weight.release()

    def _load_from_state_dict(
        self,
        state: State,
        prefix: str,
        metadata: State,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        assign = metadata.get("assign_to_params_buffers", False)
        try:
            self._load_weight(state, prefix, metadata, assign, missing)
        except (TypeError, ValueError) as error:
            errors.append(f"{prefix.rstrip('.') or type(self).__name__}: {error}")
            return
        if "bias" not in _masks.pruned_names(self):
            _masks.fold(state, prefix + "bias")
        _masks.unfold_on_loading(self, state, prefix, metadata)
        absent: list[str] = []
        super()._load_from_state_dict(state, prefix, metadata, strict, absent, unexpected, errors)
        own = {prefix + name for name in ("values", "values_orig", "values_mask")}
        missing += [key for key in absent if key not in own]

    def _load_weight(
        self, state: State, prefix: str, metadata: State, assign: bool, missing: list[str]
    ) -> None:
        """Values that are an ordinary parameter are put back in `state`, for PyTorch to copy."""
        weight, (values, mask) = self._weight, _masks.parameter_of(self, "values")
        trains = values.requires_grad or mask is not None
        for key in {prefix + "weight" + end for end in ("", "_orig", "_mask")} & state.keys():
            state[key] = self.upright(state[key])
        matrix = _stored.take_weight(state, prefix, metadata, weight.pattern, self._shape, trains)
        if matrix is None:
            missing.append(prefix + "weight")
        elif self._is_packed(values) and mask is None:
            matrix = matrix.quantize() if weight.quantized else matrix
            weight.replace(matrix if assign else matrix.astype(values.dtype))
            values.follow_source()
        elif isinstance(values, nn.Parameter) and mask is None:
            weight.replace(bare(matrix))
            _resize(values, matrix.nnz)
            state[prefix + "values"] = values_of(matrix)
            weight.vouch_for(state[prefix + "values"].to(values.dtype))
        elif matrix.indices.ctypes.data != planned(weight.pattern).indices.ctypes.data:
            raise ValueError("its values are pruned or derived, so its pattern cannot change")
        elif mask is not None:
            state[prefix + "values"] = values_of(matrix)

    def extra_repr(self) -> str:
        rows, columns = self._shape[:2]
        return f"{columns}, {rows}, bias={self.bias is not None}, density={self.density:.3f}" + (
            ", int8" if self.quantized else ""
        )
