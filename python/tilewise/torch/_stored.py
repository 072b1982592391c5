"""A sparse layer in a checkpoint.

    format   int64: the version, 1, then the rows and the columns
    indptr   int64, and indices, int32: the pattern in canonical CSR order
    values   and bias, if there is one

A dense layer's `weight` is taken too, or the `weight_orig` and `weight_mask` that pruning leaves.
"""

from typing import Any

import torch
from torch import Tensor

from .._sparse import SparseMatrix
from ._patterns import Pattern, planned, split

VERSION = 1
KEYS = "format", "indptr", "indices", "values"


def check_version(format: Tensor) -> None:
    if format.shape != (3,) or (not format.is_meta and format[0] != VERSION):
        raise ValueError(
            f"the layer is stored in format {format.flatten()[:1].tolist()}, but this release of "
            f"tilewise reads {[VERSION]}"
        )


def entries_of(weight: Tensor, mask: Tensor | None) -> SparseMatrix:
    """Where a mask keeps a zero, that is an entry, so that it can be trained."""
    weight = weight.detach().flatten(1)
    if mask is None:
        return SparseMatrix(weight)
    mask = mask.flatten(1)
    return SparseMatrix(mask != 0).with_values((weight * mask)[mask != 0])


def _take_dense(state: dict[str, Any], name: str) -> tuple[Tensor | None, Tensor | None]:
    if name + "_orig" in state and name + "_mask" in state:
        return state.pop(name + "_orig"), state.pop(name + "_mask")
    return state.pop(name, None), None


def fold_mask(state: dict[str, Any], name: str) -> None:
    tensor, mask = _take_dense(state, name)
    if tensor is not None:
        state[name] = tensor if mask is None else tensor * mask


def _from_dense(
    weight: Tensor, mask: Tensor | None, own: Pattern, shape: tuple[int, ...]
) -> tuple[Pattern, Tensor]:
    """The layer's pattern stays, with all that was planned, if it holds the whole weight."""
    if weight.shape != shape or (mask is not None and mask.shape != shape):
        raise ValueError(f"the weight has shape {tuple(weight.shape)}, but the layer's is {shape}")
    weight, mask = weight.detach().cpu(), None if mask is None else mask.cpu()
    if mask is None and own.indices.is_cpu:
        values = weight.flatten(1)[own.coordinates()]
        if values.count_nonzero() == weight.count_nonzero():
            return own, values
    return split(entries_of(weight, mask))


def translate(state: dict[str, Any], prefix: str, own: Pattern, shape: tuple[int, ...]) -> None:
    """Rewrites a layer's part of a checkpoint in the present format, and checks it."""
    keys = [*KEYS[:3], "values_orig" if prefix + "values_orig" in state else "values"]
    given = [key for key in keys if prefix + key in state]
    if not given:
        weight, mask = _take_dense(state, prefix + "weight")
        if weight is not None:
            pattern, values = _from_dense(weight, mask, own, shape)
            stored = torch.tensor([VERSION, *pattern.shape]), *pattern[:2], values
            state |= {prefix + key: tensor for key, tensor in zip(KEYS, stored, strict=True)}
    elif given != keys[3:]:  # those alone, as in a checkpoint of parameters, fit the own pattern
        if missing := [key for key in keys if key not in given]:
            raise ValueError(f"the checkpoint has {given[0]}, but no {missing[0]}")
        _check(own, *(state[prefix + key].cpu() for key in keys))


def _check(own: Pattern, format: Tensor, indptr: Tensor, indices: Tensor, values: Tensor) -> None:
    check_version(format)
    if (stored := tuple(format[1:].tolist())) != own.shape or indptr.shape != own.indptr.shape:
        raise ValueError(
            f"the weight has shape {stored} and {indptr.numel()} row pointers, but the layer's "
            f"shape is {own.shape}"
        )
    if values.shape != indices.shape:
        raise ValueError(
            f"values has shape {tuple(values.shape)}, but indices {tuple(indices.shape)}"
        )
    planned(Pattern(indptr, indices, own.columns), rewritten=True)
