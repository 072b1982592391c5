"""Putting sparse layers in a model's dense ones' places, and back."""

import contextlib
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import prune

from .. import _core
from .._dense import as_flag
from .._plan import count_of
from .._sparse import SparseMatrix
from . import _int8
from ._layer import SparseLayer
from ._layers import kind_for
from ._masks import (
    DERIVING_HOOKS,
    check_copies,
    fold_in_checkpoints,
    has_checkpoint_hooks,
    parameter_of,
    present,
)
from ._multihead import SparseMultiheadAttention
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
        """With its outputs first, and its pruning mask."""
        weight, mask = parameter_of(self.first, "weight")
        with torch.inference_mode(False), torch.enable_grad():  # a view keeps requires_grad
            return self.kind.upright(weight), None if mask is None else self.kind.upright(mask)

    @property
    def first(self) -> nn.Module:
        return next(iter(self.layers.values()))

    @property
    def kind(self) -> type[SparseLayer]:
        kind = kind_for(self.first)
        assert kind is not None
        return kind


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
    if hasattr(a, "nf") != hasattr(b, "nf"):  # one of them is transposed
        return False
    return x_mask is None or bool(torch.equal(x_mask, y_mask))


def _obstacle(layers: list[nn.Module], holders: int, loading: bool) -> str | None:
    if any(has_hooks(layer) or has_checkpoint_hooks(layer) for layer in layers):
        return "it has hooks"
    if holders > len(layers) or not all(_same_weight(layers[0], other) for other in layers[1:]):
        return "its weight is tied to another"
    weight: Tensor = parameter_of(layers[0], "weight")[0]
    if type(weight) is not nn.Parameter or not weight.numel():
        return "its weight is no plain parameter"
    if weight._backward_hooks or weight._post_accumulate_grad_hooks:
        return "its weight has hooks"
    if loading and weight.is_meta:
        return None
    try:
        check_floats(**{"its weight": weight, "its bias": parameter_of(layers[0], "bias")[0]})
    except TypeError as error:
        return str(error)
    return None


def _holders(model: nn.Module) -> Counter[object]:
    own = (x for part in model.modules() for x in (*part.parameters(False), *part.buffers(False)))
    return Counter(map(_memory_of, own))


def _attention_obstacle(attention: nn.Module, holders: Counter[object]) -> str | None:
    if type(attention) is not nn.MultiheadAttention:
        return "it is a subclass"
    if attention.bias_k is not None or attention.add_zero_attn:
        return "it has add_bias_kv or add_zero_attn"
    if any(has_hooks(part) or has_checkpoint_hooks(part) for part in attention.modules()):
        return "it has hooks"
    if len(list(attention.modules())) > 2 or not isinstance(attention.out_proj, nn.Linear):
        return "it has been wrapped or parametrized"
    for parameter in attention.parameters():
        if holders[_memory_of(parameter)] > 1 or type(parameter) is not nn.Parameter:
            return "its weight is tied to another, or is no plain parameter"
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            return "its weight has hooks"
    return None


@contextlib.contextmanager
def opened(model: nn.Module) -> Iterator[list[nn.Module]]:
    """Gives each nn.MultiheadAttention's projections layers of their own, for as long as any of
    them is sparse. The list holds the model, which the caller replaces if it has to."""
    _check_model(model)
    attentions = [part for part in model.modules() if isinstance(part, nn.MultiheadAttention)]
    holders = _holders(model) if attentions else Counter()
    stand_ins: StandIns = {
        part: SparseMultiheadAttention(part)
        for part in attentions
        if not _attention_obstacle(part, holders)
    }
    root = [replace(model, stand_ins)]
    try:
        yield root
    finally:
        unused = {new: old for old, new in stand_ins.items() if not _has_sparse_layers(new)}
        root[0] = replace(root[0], unused)
        for old, new in stand_ins.items():
            if new not in unused and old is not model:
                _retire_attention(old, new)


