"""torch.compile(model, backend="tilewise"), which PyTorch finds by its entry point.

The graph of PyTorch's Python calls is rewritten, and then run as it is: no code is compiled.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._dynamo import config, exc
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.builder import record_automatic_dynamic
from torch._guards import CompileContext

from . import buffers, fusion, spellings
from .nodes import name_of, value_of


def _varying_axes(x: Tensor) -> range:
    """The batch, and the length of token numbers, masks and embeddings. Images keep their size."""
    if not x.is_floating_point():
        return range(x.ndim)
    return range(x.ndim - 1 if x.ndim < 4 else 1)


def _free_the_sizes(graph: fx.Graph) -> None:
    """PyTorch compiles for fixed sizes until it has seen others. This shows it others now, and
    starts the trace again. An axis of length 1 is a case of its own to PyTorch, whatever it saw."""
    tracer = InstructionTranslator.current_tx()
    freed = vars(CompileContext.get()).setdefault("freed_by_tilewise", set())
    before = len(freed)
    for node in graph.find_nodes(op="placeholder") if config.automatic_dynamic_shapes else ():
        x = value_of(node)
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
            continue
        if isinstance(x, nn.Parameter) or not all(type(n) is int for n in x.shape):
            continue
        axes = _varying_axes(x)
        if any(x.shape[axis] > 1 for axis in axes):
            source = node.meta["grapharg"].source
            if not source.guard_source.is_unspecialized_nn_module():
                shape = [n + (axis in axes) for axis, n in enumerate(x.shape)]
                record_automatic_dynamic(tracer, source.name, torch.empty(shape, device="meta"))
                freed.add(source.name)
    if len(freed) > before:
        tracer.speculation_log.clear()
        raise exc.TensorifyScalarRestartAnalysis(restart_reason="tilewise frees the inputs' sizes")


def reach_first_layer() -> None:
    """Called while a sparse layer is traced. Starting again now saves most of a trace."""
    output = InstructionTranslator.current_tx().output
    first = "layer_reached" not in vars(output)
    vars(output)["layer_reached"] = True
    if first and getattr(output.compiler_fn, "compiler_name", None) == "tilewise":
        _free_the_sizes(output.root_tracer.graph)


def _differentiates(node: fx.Node) -> bool:
    if node.op == "placeholder":
        return False
    return bool(getattr(value_of(node), "requires_grad", False)) or "dual" in name_of(node)


def compile_graph(module: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    graph = module.graph
    _free_the_sizes(graph)
    if not any(map(_differentiates, graph.nodes)):
        spellings.simplify(graph)
        fusion.fuse(graph)
        buffers.assign(graph)
        module.recompile()
    forward: Callable[..., Any] = module.forward
    return forward
