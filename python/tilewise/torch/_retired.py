"""An optimiser that was made before its layers were replaced holds parameters that no longer take
part. Its step raises, where PyTorch would skip them for having no gradient."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

_successors = WeakIdKeyDictionary()


def _check(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    """After the step, since a closure makes its gradients during it."""
    if not _successors:
        return
    held = {id(p): p for group in optimiser.param_groups for p in group["params"]}
    for old in held.values():
        new = old
        while new in _successors:
            new = _successors[new]
        if id(new) in held or new.grad is None:
            continue
        if old.grad is None or not old.grad.any():
            raise RuntimeError(
                "this optimiser holds a parameter of a layer that tilewise has since replaced, so "
                "the new layer does not train: make the optimiser after sparsify, densify or load"
            )


@functools.cache
def _watch_optimisers() -> None:
    register_optimizer_step_post_hook(_check)


def retire(old: Tensor | None, new: Tensor | None) -> None:
    if old is not None and new is not None and old is not new:
        _watch_optimisers()
        _successors[old] = new
