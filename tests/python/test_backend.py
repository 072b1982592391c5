"""torch.compile(model, backend="tilewise")."""

import copy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional

import tilewise as tw
import tilewise.torch as twt
from architectures import BUILDERS, assert_close, build, inputs, prune
from tilewise.torch._backend import buffers


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """For each graph that was rewritten, how often it calls what."""
    seen, assign = [], buffers.assign

    def note(graph):
        assign(graph)
        calls = [node for node in graph.nodes if node.op.startswith("call")]
        names = [getattr(node.target, "__name__", node.target) for node in calls]
        seen.append(Counter(names))

    monkeypatch.setattr(buffers, "assign", note)
    torch.compiler.reset()
    return seen


def compiled(dense, **options):
    model = twt.sparsify(copy.deepcopy(dense), min_gain=0, **options)
    return model, torch.compile(model, backend="tilewise", fullgraph=True)


STEPS = {
    "bert": {"sharedproduct": 2, "product": 7, "attention": 2, "normalize": 1},
    "gpt2": {"product": 8, "attention": 2, "normalize": 4},
    "llama": {"sharedproduct": 2, "gatedproduct": 2, "product": 5, "attention": 2},
    "vit": {"sharedproduct": 2, "attention": 2},
    "resnet": {"product": 12},
}


@pytest.mark.parametrize("name", BUILDERS)
@torch.inference_mode()
def test_architectures_are_fused_and_compiled_once(name, graphs):
    with torch.inference_mode(False):
        dense = build(name)
    _, fast = compiled(dense)
    batches = [inputs(name, *sizes) for sizes in ((2, 19), (5, 33), (2, 7))]
    results = [fast(**given) for given in batches]  # later passes must leave earlier results alone
    for given, result in zip(batches, results, strict=True):
        expected = dense(**given)
        assert_close(result[0], expected[0])
        if name in ("gpt2", "llama"):
            caches = (each.past_key_values.layers[1].values for each in (result, expected))
            assert_close(*caches)
    [calls] = graphs
    assert {step: calls[step] for step in STEPS[name]} == STEPS[name]
    unfused = "gelu", "relu", "silu", "pow", "layer_norm", "batch_norm", "frozen.default"
    assert [call for call in unfused if calls[call]] == []


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(24, 24) for _ in range(3))
        self.norm, self.batch, self.wiring = nn.LayerNorm(24), nn.BatchNorm1d(24), wiring

    def forward(self, x):
        return self.wiring(self, x)


def input_is_written_before_the_residual(m, x):
    y = m.a(x)
    x.mul_(2)
    return y + x, m.b(x)


def residual_is_the_one_written(m, x):
    x += m.a(x)
    return x.relu()


def part_is_written_through_a_view(m, x):
    q, k = m.a(x), m.b(x)
    q.view(-1)[:5] = 3
    return m.c(q) * k, k.view(-1)


def attends(m, x):
    q, k, v = (layer(x).view(3, 6, 4, 6).transpose(1, 2) for layer in (m.a, m.b, m.c))
    attend, hidden = functional.scaled_dot_product_attention, x[0, :, :6] > 0.5
    return (
        attend(q, k, v, hidden, scale=0.3),
        attend(q, k, v, x[:, None, :1, :6]),
        attend(q, k, v, x.view(3, 4, 6, 6) > 0.5),
        attend(q, k[:, :2, :4], v[:, :2, :4], is_causal=True, enable_gqa=True),
        attend(q[:, :, :1], k[:, :1], v[:, :1], hidden[:1]),
        attend(q[:, :1], k, v),
        *(
            attend(q[:, :, :1], k[:, :2], v[:, :2], mask, is_causal=mask is None, enable_gqa=True)
            for mask in (None, hidden[:1], x[:, :4, None, :6], x[:, :4, None, :6] > 0)
        ),
    )


