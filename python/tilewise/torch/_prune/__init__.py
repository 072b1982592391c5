"""Pruning a dense model without labels: in one shot, and then by distillation."""

import functools
import numbers
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..._dense import as_flag
from ..._plan import count_of
from . import models
from .batches import Batch, read
from .calibration import one_shot
from .distillation import Teacher, trainable
from .selection import choose, watched_in

TESTS = 2  # the most batches that are held back to measure the result. One in 16 may be


def _shuffled(batches: list[Batch]) -> list[Batch]:
    return [batches[i] for i in torch.randperm(len(batches))]


def _names(layers: Iterable[str] | None) -> list[str] | None:
    names = None if layers is None else [layers] if isinstance(layers, str) else list(layers)
    if not all(isinstance(name, str) for name in names or []):
        raise TypeError("layers must be modules' names, as named_modules() gives them")
    return names


def prune(
    model: nn.Module,
    batches: Iterable[Any],
    sparsity: float = 0.8,
    *,
    run: int = 1,
    epochs: int = 1,
    layers: Iterable[str] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> nn.Module:
    """Sets a share `sparsity` of the weights of the model's layers to zero, in place, and adjusts
    the rest so that its outputs on `batches` move little. A line on stderr says how far they did.

    A batch is what the model is called with, without labels: a tensor, a tuple of arguments or a
    dictionary of keywords. Zeros come in aligned runs of `run` inputs; int8 is fastest with 4.
    After pruning in one shot, `epochs` passes over the batches distil the dense model into the
    pruned one. `layers` names the modules to prune: by default, all but the embeddings and the
    head. `seed` fixes the order of the batches, and `progress` shows a bar.

    Returns the model, with plain layers for `sparsify` to take. After an error or an interrupt it
    is as it was.
    """
    from tqdm import tqdm  # the rest of tilewise.torch needs only PyTorch

    models.check(model)
    if not isinstance(sparsity, numbers.Real):
        raise TypeError(f"sparsity must be a number, not {sparsity!r}")
    if not 0 <= (sparsity := float(sparsity)) < 1:
        raise ValueError(f"sparsity is a share: at least 0 and below 1, not {sparsity}")
    run, epochs = count_of(run, "run", least=1, bits=8), count_of(epochs, "epochs", bits=16)
    seed, names = count_of(seed, "seed"), _names(layers)
    track = functools.partial(tqdm, disable=not as_flag(progress, "progress"), mininterval=1)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.compiler.set_stance("force_eager"),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        models.twin(model, models.workable) as dense,
        models.twin(model, models.workable) as student,
    ):
        torch.default_generator.manual_seed(seed)
        lessons = _shuffled(read(batches, model))
        held = [lessons.pop() for _ in range(min(len(lessons) // 16, TESTS))]
        chosen = choose(dense, lessons[0], names)
        watched = watched_in(dense, chosen)
        teacher = Teacher(dense, watched, held or lessons[-TESTS:])

        weights = one_shot(dense, chosen, watched, lessons, sparsity, run)
        size = zeros = 0
        for tied in track(chosen, "pruning", unit="layer"):
            weight = nn.Parameter(next(weights), False)
            size, zeros = size + weight.numel(), zeros + int((weight == 0).sum())
            for name in tied.layers:
                student.get_submodule(name).weight = weight
        del weights

        pruned = {name for tied in chosen for name in tied.layers}
        with trainable(student, pruned, watched) as fast:
            before = teacher.distance(fast)
            moved = f"{before.of} moved by {before.error:.1%}"
            if steps := [batch for _ in range(epochs) for batch in _shuffled(lessons)]:
                after = teacher.distil(fast, track(steps, "distilling", unit="batch"), before)
                moved = f"{after.of} moved by {after.error:.1%}"
                moved += f" ({before.error:.1%} before distillation)"
        print(
            f"prune: {zeros / size:.1%} zeros in {len(pruned)} layers. On "
            f"{'batches held back' if held else 'the last batches'} the {moved}",
            file=sys.stderr,
        )
        models.write_back(student, model)
    return model
