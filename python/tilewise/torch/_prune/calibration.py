"""Pruning in one shot: which layers can spare the most, and the moments of their inputs."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import matmul
from .._geometry import paddings_of
from .._sparsify import Tied
from .batches import Batch, widened
from .loss import states_of
from .models import hooked, mixed_precision
from .surgeon import by_runs, operate

ROWS = 8192  # of input, on average over the weights, after which no more batches are read
MOMENTS = 1 << 25  # elements held at once, or twice the widest layer's if that is more
PANEL = 384  # rows of the moments' triangle that are updated together
HIDDEN = 0.1  # the hidden states' weight in a layer's importance, where the outputs' is 1
SAMPLES = 4096  # of each layer's costs


class Layer:
    """A weight, and what the survey learns of the layers that share it."""

    def __init__(self, tied: Tied) -> None:
        self.tied, self.matrix, self.rows = tied, tied.weight[0].flatten(1), 0
        # Sums of squares: of each output's gradient, and of each input.
        self.importance, self.energy = map(self.matrix.new_zeros, self.matrix.shape)
        # A factor for each row of input, at each call, which grows with the row's gradient.
        self.emphasis: dict[Batch, list[Tensor]] = {}


def _hooked(layers: Iterable[Layer], hook: Callable[..., Any]) -> Any:
    pairs = ((layer, module) for layer in layers for module in layer.tied.layers.values())
    return hooked((module, functools.partial(hook, layer, module)) for layer, module in pairs)


def input_rows(layer: nn.Module, x: Tensor, batch: Batch) -> Tensor:
    """What the weight's rows are multiplied by: tokens, or a convolution's patches."""
    if not hasattr(layer, "kernel_size"):
        return widened(batch.rows(x))
    axes = len(layer.kernel_size)
    sides = [side for pair in paddings_of(layer)[::-1] for side in pair]
    x = x.reshape(-1, *x.shape[-1 - axes :])
    x = functional.pad(x, sides, layer.padding_mode.replace("zeros", "constant"))
    windows = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for axis, (kernel, stride, dilation) in enumerate(windows):
        x = x.unfold(2 + axis, (kernel - 1) * dilation + 1, stride)[..., ::dilation]
    return widened(x.movedim(1, 1 + axes).flatten(1 + axes).flatten(0, -2))


def _output_rows(layer: nn.Module, y: Tensor, batch: Batch) -> Tensor:
    if not hasattr(layer, "kernel_size"):
        return widened(batch.rows(y))
    return widened(y.movedim(-1 - len(layer.kernel_size), -1).flatten(0, -2))


def _survey(model: nn.Module, layers: list[Layer], watched: list[str], batch: Batch) -> None:
    """Sends random signs back from the model's states. The squares of what reaches a layer estimate
    how much an error there would move them: the diagonal of the Gauss-Newton matrix."""
    anchor = torch.zeros((), requires_grad=True)

    def note(layer: Layer, module: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        x = input_rows(module, x.detach(), batch)
        layer.energy += x.square().sum(0)
        layer.rows += len(x)
        layer.emphasis.setdefault(batch, []).append(emphasis := x.new_ones(len(x)))

        def note_gradient(gradient: Tensor) -> None:
            squares = _output_rows(module, gradient, batch).square()
            layer.importance += squares.sum(0)
            emphasis.copy_(squares.sum(1) ** 0.25)

        if (y := y + anchor).requires_grad:
            y.register_hook(note_gradient)
        return y

    with _hooked(layers, note):
        outputs, hidden = states_of(model, watched, batch, mixed=True)
    probe = anchor
    for states, share in (outputs, 1), (hidden, HIDDEN):
        for y in states:
            scale = (share / len(states)) ** 0.5 / (float(y.detach().norm()) or 1)
            probe = probe + scale * (y * torch.randn_like(y).sign()).sum()
    if not probe.isfinite():
        raise ValueError("the model gives Inf or NaN for one of the batches")
    probe.backward()


def _share_out(layers: list[Layer], sparsity: float, run: int) -> list[int]:
    """How many runs each layer loses. One threshold on the estimated cost of every run gives each
    layer a density. The estimate is rough, so the square roots of those are scaled to the total."""
    samples, counts = [], []
    for layer in layers:
        costs = by_runs(layer.matrix.square() * layer.energy, run) * layer.importance[:, None]
        counts.append(costs.numel())
        samples.append(costs.flatten()[torch.randint(counts[-1], (SAMPLES,))] / max(layer.rows, 1))
    costs, sizes = torch.stack(samples), torch.tensor(counts, dtype=torch.float64)
    ranked, order = costs.flatten().sort()
    below = sizes[order // SAMPLES].cumsum(0) / SAMPLES
    threshold = ranked[(below[:-1] < sparsity * sizes.sum()).sum()]
    shares = (costs > threshold).double().mean(1).clamp(min=0.002)
    shares = shares.where(costs.any(1), 1 - sparsity).sqrt()  # no gradient reached the others
    density = torch.zeros_like(shares)
    for _ in layers:  # what a full layer cannot take goes to the rest
        if (full := density >= 1).all():
            break
        left = (1 - sparsity) * sizes.sum() - sizes[full].sum()
        density = (shares * left / (shares * sizes)[~full].sum()).where(~full, 1)
    totals = ((1 - density) * sizes).cumsum(0).round().long()
    zeros: list[int] = totals.diff(prepend=totals.new_zeros(1)).tolist()
    return zeros


def _groups(layers: list[Layer]) -> Iterator[list[Layer]]:
    sizes = [len(layer.energy) ** 2 for layer in layers]
    room, start = max(MOMENTS, 2 * max(sizes)), 0
    for end in range(1, len(layers) + 1):
        if end == len(layers) or sum(sizes[start : end + 1]) > room:
            yield layers[start:end]
            start = end


class _Enough(Exception):
    """Ends a pass once the layers that it is for have run."""


@torch.no_grad()
def _add_moments(model: nn.Module, moments: dict[Layer, Tensor], batch: Batch) -> None:
    """To their lower triangles."""
    calls = {layer: list(layer.emphasis.get(batch, [])) for layer in moments}

    def add(layer: Layer, module: nn.Module, x: Tensor, _: Tensor) -> None:
        x = input_rows(module, x, batch) * calls[layer].pop(0)[:, None]
        for end in range(PANEL, x.shape[1] + PANEL, PANEL):
            panel = slice(end - PANEL, end)
            matmul(x[:, panel].T, x[:, :end], out=moments[layer][panel, :end], beta=1)
        if not any(calls.values()):
            raise _Enough

    with _hooked(moments, add), mixed_precision(model), contextlib.suppress(_Enough):
        batch.run(model)


def one_shot(
    model: nn.Module,
    chosen: list[Tied],
    watched: list[str],
    batches: list[Batch],
    sparsity: float,
    run: int,
) -> Iterator[Tensor]:
    """Each chosen weight, pruned. The model is only read."""
    layers, sample = [Layer(tied) for tied in chosen], []
    weights = sum(layer.matrix.numel() for layer in layers)
    for batch in batches:
        _survey(model, layers, watched, batch)
        sample.append(batch)
        if sum(layer.rows * layer.matrix.numel() for layer in layers) >= ROWS * weights:
            break
    zeros = dict(zip(layers, _share_out(layers, sparsity, run), strict=True))
    for group in _groups(layers):
        moments = {layer: layer.energy.new_zeros(2 * layer.energy.shape) for layer in group}
        for batch in sample:
            _add_moments(model, moments, batch)
        for layer in group:
            importance = layer.importance / (float(layer.importance.mean()) or 1) + 1e-6
            matrix = operate(layer.matrix, moments.pop(layer), importance.sqrt(), zeros[layer], run)
            yield layer.tied.kind.upright(matrix.reshape(layer.tied.weight[0].shape)).contiguous()
