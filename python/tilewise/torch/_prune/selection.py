"""Which layers are pruned, and which modules' results count as the model's hidden states."""

import functools
from collections.abc import Iterable

import torch
from torch import nn

from .._layers import kind_for
from .._sparsify import Tied, candidates
from .batches import Batch
from .models import hooked, mixed_precision

_EMBEDDINGS = "embeddings", "embedder", "patch_embed"


def _is_within(name: str, parents: Iterable[str]) -> bool:
    return any(not parent or f"{name}.".startswith(f"{parent}.") for parent in parents)


def _blocks_of(model: nn.Module) -> list[str]:
    """The outermost repeated modules that hold layers, such as a transformer's."""
    found: list[str] = []
    for name, part in model.named_modules():
        if isinstance(part, nn.ModuleList | nn.Sequential) and not _is_within(name, found):
            kinds = [type(child) for child in part.children()]
            for own, child in part.named_children():
                repeated = isinstance(part, nn.ModuleList) or kinds.count(type(child)) > 1
                if repeated and not kind_for(child) and any(map(kind_for, child.modules())):
                    found.append(f"{name}.{own}".lstrip("."))
    return found


@torch.no_grad()
def _calls(model: nn.Module, batch: Batch) -> list[str]:
    """The layers that run, in the order of their first calls."""
    called: dict[str, None] = {}
    layers = ((name, part) for name, part in model.named_modules() if kind_for(part))
    hooks = ((part, functools.partial(lambda n, *_: called.setdefault(n), n)) for n, part in layers)
    with hooked(hooks), mixed_precision(model):
        batch.run(model)
    return list(called)


def _ends(model: nn.Module, called: list[str]) -> list[str]:
    """The embeddings and the head. That is the last of several layers to run, unless it ends a
    block, and in Transformers whatever is outside the base model."""
    names = {part: name for name, part in model.named_modules()}
    ends = [name for name in called[1:][-1:] if not _is_within(name, _blocks_of(model))]
    for part, name in names.items():
        if name.rpartition(".")[2] in _EMBEDDINGS:
            ends.append(name)
        if (base := part._modules.get(getattr(part, "base_model_prefix", ""))) is not None:
            ends += [names[child] for child in part.children() if child is not base]
    return ends


def choose(model: nn.Module, batch: Batch, layers: list[str] | None) -> list[Tied]:
    """The weights to prune, in the order of their use."""
    called = _calls(model, batch)
    tied_by_name = {name: tied for tied in candidates(model) for name in tied.layers}
    names = [name for name in called if not tied_by_name[name].obstacle]
    if layers is None:
        ends = _ends(model, called)
        names = [n for n in names if not any(_is_within(x, ends) for x in tied_by_name[n].layers)]
    else:
        names = [name for name in names if _is_within(name, layers)]
    for asked in layers or []:
        if not any(_is_within(name, [asked]) for name in names):
            why = tied_by_name[asked].obstacle if asked in tied_by_name else None
            why = why or "no layer of that name or within it runs and is one that sparsify takes"
            raise ValueError(f"{asked!r} cannot be pruned: {why}")
    if not names:
        raise ValueError(
            "there is no layer to prune: the embeddings and the head are left unless `layers` "
            "names them, and so are layers that do not run or that sparsify does not take"
        )
    return list({tied_by_name[name].first: tied_by_name[name] for name in names}.values())


def watched_in(model: nn.Module, chosen: list[Tied]) -> list[str]:
    """The blocks that hold those layers, and the layers that are in no block."""
    blocks = _blocks_of(model)
    names = (name for tied in chosen for name in tied.layers)
    holders = (next((b for b in blocks if _is_within(name, [b])), name) for name in names)
    return list(dict.fromkeys(holders))