def _retire_attention(old: nn.Module, new: nn.Module) -> None:
    """The input projections' parameters, which are stacked in one of the two."""
    before, after = (
        [x for name, x in part.named_parameters() if not name.startswith("out_proj.")]
        for part in (old, new)
    )
    for parameter in before:
        if not any(parameter is kept for kept in after):
            retire(parameter, after[0])
            parameter.grad = None


def _has_sparse_layers(module: nn.Module) -> bool:
    return any(isinstance(part, SparseLayer) for part in module.modules())


def candidates(model: nn.Module, loading: bool = False) -> Iterator[Tied]:
    holders = _holders(model)
    sharing: dict[object, dict[str, nn.Module]] = defaultdict(dict)
    for name, layer in model.named_modules():
        if kind_for(layer):
            sharing[_memory_of(parameter_of(layer, "weight")[0])][name] = layer
    for memory, layers in sharing.items():
        biases = (parameter_of(layer, "bias")[0] for layer in layers.values())
        shared = {id(bias) for bias in biases if holders[_memory_of(bias)] > 1}
        yield Tied(layers, _obstacle(list(layers.values()), holders[memory], loading), shared)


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
    parent.activation_relu_or_gelu = 0 if _has_sparse_layers(parent) else code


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


_NOT_QUANTIZED = "left: a weight in float64, or with Inf or NaN, is not quantized"


class _Verdict(NamedTuple):
    name: str
    weights: int  # 0 for a layer that shares an earlier one's
    result: str
    density: str = ""
    gain: str = ""


def _unsupported(model: nn.Module) -> Iterator[_Verdict]:
    """The layers that multiply by a weight, but are of no kind that can be replaced."""
    holders, inside = _holders(model), set()
    for name, layer in model.named_modules():
        if isinstance(layer, nn.MultiheadAttention):
            reason = _attention_obstacle(layer, holders)
            inside.add(layer.out_proj)
        elif isinstance(layer, nn.modules.conv._ConvNd) and (layer.transposed or layer.groups > 1):
            reason = "it is transposed" if layer.transposed else "it has groups"
        elif isinstance(layer, nn.Linear | nn.modules.conv._ConvNd):
            reason = None if kind_for(layer) or layer in inside else "it is a subclass"
        else:
            other = isinstance(layer, nn.RNNBase | nn.RNNCellBase | nn.Bilinear)
            reason = f"it is an {type(layer).__name__}" if other else None
        if reason:
            weights = (x for x in layer.parameters() if not nn.parameter.is_lazy(x) and x.ndim > 1)
            yield _Verdict(name, sum(x.numel() for x in weights), f"left: {reason}")


def _report(verdicts: list[_Verdict], verbose: bool) -> None:
    rows = [(v.name or "(the model)", v.density, v.gain, v.result) for v in verdicts]
    rows = [("layer", "density", "predicted gain", "result"), *rows]
    width = max(len(row[0]) for row in rows)
    for name, density, gain, result in rows if verbose else []:
        print(f"{name:{width}}  {density:>7}  {gain:>14}  {result}")
    taken = [v.weights for v in verdicts if v.result == "replaced"]
    share = sum(taken) / max(sum(v.weights for v in verdicts), 1)
    hint = "" if verbose or len(taken) == len(verdicts) else "; verbose=True says why not the rest"
    print(
        f"sparsify: replaced {len(taken)} of {len(verdicts)} layers, "
        f"with {share:.0%} of their weights{hint}",
        file=sys.stderr,
    )


