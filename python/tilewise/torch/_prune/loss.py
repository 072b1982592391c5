"""How far a pruned model's outputs and hidden states are from the dense one's."""

import functools
import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .batches import Batch, tensors_in, widened
from .models import hooked, mixed_precision

HIDDEN = 15  # the hidden states' weight in the loss, where the outputs' is 1


class States(NamedTuple):
    outputs: list[Tensor]
    hidden: list[Tensor]


def _unmasked(y: Tensor) -> Tensor:
    """Masked logits, from -10,000 down and far from all others, would swamp a relative error."""
    if not (masked := y.detach() < -9000).any():
        return y
    rest = y.masked_fill(masked, 0)
    return rest if not masked.all() and rest.detach().abs().max() < 1000 else y


def states_of(model: nn.Module, watched: list[str], batch: Batch, mixed: bool) -> States:
    """The hidden ones are the first tensor of each watched module's first result."""
    hidden: dict[str, Tensor] = {}

    def keep(name: str, _: Tensor, result: Any) -> None:
        for _, y in itertools.islice(tensors_in(result), name not in hidden):
            hidden[name] = widened(batch.rows(y)).clone()

    hooks = ((model.get_submodule(name), functools.partial(keep, name)) for name in watched)
    with hooked(hooks), mixed_precision(model, mixed):
        outputs = [_unmasked(widened(y)) for y in batch.run(model)]
    return States(outputs, [hidden.get(name, torch.zeros(0)) for name in watched])


def squared_error(states: list[Tensor], targets: list[Tensor]) -> Tensor:
    """The mean of their relative ones. Where a model routes tokens by their values, a state may
    have other rows than its target, and is then left out."""
    errors = [
        functional.mse_loss(y, target, reduction="sum") / (float(target.square().sum()) or 1)
        for y, target in zip(states, targets, strict=True)
        if y.shape == target.shape
    ]
    return sum(errors, torch.zeros(())) / max(len(errors), 1)


def loss(states: States, targets: States) -> Tensor:
    outputs, hidden = map(squared_error, states, targets)
    return (outputs + HIDDEN * hidden) / (1 + HIDDEN)
