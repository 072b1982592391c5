"""The masks of torch.nn.utils.prune, in layers and in checkpoints.

Pruning turns a parameter into `name_orig` and `name_mask`, which no unpruned model can load. A
sparsified model's state_dict has their product under `name`. The positions of zeros that a mask or
a pattern keeps are in the state_dict's metadata, where other loaders do not look.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils.weak import WeakIdKeyDictionary

from ._exports import Exports
from ._operator import define

State = dict[str, Any]
DERIVING_HOOKS = BasePruningMethod, WeightNorm, SpectralNorm

_exports = WeakIdKeyDictionary()  # of the pruned parameters of layers that stay dense


def parameter_of(layer: nn.Module, name: str) -> tuple[Any, Tensor | None]:
    """With its mask. Their product, which the layer holds too, is out of date between passes."""
    if hasattr(layer, name + "_orig") and hasattr(layer, name + "_mask"):
        return getattr(layer, name + "_orig"), getattr(layer, name + "_mask")
    return getattr(layer, name), None


def masked(tensor: Any, mask: Tensor | None) -> Any:
    return tensor if mask is None else tensor * mask


def present(layer: nn.Module, name: str) -> Any:
    """What the next pass will use, where a hook derives it from other parameters."""
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, WeightNorm) and hook.name == name:
            return hook.compute_weight(layer)
        if isinstance(hook, SpectralNorm) and hook.name == name:
            return hook.compute_weight(layer, do_power_iteration=False)
    return masked(*parameter_of(layer, name))


def pruned_names(layer: nn.Module) -> list[str]:
    names = (key.removesuffix("_orig") for key in layer._parameters if key.endswith("_orig"))
    return [name for name in names if name + "_mask" in layer._buffers]


def take(state: State, key: str) -> tuple[Tensor | None, Tensor | None]:
    """Removes a tensor and its mask, if they are there."""
    if key + "_orig" in state and key + "_mask" in state:
        return state.pop(key + "_orig"), state.pop(key + "_mask")
    return state.pop(key, None), None


def fold(state: State, key: str) -> None:
    tensor, mask = take(state, key)
    if tensor is not None:
        state[key] = masked(tensor, mask)


def note_zeros(metadata: State, name: str, positions: Tensor) -> None:
    metadata["zeros of " + name] = positions


def mask_for(tensor: Tensor, metadata: State, name: str, own: Tensor | None) -> Tensor:
    """What a checkpoint's tensor keeps. Where no zeros were noted, a layer's `own` mask stays if it
    covers the tensor."""
    mask, zeros = (tensor != 0).contiguous(), metadata.get("zeros of " + name)
    if zeros is not None:
        mask.view(-1)[zeros[zeros < mask.numel()].to(mask.device)] = True
    elif own is not None and own.shape == mask.shape and not torch.any(mask & ~own):
        return own
    return mask


def fold_on_saving(
    layer: nn.Module,
    state: State,
    prefix: str,
    metadata: State,
    watched: Callable[[Tensor], Tensor] | None = None,
) -> None:
    """The products are copies, which are watched for writes."""
    for name in pruned_names(layer):
        tensor, mask = (state.get(prefix + name + end) for end in ("_orig", "_mask"))
        if tensor is None or isinstance(tensor, nn.Parameter):  # keep_vars wants the variables
            continue
        _check(parameter := parameter_of(layer, name)[0])
        with torch.inference_mode(False):
            fold(state, prefix + name)
            if tensor.is_cpu and state[prefix + name].is_contiguous():
                watch = watched or _exports.setdefault(parameter, Exports()).watched
                state[prefix + name] = watch(state[prefix + name])
        if not tensor.is_meta:
            note_zeros(metadata, name, ((tensor == 0) & (mask != 0)).flatten().nonzero()[:, 0])


def unfold_on_loading(
    layer: nn.Module, state: State, prefix: str, metadata: State, *_: Any
) -> None:
    for name in pruned_names(layer):
        if (key := prefix + name) in state:
            tensor, own = state.pop(key), parameter_of(layer, name)[1]
            assert own is not None
            _exports.pop(parameter_of(layer, name)[0], None)
            mask = mask_for(
                tensor, metadata, name, own != 0 if own.device == tensor.device else None
            )
            state[key + "_orig"], state[key + "_mask"] = tensor, mask.to(tensor.dtype)


def _check(parameter: Tensor) -> None:
    if exports := _exports.get(parameter):
        exports.check()


def _unwritten(parameter: Tensor) -> Tensor:
    _check(parameter)
    return torch.ones((), dtype=torch.bool, device="cpu")


_traced_unwritten = define(_unwritten, lambda parameter: parameter.new_empty((), dtype=torch.bool))


def check_copies(layer: nn.Module, *_: Any) -> None:
    """Before each pass. In a compiled graph, the assertion keeps the check from being dropped."""
    for name in pruned_names(layer):
        parameter = parameter_of(layer, name)[0]
        if not torch.compiler.is_compiling():
            _check(parameter)
        elif parameter.is_cpu and not torch.compiler.is_exporting():
            torch._assert_async(_traced_unwritten(parameter), "")


def has_checkpoint_hooks(layer: nn.Module) -> bool:
    """Other than those of `fold_in_checkpoints`."""
    kinds = "_state_dict_pre", "_state_dict", "_load_state_dict_pre", "_load_state_dict_post"
    hooks = [hook for kind in kinds for hook in getattr(layer, kind + "_hooks").values()]
    return any(getattr(x, "hook", x) not in (fold_on_saving, unfold_on_loading) for x in hooks)


def fold_in_checkpoints(layer: nn.Module) -> None:
    """For a pruned layer that stays dense. Its pickle names the hooks, so they cannot move."""
    if pruned_names(layer) and fold_on_saving not in layer._state_dict_hooks.values():
        layer.register_state_dict_post_hook(fold_on_saving)
        layer.register_load_state_dict_pre_hook(unfold_on_loading)
        layer.register_forward_pre_hook(check_copies)
