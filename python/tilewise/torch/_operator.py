"""How a function becomes an operator of torch.ops.tilewise, which compilers and tracers can see."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .._dense import check_tensor

_library = torch.library.Library("tilewise", "DEF")
_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
_PLAIN = Tensor, nn.Parameter


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps torch.compile out of a function and what it calls, without importing the compiler."""
    disabled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal disabled
        if disabled is None and "torch._dynamo" in sys.modules:
            disabled = torch.compiler.disable(function)
        return (disabled or function)(*arguments)

    return call


def check_floats(**tensors: Tensor | None) -> None:
    """They must be dense, on the CPU and of one float type."""
    first = None
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if isinstance(tensor, Tensor):
            check_tensor(tensor, name)
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, not {_kind_of(tensor)}")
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


def autocast(first: Tensor, *others: Any) -> tuple[torch.dtype | None, tuple[Any, ...]]:
    """The type that torch.autocast gives a product, if any, and the operands in the first's type.

    16-bit operands are summed in float32 anyway, so only the result is rounded. As in PyTorch,
    float64 and integers are left alone.
    """
    if not torch.is_autocast_enabled("cpu") or not _is_eligible(first):
        return None, (first, *others)
    cast = [x.to(first.dtype) if _is_eligible(x) else x for x in others]
    return torch.get_autocast_dtype("cpu"), (first, *cast)


def _is_eligible(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point() and x.dtype != torch.float64


def is_plain_inference(*tensors: Tensor | None) -> bool:
    """Whether a call may go round PyTorch's dispatcher: its operands are plain CPU tensors, and
    neither autograd, autocast, a tracer, a transform nor a mode would have seen it."""
    if (
        torch.compiler.is_dynamo_compiling()
        or torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch.is_autocast_enabled("cpu")
        or forward_ad._current_level >= 0
    ):
        return False
    differentiates = torch.is_grad_enabled()
    for x in tensors:
        if x is not None and (
            type(x) not in _PLAIN
            or not x.is_cpu
            or x.layout is not torch.strided
            or x.is_nested
            or x.is_neg()
            or (differentiates and x.requires_grad)
        ):
            return False
    return True


def check_scale(scale: Any) -> Any:
    """An operator would take a tensor for a number, and lose its gradient."""
    if isinstance(scale, Tensor):
        raise TypeError("scale must be a number: to learn one, multiply an operand by it")
    return scale


def _kind_of(x: Any) -> str:
    return f"one in {x.layout}" if isinstance(x, Tensor) else type(x).__name__


def define(
    run: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    needs: Callable[..., tuple[Any, ...]] = lambda *arguments: arguments,
    keep_result: bool = False,
) -> Any:
    """The operator has `run`'s name and signature. `fake` gives results of the right shape.

    `backward` takes the names of the arguments that need gradients, the result's gradient and all
    the arguments, and gives gradients by name. `needs` may put None for arguments that it does not
    need, so that they are not kept. With `keep_result`, the result follows the arguments in both.
    """
    name = run.__name__.removeprefix("_")
    _library.define(name + torch.library.infer_schema(run, mutates_args=()))
    operator = getattr(torch.ops.tilewise, name).default
    names = [argument.name for argument in operator._schema.arguments]

    @uncompiled
    @functools.wraps(run)
    def on_the_cpu(*arguments: Any) -> Any:
        torch.get_num_threads()  # passes torch.set_num_threads on to OpenMP in a new thread
        with torch.no_grad():
            return run(*arguments)

    def keep_arguments(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        inputs = needs(*inputs, output) if keep_result else needs(*inputs)
        ctx.others = [None if isinstance(x, Tensor) else x for x in inputs]
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in inputs))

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
        operator, differentiate, setup_context=keep_arguments, lib=_library
    )
    return operator