def judge(
    tied: Tied, tokens: int, trainable: bool, int8: bool, min_gain: float
) -> tuple[SparseMatrix | None, tuple[str, ...]]:
    """The matrix, if the layers are to be replaced, and the verdict's last fields."""
    if tied.obstacle:
        return None, (f"left: {tied.obstacle}",)
    check_copies(tied.first)
    weight, mask = tied.weight
    if weight.requires_grad and any(".lora_" in f".{name}" for name in tied.layers):
        return None, ("left: it is an adapter that trains",)
    if int8 and not _int8.can_take(weight):
        return None, (_NOT_QUANTIZED,)
    full = not int8 and bool(torch.all(weight if mask is None else mask))
    if full and min_gain > 1:
        return None, ("left: it has no zeros", "1.000", "1.00")
    matrix, trains = entries_of(weight, mask), trainable and weight.requires_grad
    if not matrix.nnz and mask is None and min_gain > 0:  # as LoRA's second factor begins
        return None, ("left: it is all zeros, and so yet to be trained", "0.000")
    matrix = matrix.quantize() if int8 else matrix
    geometry = tied.kind.geometry_of(tied.first)
    gain = 1.0 if full else _core.predict_layer(matrix._handle, geometry, tokens, trains)
    figures = f"{matrix.nnz / weight.numel():.3f}", f"{gain:.2f}"
    if gain < min_gain:
        return None, ("left: it would gain too little", *figures)
    return matrix, ("replaced", *figures)


def _quantize_sparse_layers(model: nn.Module) -> Iterator[_Verdict]:
    for name, layer in model.named_modules():
        if not isinstance(layer, SparseLayer) or layer.quantized:
            continue
        values, weight = layer._parameters.get("values"), layer._weight
        size = weight.shape[0] * weight.shape[1]
        if not layer._is_packed(values):
            yield _Verdict(name, size, "left: it is sparse already, and is not frozen")
        elif _int8.can_take(values):
            weight.check()
            weight.replace(weight.matrix.quantize())
            values.follow_source()
            yield _Verdict(name, size, "replaced")
        else:
            yield _Verdict(name, size, _NOT_QUANTIZED)


def sparsify(
    model: nn.Module,
    *,
    trainable: bool = False,
    quantize: str | None = None,
    tokens: int | None = None,
    min_gain: float = 1.15,
    verbose: bool = False,
) -> nn.Module:
    """Replaces, in place, each linear layer, convolution and projection of nn.MultiheadAttention
    that would be faster sparse, and says in a line on stderr how many it took.

    A layer's entries are those that its pruning mask keeps, or else those that are not zero. It is
    replaced if it is predicted to run `min_gain` times as fast on `tokens` rows or pixels: by
    default 128 rows, or 28 x 28 pixels. The new layers are frozen unless `trainable`. `verbose`
    prints each layer's density and predicted gain, or why it was left.

    With quantize="int8" the new layers, and any frozen ones that are sparse already, round their
    weights and each token of their input to 8 bits. Layers without zeros then gain too.

    Returns the model or, if that is itself such a layer, its replacement.
    """
    width = 0 if tokens is None else count_of(tokens, "tokens", least=1, bits=40)
    trainable = as_flag(trainable, "trainable")
    int8 = _int8.is_asked_for(quantize, trainable)
    stand_ins: StandIns = {}
    with opened(model) as root:
        verdicts = list(_quantize_sparse_layers(root[0])) if int8 else []
        for tied in candidates(root[0]):
            matrix, verdict = judge(tied, width, trainable, int8, min_gain)
            if matrix is not None:
                stand_ins |= stand_ins_for(tied, matrix, trainable)
            weight = parameter_of(tied.first, "weight")[0]
            size = weight.numel() if isinstance(weight, Tensor) else 0
            verdicts += [
                _Verdict(name, size * (not i), *verdict) for i, name in enumerate(tied.layers)
            ]
        _report([*verdicts, *_unsupported(root[0])], verbose)
        retire_layers(root[0], stand_ins)
        root[0] = replace(root[0], stand_ins)
    fold_masks_in_checkpoints(root[0])
    return root[0]


def _move_hooks(sparse: nn.Module, plain: nn.Module) -> None:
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
    model = replace(model, stand_ins)
    opened_up = (part for part in model.modules() if isinstance(part, SparseMultiheadAttention))
    stand_ins = {part: part.plain() for part in opened_up}
    for part, plain in stand_ins.items():
        _move_hooks(part, plain)
        _retire_attention(part, plain)
    return replace(model, stand_ins)
