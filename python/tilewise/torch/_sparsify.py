"""Putting sparse layers in a model's dense ones' places, and back."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import prune

from .._dense import as_flag
from .._plan import count_of
from .._sparse import SparseMatrix
from ._gain import predict_gain
from ._layer import SparseLayer
from ._layers import kind_for
from ._masks import DERIVING_HOOKS, fold_in_checkpoints, has_checkpoint_hooks, parameter_of, present
from ._operator import check_floats
from ._probe import HOOKS, has_hooks
from ._retired import retire
from ._stored import entries_of

StandIns = dict[nn.Module, nn.Module]


class Tied(NamedTuple):
    """Layers that share a weight, by name. They are replaced all together or not at all."""

    layers: dict[str, nn.Module]
    obstacle: str | None
    shared_biases: set[int]  # by id: those that another module holds too

    @property
    def weight(self) -> tuple[Tensor, Tensor | None]:
        return parameter_of(next(iter(self.layers.values())), "weight")


def _check_model(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if any(isinstance(part, nn.parallel.DistributedDataParallel) for part in model.modules()):
        raise ValueError(
            "DistributedDataParallel would not average the new layers' gradients: replace the "
            "layers first, and wrap the model then"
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
    if any(has_hooks(layer) or has_checkpoint_hooks(layer) for layer in layers):
        return "it has hooks"
    if holders > len(layers) or not all(_same_weight(layers[0], other) for other in layers[1:]):
        return "its weight is tied to another"
    weight: Tensor = parameter_of(layers[0], "weight")[0]
    if type(weight) is not nn.Parameter or not weight.numel():
        return "its weight is no plain parameter"
    if weight._backward_hooks or weight._post_accumulate_grad_hooks:
        return "its weight has hooks"
    try:
        check_floats(**{"its weight": weight, "its bias": parameter_of(layers[0], "bias")[0]})
    except TypeError as error:
        return str(error)
    return None


def candidates(model: nn.Module) -> Iterator[Tied]:
    _check_model(model)
    holders: Counter[object] = Counter()
    sharing: dict[object, dict[str, nn.Module]] = defaultdict(dict)
    for name, layer in model.named_modules():
        holders.update(map(_memory_of, (*layer.parameters(False), *layer.buffers(False))))
        if kind_for(layer):
            sharing[_memory_of(parameter_of(layer, "weight")[0])][name] = layer
    for memory, layers in sharing.items():
        biases = (parameter_of(layer, "bias")[0] for layer in layers.values())
        shared = {id(bias) for bias in biases if holders[_memory_of(bias)] > 1}
        yield Tied(layers, _obstacle(list(layers.values()), holders[memory]), shared)


@torch.inference_mode(False)
def _adopt_bias(sparse: SparseLayer, layer: nn.Module, trainable: bool, moves: bool) -> None:
    bias, mask = parameter_of(layer, "bias")
    if bias is None:
        return
    if mask is not None and not trainable:
        bias, mask, moves = bias * mask, None, False
    if not (moves and isinstance(bias, nn.Parameter)):
        bias = nn.Parameter(bias.detach().clone(), trainable and bias.requires_grad)
    sparse.bias = bias
    if mask is not None:
        prune.custom_from_mask(sparse, "bias", mask)


def stand_ins_for(tied: Tied, matrix: SparseMatrix, trainable: bool) -> StandIns:
    """The dense layers are left as they were. A bias moves over if it is tied, or is to go on
    training in the same model."""
    found: StandIns = {}
    first = None
    for name, layer in tied.layers.items():
        kind = kind_for(layer)
        assert kind is not None
        sparse = kind.like(layer, matrix, trainable and tied.weight[0].requires_grad)
        found[layer] = sparse.train(layer.training)
        first = first or sparse
        sparse.tie_to(first)
        shared = id(parameter_of(layer, "bias")[0]) in tied.shared_biases
        _adopt_bias(sparse, layer, trainable, moves=shared or (trainable and bool(name)))
    return found


def _set_fused_path(parent: nn.TransformerEncoderLayer) -> None:
    """It would make sparse weights dense at every pass. An unknown activation turns it off."""
    codes = {functional.relu: 1, nn.ReLU: 1, functional.gelu: 2, nn.GELU: 2}
    code = codes.get(parent.activation) or codes.get(type(parent.activation), 0)
    sparse = any(isinstance(child, SparseLayer) for child in parent.children())
    parent.activation_relu_or_gelu = 0 if sparse else code


def replace(model: nn.Module, stand_ins: StandIns) -> nn.Module:
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in stand_ins:
                setattr(parent, name, stand_ins[child])
                if isinstance(parent, nn.TransformerEncoderLayer):
                    _set_fused_path(parent)
    return stand_ins.get(model, model)


def _parameters_of(layer: nn.Module) -> list[Tensor | None]:
    weight = "values" if isinstance(layer, SparseLayer) else "weight"
    return [parameter_of(layer, name)[0] for name in (weight, "bias")]


def retire_layers(model: nn.Module, stand_ins: StandIns) -> None:
    """`model` is the one that was given: if it is a bare layer, it stays as it was."""
    for old, new in stand_ins.items():
        for before, after in zip(_parameters_of(old), _parameters_of(new), strict=True):
            retire(before, after)
            if old is not model and before is not None and before is not after:
                before.grad = None


def fold_masks_in_checkpoints(model: nn.Module) -> None:
    for layer in model.modules():
        if not isinstance(layer, SparseLayer):
            fold_in_checkpoints(layer)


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
    trainable = as_flag(trainable, "trainable")
    stand_ins: StandIns = {}
    for tied in candidates(model):
        row = "", "", f"left: {tied.obstacle}"
        if not tied.obstacle:
            weight, mask = tied.weight
            full = bool(torch.all(weight if mask is None else mask))
            matrix, gain = None if full and min_gain > 1 else entries_of(weight, mask), 1.0
            if matrix is not None and not full:
                gain = predict_gain(matrix, tokens, trainable and weight.requires_grad)
            if replaced := gain >= min_gain:
                assert matrix is not None
                stand_ins |= stand_ins_for(tied, matrix, trainable)
            density = 1 if matrix is None else matrix.nnz / weight.numel()
            row = f"{density:.3f}", f"{gain:.2f}", "replaced" if replaced else "left"
        table += [(name or "(the model)", *row) for name in tied.layers]
    if verbose:
        _print_table(table)
    retire_layers(model, stand_ins)
    model = replace(model, stand_ins)
    fold_masks_in_checkpoints(model)
    return model


def _move_hooks(sparse: SparseLayer, plain: nn.Module) -> None:
    """The dictionaries themselves, where they can, so that the hooks' handles still work."""
    for name, value in vars(sparse).items():
        if name.startswith(HOOKS) or name == "_is_full_backward_hook":
            setattr(plain, name, value)
    hooks = sparse._forward_pre_hooks
    others = OrderedDict((k, v) for k, v in hooks.items() if not isinstance(v, DERIVING_HOOKS))
    if len(others) < len(hooks):
        plain._forward_pre_hooks = others


@torch.inference_mode(False)
def densify(model: nn.Module) -> nn.Module:
    """Replaces, in place, each sparse layer by the plain layer that gives the same outputs. Tied
    weights stay tied, and frozen ones frozen.

    Returns the model or, if that is itself a sparse layer, its replacement.
    """
    _check_model(model)
    stand_ins: StandIns = {}
    weights: dict[int, nn.Parameter] = {}
    for sparse in model.modules():
        if not isinstance(sparse, SparseLayer):
            continue
        stand_ins[sparse] = plain = sparse.plain().train(sparse.training)
        values = parameter_of(sparse, "values")[0]
        weight = nn.Parameter(sparse.dense_weight(), values.requires_grad)
        own = isinstance(values, nn.Parameter)
        plain.weight = weights.setdefault(id(values), weight) if own else weight
        bias, mask = parameter_of(sparse, "bias")
        if bias is not None:
            moves = isinstance(bias, nn.Parameter) and mask is None and sparse is not model
            copy = present(sparse, "bias").detach().clone()
            plain.bias = bias if moves else nn.Parameter(copy, bias.requires_grad)
        _move_hooks(sparse, plain)
    retire_layers(model, stand_ins)
    return replace(model, stand_ins)
