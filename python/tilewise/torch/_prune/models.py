"""The copies of a model that pruning works on. The model itself is written once, at the end."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._layer import SparseLayer
from .._layers import kind_for
from .._masks import pruned_names
from .._sparsify import opened
from .batches import widened


@contextlib.contextmanager
def twin(model: nn.Module, convert: Callable[[Tensor], Tensor]) -> Iterator[nn.Module]:
    """A frozen copy in eval() with a layer for each of attention's projections. Its parameters are
    on the model's memory, unless `convert` moves them."""
    memo: dict[int, Any] = {
        id(x): nn.Parameter(convert(x.detach()), False) for x in model.parameters()
    }
    memo |= {id(x): convert(x.detach()).clone() for x in model.buffers()}
    for part in model.modules():  # deepcopy refuses what a hook derived from parameters
        derived = (x for x in vars(part).values() if isinstance(x, Tensor) and not x.is_leaf)
        memo |= {id(x): x.detach() for x in derived}
    with opened(copy.deepcopy(model, memo).eval()) as (root,):
        for part in root.modules():
            if isinstance(part, nn.TransformerEncoder):
                part.use_nested_tensor = False
        yield root


def workable(x: Tensor) -> Tensor:
    return widened(x.clone() if x.is_inference() else x)


def check(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for name, part in model.named_modules():
        name = name or "the model"
        if isinstance(part, SparseLayer):
            raise ValueError(f"{name} is sparse already: densify the model first")
        if pruned_names(part):
            raise ValueError(f"{name} has a pruning mask: call torch.nn.utils.prune.remove first")
        if any(nn.parameter.is_lazy(x) or not x.is_cpu for x in part.parameters(False)):
            raise ValueError(f"{name} has a parameter that is lazy, or is not on the CPU")


@torch.inference_mode()
def write_back(student: nn.Module, model: nn.Module) -> None:
    """All of the parameters or, if that is interrupted, none."""
    written = []
    with twin(model, lambda x: x) as target:
        try:
            for name, x in target.named_parameters():
                if (new := student.get_parameter(name)).data_ptr() != x.data_ptr():
                    written.append((x, x.clone()))
                    x.copy_(new)
        except BaseException:
            for x, old in reversed(written):
                x.copy_(old)
            raise


@contextlib.contextmanager
def hooked(hooks: Iterable[tuple[nn.Module, Callable[..., Any]]]) -> Iterator[None]:
    """Each hook gets its module's first argument and result, and may return another result."""
    with contextlib.ExitStack() as stack:
        for module, hook in hooks:

            def call(_: nn.Module, args: Any, kwargs: Any, y: Any, hook: Any = hook) -> Any:
                return hook(next(iter((*args, *kwargs.values())), None), y)

            stack.enter_context(module.register_forward_hook(call, with_kwargs=True))
        yield


def has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def _in_bfloat16(forward: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        return widened(forward(*args, **kwargs))


@contextlib.contextmanager
def mixed_precision(model: nn.Module, wanted: bool = True) -> Iterator[None]:
    """Runs the dense layers in bfloat16 where the processor has it. Autocast over the whole model
    would be less accurate, and slower in attention and around the sparse layers."""
    layers = [x for x in model.modules() if kind_for(x) and "forward" not in vars(x)]
    with contextlib.ExitStack() as stack:
        for layer in layers if wanted and has_bfloat16() else []:
            layer.forward = functools.partial(_in_bfloat16, layer.forward)
            stack.callback(delattr, layer, "forward")
        yield