WIRINGS = {
    "written input": input_is_written_before_the_residual,
    "written residual": residual_is_the_one_written,
    "written part": part_is_written_through_a_view,
    "attention": attends,
    "broadcasts": lambda m, x: (m.a(x[:1]) + x, m.b(x) * x[0], torch.add(m.c(x), x, alpha=2)),
    "used twice": lambda m, x: ((y := m.a(x)) + y, (z := m.b(y)).relu() + z),
    "other order": lambda m, x: m.norm(functional.relu6(m.a(x)) + x) * functional.silu(m.b(x)),
    "transposed": lambda m, x: (
        (x.transpose(0, 1) + m.a(x.transpose(0, 1))).transpose(0, 1).view(-1)
    ),
    "batch norm": lambda m, x: (m.batch(m.a(x[0])).relu(), m.batch(m.b(x[0]).expand(24, 6, 24).mT)),
    "one token": lambda m, x: (m.a(y := x[0, 0]), m.c(m.norm(m.b(y))), m.c(m.a(x[:0]))),
}


@pytest.mark.parametrize("name", WIRINGS)
def test_what_must_not_be_fused_is_not(name):
    dense = prune(Wired(WIRINGS[name]))
    _, fast = compiled(dense)
    xs = torch.randn(2, 3, 6, 24)
    ours, theirs = xs.clone(), xs.clone()
    torch.testing.assert_close([fast(x) for x in ours], [dense(x) for x in theirs])
    torch.testing.assert_close(ours, theirs)


def viewed(m, x):
    """The reshape is a copy, and the slice follows a size that its tensor does not."""
    y, z = m.a(x), m.b(m.norm.weight.expand(9, 24))
    first, second = y.chunk(2, -2)
    turned = y.transpose(0, 1).reshape(-1, 24)
    return m.c(turned), m.c(z[: len(x)]), m.c(first), m.c(second.unbind(-2)[0])


@torch.inference_mode()
def test_views_of_buffers_follow_values_and_sizes():
    with torch.inference_mode(False):
        dense = prune(Wired(viewed))
    _, fast = compiled(dense)
    for batch in (3, 3, 5, 5, 2, 3):
        x = torch.randn(batch, 6, 24)
        torch.testing.assert_close(fast(x), dense(x))


def test_biases_of_shared_layers_may_have_any_stride_but_not_any_length():
    dense = prune(Wired(lambda m, x: (m.a(x), m.b(x))))
    model, fast = compiled(dense)
    x, bias = torch.randn(3, 24), torch.randn(24, 2)[:, 1]
    model.b.bias = dense.b.bias = nn.Parameter(bias, requires_grad=False)
    torch.testing.assert_close(fast(x), dense(x))
    for wrong in (bias[1:], bias.repeat(2), bias[None]):
        model.b.bias = nn.Parameter(wrong, requires_grad=False)
        with pytest.raises(ValueError, match="bias"):
            fast(x)


def written_between(m, x):
    y = m.a(x)
    x.mul_(2)
    return functional.silu(m.b(x)) * y


GATES = {
    "gate first": (1, lambda m, x: m.c(functional.silu(m.a(x)) * m.b(x))),
    "up first": (1, lambda m, x: m.norm(m.a(x) * functional.gelu(m.b(x)))),
    "one layer twice": (1, lambda m, x: m.a(x).relu() * m.a(x)),
    "no activation": (1, lambda m, x: m.a(x) * m.b(x) + m.c(x)),
    "two activations": (0, lambda m, x: m.a(x).relu() * functional.silu(m.b(x))),
    "gate used twice": (0, lambda m, x: functional.silu(m.a(x)) * (y := m.b(x)) + y),
    "two inputs": (0, lambda m, x: functional.silu(m.a(x)) * m.b(x + 1)),
    "written input": (0, written_between),
}


@pytest.mark.parametrize("name", GATES)
def test_gate_and_up_are_one_product(name, graphs):
    joined, wiring = GATES[name]
    dense = prune(Wired(wiring))
    model, fast = compiled(dense)
    for x in torch.randn(2, 5, 24), torch.randn(3, 50, 24):
        assert_close(fast(x.clone()), dense(x.clone()))
    assert [calls["gatedproduct"] for calls in graphs] == [joined]
    torch.testing.assert_close(model.state_dict(), dense.state_dict(), rtol=0, atol=0)
    model.a.values.mul_(2), dense.a.weight.data.mul_(2)
    assert_close(fast(x.clone()), dense(x.clone()))


