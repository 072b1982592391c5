"""A sparse layer's weight in a checkpoint or a pickle.

The dense form is a plain layer's `weight`, or the `weight_orig` and `weight_mask` of a pruned one.
The compact form is

    format   int64: the version, 1, then the rows and the columns
    indptr   int64, and indices, int32: the pattern in canonical CSR order
    values

Version 2 is for quantized layers:

    format   2, the rows, the columns, and the layer's type: 0 for float32, 1 float16, 2 bfloat16
    indptr   int64, and indices, int16 if the columns allow, or else int32
    values   int8
    scales   float32, for each row
"""

import torch
from torch import Tensor

from .._sparse import SparseMatrix
from . import _masks
from ._masks import State
from ._operator import check_floats
from ._patterns import Pattern, planned, validated

VERSION, QUANTIZED_VERSION = 1, 2
_QUANTIZED_TYPES = "float32", "float16", "bfloat16"
PATTERN_KEYS = "format", "indptr", "indices"


def pattern_entries(pattern: Pattern) -> dict[str, Tensor]:
    format = torch.tensor([VERSION, *pattern.shape], device="cpu")
    return dict(zip(PATTERN_KEYS, (format, *pattern[:2]), strict=True))


def pattern_from(format: Tensor, indptr: Tensor, indices: Tensor) -> Pattern:
    if format.shape != (3,) or format[0] != VERSION:
        raise ValueError(
            f"the layer is stored in format {format.flatten()[:1].tolist()}, but this release of "
            f"tilewise reads {[VERSION, QUANTIZED_VERSION]}"
        )
    rows, columns = format[1:].tolist()
    if indptr.shape != (rows + 1,):
        raise ValueError(f"the weight has {rows} rows, but {indptr.numel()} row pointers")
    return Pattern(indptr, indices, columns)


def quantized_tensors(matrix: SparseMatrix) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(array, device="cpu") for array in matrix.quantized or ())


def quantized_entries(matrix: SparseMatrix) -> dict[str, Tensor]:
    format = [QUANTIZED_VERSION, *matrix.shape, _QUANTIZED_TYPES.index(str(matrix.dtype))]
    indices = matrix.indices.astype("int16" if matrix.shape[1] <= 1 << 15 else "int32")
    pattern = (torch.tensor(x, device="cpu") for x in (format, matrix.indptr, indices))
    keys = *PATTERN_KEYS, "values", "scales"
    return dict(zip(keys, (*pattern, *quantized_tensors(matrix)), strict=True))


def _from_quantized(state: State, prefix: str, values: Tensor | None, own: Pattern) -> SparseMatrix:
    """The pattern is checked as that of version 1 is."""
    format, scales = state[prefix + "format"].tolist(), state.pop(prefix + "scales", None)
    if len(format) != 4 or format[3] not in range(len(_QUANTIZED_TYPES)):
        raise ValueError(f"the layer's format, {format}, has no known type")
    if values is None or scales is None:
        raise ValueError("the checkpoint has a quantized layer without its values or its scales")
    state[prefix + "format"] = torch.tensor([VERSION, *format[1:3]], device="cpu")
    pattern = _from_compact(state, prefix, values.float(), own).astype(_QUANTIZED_TYPES[format[3]])
    return pattern.with_quantized(values.cpu(), scales.cpu())


def entries_of(weight: Tensor, mask: Tensor | None) -> SparseMatrix:
    """Where a mask keeps a zero, that is an entry, so that it can be trained."""
    weight = weight.detach().flatten(1)
    if mask is None:
        return SparseMatrix(weight)
    mask = mask.flatten(1)
    return SparseMatrix(mask != 0).with_values((weight * mask)[mask != 0])


def zeros_of(pattern: Pattern, values: Tensor) -> Tensor:
    """The stored zeros' positions in the dense weight."""
    entries = (values == 0).nonzero()[:, 0]
    rows = torch.searchsorted(pattern.indptr, entries, right=True) - 1
    return rows * pattern.columns + pattern.indices[entries]


def _from_dense(
    weight: Tensor, mask: Tensor | None, metadata: State, own: Pattern, trains: bool
) -> SparseMatrix:
    """The layer's pattern stays, with all that was planned, if it is the weight's. A layer that
    trains keeps any pattern that covers the weight, as its zeros may be entries yet to grow."""
    weight = weight.flatten(1)
    held = own.to_dense(torch.ones_like(own.indices, dtype=torch.bool))
    if mask is None:
        mask = _masks.mask_for(weight, metadata, "weight", held if trains else None)
    if torch.equal(mask.flatten(1) != 0, held):
        return planned(own).with_values((weight * mask.flatten(1))[held])
    return entries_of(weight, mask)


def _from_compact(state: State, prefix: str, values: Tensor | None, own: Pattern) -> SparseMatrix:
    entries = {key: state.pop(prefix + key, None) for key in PATTERN_KEYS}
    given = [key for key, tensor in entries.items() if tensor is not None]
    if not given:  # the values alone, as in a checkpoint of parameters, are on the layer's pattern
        pattern = own
    elif missing := [key for key, x in (*entries.items(), ("values", values)) if x is None]:
        raise ValueError(f"the checkpoint has {given[0]}, but no {missing[0]}")
    elif (pattern := pattern_from(*entries.values())).shape != own.shape:
        raise ValueError(f"the weight has shape {pattern.shape}, but the layer's is {own.shape}")
    assert values is not None
    if values.shape != pattern.indices.shape:
        raise ValueError(
            f"values has shape {tuple(values.shape)}, but indices {tuple(pattern.indices.shape)}"
        )
    same = all(torch.equal(a.cpu(), b) for a, b in zip(pattern[:2], own[:2], strict=True))
    values = values.detach().cpu()
    return planned(own).with_values(values) if same else validated(pattern, values)


def take_weight(
    state: State, prefix: str, metadata: State, own: Pattern, shape: tuple[int, ...], trains: bool
) -> SparseMatrix | None:
    """Removes a layer's weight from a checkpoint, in either form, and checks it."""
    values = _masks.masked(*_masks.take(state, prefix + "values"))
    if prefix + "format" in state and state[prefix + "format"].flatten()[:1].tolist() == [
        QUANTIZED_VERSION
    ]:
        return _from_quantized(state, prefix, values, own)
    if values is not None or any(prefix + key in state for key in PATTERN_KEYS):
        return _from_compact(state, prefix, values, own)
    weight, mask = _masks.take(state, prefix + "weight")
    if weight is None:
        return None
    if weight.shape != shape or (mask is not None and mask.shape != shape):
        raise ValueError(f"the weight has shape {tuple(weight.shape)}, but the layer's is {shape}")
    weight, mask = weight.detach().cpu(), None if mask is None else mask.cpu()
    check_floats(weight=weight)
    return _from_dense(weight, mask, metadata, own, trains)
