"""Compact checkpoints, and loading sparse layers into a dense model."""

import functools
import io
import os
from collections import OrderedDict
from typing import IO, TypeAlias

import torch
from torch import nn

from .. import _core
from .._dense import as_flag
from .._sparse import SparseMatrix
from . import _masks, _stored
from ._layer import SparseLayer
from ._masks import State
from ._sparsify import (
    StandIns,
    candidates,
    fold_masks_in_checkpoints,
    opened,
    replace,
    retire_layers,
    stand_ins_for,
)

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
_OTHER_BUFFERS = "buffers that are not persistent"


def _is_sparse_in(state: State, name: str) -> bool:
    prefix = name and name + "."
    marked = getattr(state, "_metadata", {}).get(name, {}).get("sparse", False)
    dense_keys = prefix + "weight", name + "_weight", name[: -len("q_proj")] + "in_proj_weight"
    return prefix + "format" in state or (marked and any(key in state for key in dense_keys))


def _empty_layers(model: nn.Module, state: State, trainable: bool) -> StandIns:
    """One for each that is sparse in the checkpoint. The model's own weights are never read."""
    stand_ins: StandIns = {}
    empty = functools.cache(functools.partial(SparseMatrix.from_arrays, "coo"))
    for tied in candidates(model, loading=True):
        if names := [name for name in tied.layers if _is_sparse_in(state, name)]:
            if tied.obstacle:
                name = names[0] or "the layer"
                raise ValueError(f"{name} is sparse in the checkpoint, but here {tied.obstacle}")
            weight = tied.weight[0]
            shape = len(weight), weight.shape[1:].numel()
            stand_ins |= stand_ins_for(
                tied, empty(shape, (), (), (), dtype=weight.dtype), trainable
            )
    return stand_ins


def load_state_dict(
    model: nn.Module, state: State, *, trainable: bool = False, strict: bool = True
) -> nn.Module:
    """Loads a sparsified model's checkpoint, dense or compact, into a newly built, dense model. The
    layers that were sparse are replaced, and pruning masks that the model lacks are applied.
    A model on the meta device takes the checkpoint's own tensors. Returns what `sparsify` does."""
    assign = any(parameter.is_meta for parameter in getattr(model, "parameters", tuple)())
    with opened(model) as root:
        stand_ins = _empty_layers(root[0], state, as_flag(trainable, "trainable"))
        loaded = replace(root[0], stand_ins)
        fold_masks_in_checkpoints(loaded)
        try:
            _load(loaded, state, strict, assign)
        except BaseException:
            replace(loaded, {new: old for old, new in stand_ins.items()})
            raise
        retire_layers(root[0], stand_ins)
        root[0] = loaded
    return root[0]


def _load(model: nn.Module, state: State, strict: bool, assign: bool) -> None:
    metadata = {name: dict(notes) for name, notes in getattr(state, "_metadata", {}).items()}
    state, own = OrderedDict(state), model.state_dict(keep_vars=True)
    vars(state)["_metadata"] = metadata  # a copy, as `assign` is noted there
    for key in [key.removesuffix("_orig") for key in state if key.endswith("_orig")]:
        if key in own:
            _masks.fold(state, key)
    model.load_state_dict(state, strict=strict, assign=assign)
    for name, module in model.named_modules():
        for key, saved in metadata.get(name, {}).get(_OTHER_BUFFERS, {}).items():
            if getattr(module._buffers.get(key), "is_meta", False):
                module._buffers[key] = saved


def _compact_state(model: nn.Module) -> State:
    """Buffers that a state_dict leaves out go in its metadata, for a model on the meta device."""
    state = model.state_dict(keep_vars=True)
    for name, module in model.named_modules():
        buffers = {key: module._buffers.get(key) for key in module._non_persistent_buffers_set}
        if buffers and not isinstance(module, SparseLayer):
            state._metadata.setdefault(name, {})[_OTHER_BUFFERS] = buffers
    for name, layer in model.named_modules(remove_duplicate=False):
        prefix = name and name + "."
        if isinstance(layer, SparseLayer) and layer.quantized and prefix + "values" in state:
            entries = _stored.quantized_entries(layer._weight.matrix)
            state.update({prefix + key: tensor for key, tensor in entries.items()})
            layer._weight.release()
    saved: State = state
    return saved


def save(model: nn.Module, file: File) -> None:
    """Writes a checkpoint in which each sparse layer takes room only for its entries. A regular
    file appears whole or not at all."""
    state = _compact_state(model)
    if isinstance(file, str | os.PathLike):
        torch.save(state, draft := io.BytesIO())
        _core.write_bytes(os.fsencode(file), draft.getbuffer())
    else:
        torch.save(state, file)


def load(
    model: nn.Module, file: File, *, trainable: bool = False, strict: bool = True
) -> nn.Module:
    """`load_state_dict`, from what `save` or `torch.save` wrote."""
    state = torch.load(file, map_location="cpu", weights_only=True)
    return load_state_dict(model, state, trainable=trainable, strict=strict)