@pytest.mark.parametrize(
    "wiring",
    [
        lambda m, x: m.a(x).relu() * m.b(x) + m.a(y := x + 1).relu() * m.c(y),
        lambda m, x: m.a(x) - m.b(x) - m.c(x),
    ],
)
def test_joined_layers_plan_once_and_again_for_their_first_write(wiring):
    dense, x, searches = prune(Wired(wiring)), torch.randn(9, 24), []
    model, fast = compiled(dense)
    for turn in range(6):
        if turn > 2:
            model.b.values.mul_(2), dense.b.weight.data.mul_(2)
        before = tw.planning_counts()["searched"]
        assert_close(fast(x), dense(x))
        searches.append(tw.planning_counts()["searched"] > before)
    assert searches == [True, False, False, True, False, False]


@pytest.mark.parametrize("quantized", ["b", "ab"])
def test_a_gate_in_int8(quantized):
    model, x = prune(Wired(GATES["gate first"][1])), torch.randn(9, 24)
    for name in "abc":
        quantize = "int8" if name in quantized else None
        holder = twt.sparsify(nn.Sequential(getattr(model, name)), min_gain=0, quantize=quantize)
        setattr(model, name, holder[0])
    expected = model(x)
    assert_close(torch.compile(model, backend="tilewise")(x), expected)
    assert_close(model(x), expected)


def block(m, x):
    q, k = m.a(x), m.b(x)
    return m.norm(m.batch(m.c(q * k)) + x)


@pytest.mark.parametrize("wiring", [block, lambda m, x: m.c(m.a(x) - m.b(x))])
def test_every_write_shows_without_compiling_again(wiring, graphs):
    model, fast = compiled(prune(Wired(wiring)))
    x = torch.randn(9, 24)
    for tensor in [None, *model.parameters(), model.batch.running_var]:
        if tensor is not None:
            tensor.data.mul_(1.25)
        assert_close(fast(x), twt.densify(copy.deepcopy(model))(x))
    other = prune(Wired(wiring), 0.4)
    model.load_state_dict(other.state_dict())
    assert_close(fast(x), other(x))
    assert_close(model(x), other(x))
    assert len(graphs) == 1
    model.state_dict()["b.weight"].zero_()
    with pytest.raises(RuntimeError, match="written in place"):
        fast(x)


@pytest.mark.parametrize("trainable", [False, True])
def test_training_runs_the_eager_layers(trainable, graphs):
    dense = prune(Wired(block)).requires_grad_()
    _, fast = compiled(dense, trainable=trainable)
    x = torch.randn(9, 24, requires_grad=True)
    assert_close(*(torch.autograd.grad((m(x) * x).sum(), x)[0] for m in (fast, dense)))
    assert graphs == []
    with torch.no_grad():
        assert_close(fast(x), dense(x))


def test_other_types_and_autocast():
    dense, x = prune(Wired(block)), torch.randn(9, 24)
    for dtype, tolerance in (torch.float64, 1e-12), (torch.bfloat16, 0.1):
        _, fast = compiled(typed := copy.deepcopy(dense).to(dtype))
        results = fast(x.to(dtype)), typed(x.to(dtype))
        torch.testing.assert_close(*results, rtol=0, atol=tolerance)
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(dense)[1](x), dense(x), rtol=0, atol=0.1)


def test_threads_have_their_own_buffers():
    dense = prune(Wired(lambda m, x: m.c(m.b(m.a(x).relu()).relu())))
    _, fast = compiled(dense)
    xs = torch.randn(40, 500, 24)
    fast(xs[0])
    with ThreadPoolExecutor(4) as threads:
        assert_close(torch.stack(list(threads.map(fast, xs))), dense(xs))


def test_a_weight_is_made_dense_only_where_its_elements_are_used(graphs):
    model, fast = compiled(prune(Wired(lambda m, x: m.a(x.to(m.a.weight.dtype)) @ m.b.weight)))
    x = torch.randn(5, 24)
    for _ in range(2):
        assert_close(fast(x), model(x))
        model.b.values.mul_(2)
    assert [calls["dense_weight.default"] for calls in graphs] == [1]
