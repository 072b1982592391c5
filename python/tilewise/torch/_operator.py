"""How a function becomes an operator of torch.ops.tilewise, which compilers and tracers can see."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._dense import check_tensor

_library = torch.library.Library("tilewise", "DEF")
_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16


def check_floats(**tensors: Tensor | None) -> None:
    """They must be dense, on the CPU and of one float type."""
    first = None
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, not {_kind_of(tensor)}")
        check_tensor(tensor, name)
        if tensor.dtype not in _FLOATS:
            raise TypeError(
                f"{name} holds {tensor.dtype}, but must hold float32, float64, float16 or bfloat16"
            )
        first = first or (name, tensor.dtype)
        if tensor.dtype != first[1]:
            raise TypeError(
                f"{name} holds {tensor.dtype} and {first[0]} {first[1]}, but PyTorch types do not "
                "mix: convert one of them"
            )


def check_scale(scale: Any) -> Any:
    """An operator would take a tensor for a number, and lose its gradient."""
    if isinstance(scale, Tensor):
        raise TypeError("scale must be a number: to learn one, multiply an operand by it")
    return scale


def _kind_of(x: Any) -> str:
    return f"one in {x.layout}" if isinstance(x, Tensor) else type(x).__name__


def _keep_arguments(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.others = [None if isinstance(x, Tensor) else x for x in inputs]
    ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in inputs))


def define(
    run: Callable[..., Any], fake: Callable[..., Any], backward: Callable[..., Any] | None = None
) -> Any:
    """The operator has `run`'s name and signature. `fake` gives results of the right shape.

    `backward` takes the names of the arguments that need gradients, the result's gradient and all
    the arguments, and gives gradients by name.
    """
    name = run.__name__.removeprefix("_")
    _library.define(name + torch.library.infer_schema(run, mutates_args=()))
    operator = getattr(torch.ops.tilewise, name).default
    names = [argument.name for argument in operator._schema.arguments]

    @functools.wraps(run)
    def on_the_cpu(*arguments: Any) -> Any:
        torch.get_num_threads()  # passes torch.set_num_threads on to OpenMP in a new thread
        with torch.no_grad():
            return run(*arguments)

    def differentiate(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if backward is None:
            raise NotImplementedError(f"tilewise cannot differentiate {name} a second time")
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        arguments = [other if tensor is None else tensor for tensor, other in pairs]
        wanted = {name for name, need in zip(names, ctx.needs_input_grad, strict=True) if need}
        return tuple(map(backward(wanted, *gradients, *arguments).get, names))

    _library.impl(name, on_the_cpu, "CPU")
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_autograd(
        operator, differentiate, setup_context=_keep_arguments, lib=_library
    )
    return operator
