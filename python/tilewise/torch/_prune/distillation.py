"""Training a pruned model, with its pattern fixed, to give the dense one's states."""

import contextlib
import math
from collections.abc import Collection, Iterator
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._sparsify import StandIns, candidates, judge, replace, stand_ins_for
from .batches import Batch
from .loss import loss, squared_error, states_of
from .models import has_bfloat16

RATE = 0.0125  # Adam's largest step, as a share of a typical weight times the relative error
WARM_UP = 0.1  # of the steps
TOKENS = 512  # for which a sparse layer's gain is predicted
NOISE = 0.05  # the most that bfloat16 may add to the loss, as a share of it


class Distance(NamedTuple):
    loss: float
    error: float  # relative
    of: str  # the outputs, or the hidden states where no outputs can be compared


@contextlib.contextmanager
def trainable(student: nn.Module, pruned: set[str], watched: list[str]) -> Iterator[nn.Module]:
    """Lets the pruned weights train, on sparse layers where those are faster, and with them the
    biases and norms of the watched modules."""
    for x in {x for name in watched for x in student.get_submodule(name).parameters()}:
        if x.ndim == 1 and x.is_floating_point():
            x.data = x.clone()
            x.requires_grad_()
    stand_ins: StandIns = {}
    for tied in candidates(student):
        if pruned & tied.layers.keys():
            tied.first.weight.requires_grad_()
            matrix, _ = judge(tied, TOKENS, True, False, 1.8 if has_bfloat16() else 1.15)
            stand_ins |= {} if matrix is None else stand_ins_for(tied, matrix, True)
    yield replace(student, stand_ins)
    replace(student, {sparse: layer for layer, sparse in stand_ins.items()})
    for layer, sparse in stand_ins.items():
        layer.weight.data, layer.bias = sparse.dense_weight(), sparse.bias


class Teacher:
    """The dense model, with its states in full precision on the batches that test a student."""

    @torch.no_grad()
    def __init__(self, model: nn.Module, watched: list[str], tests: list[Batch]) -> None:
        self.model, self.watched = model, watched
        self.answers = {batch: states_of(model, watched, batch, False) for batch in tests}
        self.noise = self.distance(model, mixed=True).loss

    @torch.no_grad()
    def distance(self, student: nn.Module, mixed: bool = False) -> Distance:
        losses = []
        errors: dict[str, list[float]] = {"outputs": [], "hidden states": []}
        for batch, targets in self.answers.items():
            states = states_of(student, self.watched, batch, mixed)
            losses.append(float(loss(states, targets)))
            for own, ys, wanted in zip(errors.values(), states, targets, strict=True):
                if any(y.shape == target.shape for y, target in zip(ys, wanted, strict=True)):
                    own.append(float(squared_error(ys, wanted)))
        of = "outputs" if errors["outputs"] else "hidden states"
        return Distance(fmean(losses), fmean(errors[of] or [math.nan]) ** 0.5, of)

    def distil(self, student: nn.Module, steps: Collection[Batch], before: Distance) -> Distance:
        """A student that this would leave further away is put back as it was."""
        named = {name: x for name, x in student.named_parameters() if x.requires_grad}
        start = {x: x.detach().clone() for x in named.values()}
        zeros = {x: x == 0 for x in start if x.ndim > 1}  # of the layers that stayed dense
        optimiser = _optimiser(named, RATE * before.loss**0.5)
        count, mixed = len(steps), self.noise < NOISE * before.loss
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda i: min((i + 1) / (WARM_UP * count + 1), 1 - i / count)
        )
        for batch in steps:
            with torch.no_grad():
                targets = states_of(self.model, self.watched, batch, mixed)
            error = loss(states_of(student, self.watched, batch, mixed), targets)
            if not error.isfinite():
                raise ValueError("the model gives Inf or NaN for one of the batches")
            if error.requires_grad:
                error.backward()
            for x, mask in zeros.items():
                if x.grad is not None:
                    x.grad.masked_fill_(mask, 0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        after: Distance = self.distance(student)
        if after.loss < before.loss:
            return after
        for x, values in start.items():
            x.detach().copy_(values)
        return before


def _optimiser(named: dict[str, Tensor], rate: float) -> torch.optim.Optimizer:
    """A weight's steps are in proportion to its size. Biases and norms take the mean of those."""
    weights = (x for name, x in named.items() if x.ndim > 1 or name.endswith("values"))
    sizes = {x: float(x.detach().norm()) / max(int(x.count_nonzero()), 1) ** 0.5 for x in weights}
    mean = fmean(sizes.values())
    groups = [{"params": [x], "lr": rate * sizes.get(x, mean)} for x in named.values()]
    return torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)
