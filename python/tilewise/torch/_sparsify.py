"""Putting sparse layers in a model's dense ones' places."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

from .._plan import count_of
from ._gain import predict_gain
from ._layers import (
    CONVOLUTIONS,
    SparseConv1x1,
    SparseLayer,
    SparseLinear,
    is_pointwise,
    parameter_of,
)
from ._operator import check_floats
from ._patterns import join
from ._stored import fold_mask

StandIns = dict[nn.Module, nn.Module]


class _Tied(NamedTuple):
    """Layers that share a weight, by name. They are replaced all together or not at all."""

    layers: dict[str, nn.Module]
    obstacle: str | None


def _has_hooks(layer: nn.Module) -> bool:
    hooks = [
        hook
        for kind in ("_forward_pre", "_forward", "_backward_pre", "_backward")
        for hook in getattr(layer, kind + "_hooks").values()
    ]
    return "forward" in vars(layer) or not all(
        isinstance(hook, prune.BasePruningMethod) for hook in hooks
    )


def _memory_of(tensor: Tensor) -> object:
    if type(tensor) in (nn.Parameter, Tensor) and tensor.layout == torch.strided:
        return tensor.untyped_storage(), tensor.storage_offset()
    return id(tensor)


def _same_weight(a: nn.Module, b: nn.Module) -> bool:
    (x, x_mask), (y, y_mask) = parameter_of(a, "weight"), parameter_of(b, "weight")
    if (x.shape, x.stride()) != (y.shape, y.stride()) or (x_mask is None) != (y_mask is None):
        return False
    return x_mask is None or bool(torch.equal(x_mask, y_mask))


def _obstacle(layers: list[nn.Module], holders: int) -> str | None:
    if holders > len(layers) or not all(_same_weight(layers[0], other) for other in layers[1:]):
        return "its weight is tied to another"
    if any(map(_has_hooks, layers)):
        return "it has hooks"
    weight: Tensor = parameter_of(layers[0], "weight")[0]
    if type(weight) is not nn.Parameter or not weight.numel():
        return "its weight is no plain parameter"
    try:
        check_floats(**{"its weight": weight})
    except TypeError as error:
        return str(error)
    return None


def _candidates(model: nn.Module) -> Iterator[_Tied]:
    """A subclass may compute anything, so only PyTorch's own classes count."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    holders: dict[object, int] = defaultdict(int)
    sharing: dict[object, dict[str, nn.Module]] = defaultdict(dict)
    for name, layer in model.named_modules():
        for tensor in *layer.parameters(recurse=False), *layer.buffers(recurse=False):
            holders[_memory_of(tensor)] += 1
        if type(layer) is nn.Linear or (type(layer) in CONVOLUTIONS and is_pointwise(layer)):
            sharing[_memory_of(parameter_of(layer, "weight")[0])][name] = layer
    for memory, layers in sharing.items():
        yield _Tied(layers, _obstacle(list(layers.values()), holders[memory]))


def _convert(layer: nn.Module, trainable: bool) -> SparseLayer:
    kind = SparseLinear if isinstance(layer, nn.Linear) else SparseConv1x1
    trains = trainable and parameter_of(layer, "weight")[0].requires_grad
    sparse: SparseLayer = kind(layer, trainable=trains).train(layer.training)
    return sparse


def _adopt_bias(sparse: SparseLayer, layer: nn.Module, trainable: bool) -> None:
    """The parameter itself moves over, since it may be tied too."""
    bias, mask = parameter_of(layer, "bias")
    if not isinstance(bias, nn.Parameter) or (mask is not None and not trainable):
        return
    sparse.bias = bias if trainable else bias.requires_grad_(False)
    if mask is not None:
        prune.custom_from_mask(sparse, "bias", mask)


def _stand_ins(tied: _Tied, first: SparseLayer, trainable: bool) -> StandIns:
    found: StandIns = {}
    for layer in tied.layers.values():
        found[layer] = sparse = _convert(layer, trainable) if found else first
        sparse.values, sparse.indptr, sparse.indices = first.values, first.indptr, first.indices
        _adopt_bias(sparse, layer, trainable)
    return found


def _replace(model: nn.Module, stand_ins: StandIns) -> nn.Module:
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in stand_ins:
                setattr(parent, name, stand_ins[child])
                if isinstance(parent, nn.TransformerEncoderLayer):
                    # Its fused path would make the weights dense at every pass. This turns it off.
                    parent.activation_relu_or_gelu = 0
    return stand_ins.get(model, model)


def _print_table(rows: list[tuple[str, str, str, str]]) -> None:
    rows = [("layer", "density", "predicted gain", "result"), *rows]
    width = max(len(row[0]) for row in rows)
    for name, density, gain, result in rows:
        print(f"{name:{width}}  {density:>7}  {gain:>14}  {result}")


def sparsify(
    model: nn.Module,
    *,
    trainable: bool = False,
    tokens: int = 128,
    min_gain: float = 1.15,
    verbose: bool = False,
) -> nn.Module:
    """Replaces, in place, each nn.Linear and 1x1 convolution that would be faster sparse.

    A layer's entries are those that its pruning mask keeps, or else those that are not zero. It is
    replaced if it is predicted to run `min_gain` times as fast on `tokens` rows or pixels. The new
    layers are frozen unless `trainable`. `verbose` prints each layer's density and predicted gain.

    Returns the model or, if that is itself such a layer, its replacement.
    """
    tokens, table = count_of(tokens, "tokens", least=1, bits=40), []
    stand_ins: StandIns = {}
    for tied in _candidates(model):
        row = "", "", f"left: {tied.obstacle}"
        if not tied.obstacle:
            layer = next(iter(tied.layers.values()))
            weight, mask = parameter_of(layer, "weight")
            full = bool(torch.all(weight if mask is None else mask))
            sparse, gain = None if full and min_gain > 1 else _convert(layer, trainable), 1.0
            if sparse is not None and not full:
                matrix = join(sparse._pattern, sparse.values.detach())
                gain = predict_gain(matrix, tokens, sparse.values.requires_grad)
            if sparse is not None and gain >= min_gain:
                stand_ins |= _stand_ins(tied, sparse, trainable)
            density = 1 if sparse is None else sparse.density
            row = f"{density:.3f}", f"{gain:.2f}", "replaced" if layer in stand_ins else "left"
        table += [(name or "(the model)", *row) for name in tied.layers]
    if verbose:
        _print_table(table)
    return _replace(model, stand_ins)


def load_state_dict(
    model: nn.Module, state: dict[str, Any], *, trainable: bool = False, strict: bool = True
) -> nn.Module:
    """Loads a sparsified model's checkpoint into a newly built, dense one. The layers that are
    sparse in the checkpoint are replaced first, and pruning masks that the model lacks are
    applied. Returns what `sparsify` does."""
    stand_ins: StandIns = {}
    for tied in _candidates(model):
        if not any(f"{name}.format".lstrip(".") in state for name in tied.layers):
            continue
        name, layer = next(iter(tied.layers.items()))
        if tied.obstacle:
            raise ValueError(f"{name} is sparse in the checkpoint, but here {tied.obstacle}")
        stand_ins |= _stand_ins(tied, _convert(layer, trainable), trainable)
    model = _replace(model, stand_ins)
    state, own = copy.copy(state), model.state_dict()  # a copy keeps PyTorch's metadata
    for name in [key.removesuffix("_orig") for key in state if key.endswith("_orig")]:
        if name in own:
            fold_mask(state, name)
    model.load_state_dict(state, strict=strict)
    return model
