"""Quantized layers and models."""

import copy
import io
import pickle
import runpy

import pytest
import torch
from torch import nn
from torch.nn import functional

import tilewise as tw
import tilewise.torch as twt
from architectures import build, inputs
from support import ROOT, quantized_tokens


def pruned(model, zeros=0.8, run=1):
    torch.manual_seed(0)
    for weight in (x for x in model.requires_grad_(False).parameters() if x.ndim > 1):
        kept = torch.rand(len(weight), weight[0].numel() // run) >= zeros
        weight *= kept.repeat_interleave(run, 1).view_as(weight)
    return model.eval()


def mlp():
    return pruned(nn.Sequential(nn.Linear(300, 64), nn.GELU(), nn.Linear(64, 20)))


def quantized(model):
    return twt.sparsify(copy.deepcopy(model), quantize="int8", min_gain=0)


def rounded(x):
    steps, step = quantized_tokens(x)
    return torch.from_numpy(steps * step).float()


@pytest.mark.parametrize("run", [1, 4])
def test_a_linear_layer_rounds_its_weight_and_each_token(run):
    dense = pruned(nn.Linear(300, 70), run=run)
    layer, x = quantized(dense), torch.randn(2, 37, 300)
    weight = torch.from_numpy(tw.SparseMatrix(dense.weight).quantize().to_dense())
    assert layer.quantized and "int8" in repr(layer) and torch.equal(layer.weight, weight)
    assert not twt.sparsify(copy.deepcopy(dense), min_gain=0).quantized
    expected = functional.linear(rounded(x), weight, dense.bias)
    torch.testing.assert_close(layer(x), expected, rtol=0, atol=1e-5)
    x[1, 5, 7] = torch.inf
    assert layer(x).isnan().any(-1).nonzero().tolist() == [[1, 5]]


@pytest.mark.parametrize("kernel, stride, padding", [(3, 2, 1), (1, 1, 0), (3, 1, 2)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_rounds_each_patch(kernel, stride, padding, layout):
    layer = quantized(pruned(nn.Conv2d(15, 24, kernel, stride, padding), 0.6))
    x = torch.randn(2, 15, 13, 11).contiguous(memory_format=layout)
    patches = rounded(functional.unfold(x, kernel, 1, padding, stride).mT)
    expected = functional.linear(patches, layer.weight.flatten(1), layer.bias).mT
    torch.testing.assert_close(layer(x).flatten(2), expected, rtol=0, atol=1e-5)


def test_a_gradient_is_that_of_the_rounded_weights_in_floats():
    model = quantized(mlp())
    x, plain = torch.randn(5, 300, requires_grad=True), twt.densify(copy.deepcopy(model))
    before = model(x.detach())
    ours, theirs = model(x), plain(x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (ours, theirs)))
    assert torch.equal(model(x.detach()), before) and not torch.equal(before, ours)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_checkpoints_and_copies_keep_the_integers(dtype):
    model, x = quantized(mlp()).to(dtype), torch.randn(9, 300, dtype=dtype)
    twt.save(model, file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()))
    assert state["0.format"][0] == 2 and state["0.values"].dtype == torch.int8
    with torch.device("meta"):
        empty = nn.Sequential(nn.Linear(300, 64), nn.GELU(), nn.Linear(64, 20))
    others = [twt.load(fresh, io.BytesIO(file.getvalue())) for fresh in (mlp().to(dtype), empty)]
    for other in *others, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        with torch.no_grad():
            assert other[0].quantized and torch.equal(other(x), model(x))
    trainable = twt.load_state_dict(mlp().to(dtype).requires_grad_(), state, trainable=True)
    assert not trainable[0].quantized and torch.equal(trainable[0].weight, model[0].weight)
    del state["0.scales"]
    with pytest.raises(RuntimeError, match="without its values or its scales"):
        twt.load_state_dict(mlp(), state)


def test_a_state_dict_has_the_rounded_weights():
    model, dense, x = quantized(mlp()), mlp(), torch.randn(9, 300)
    dense.load_state_dict(model.state_dict())
    assert torch.equal(dense[0].weight, model[0].weight)
    other = quantized(mlp())
    other.load_state_dict(dense.state_dict())
    assert other[0].quantized
    torch.testing.assert_close(other(x), model(x), rtol=0, atol=1e-3)


def test_sparse_layers_are_quantized_later_and_written_values_are_not():
    dense, x = mlp(), torch.randn(9, 300)
    model = twt.sparsify(twt.sparsify(copy.deepcopy(dense), min_gain=0), quantize="int8")
    assert torch.equal(model(x), quantized(dense)(x))
    model[0].values.mul_(2)
    assert not model[0].quantized
    torch.testing.assert_close(model[0](x), functional.linear(x, model[0].weight, model[0].bias))


def distance(a, b):
    return float((a - b).norm() / b.norm())


@pytest.mark.parametrize("name", ["bert", "gpt2", "resnet"])
def test_architectures_stay_close_eager_and_compiled(name):
    """A difference of rounding before a layer may move one of its inputs by a step."""
    dense, given = build(name), inputs(name)
    model = quantized(dense)
    torch.compiler.reset()
    fast = torch.compile(model, backend="tilewise", fullgraph=True)
    with torch.inference_mode():
        expected, eager, compiled = (each(**given)[0] for each in (dense, model, fast))
        assert 1e-4 < distance(eager, expected) < 0.1
        assert distance(compiled, eager) < 0.3 * distance(eager, expected)
        assert torch.equal(model(**given)[0], eager)


def test_layers_on_one_input_may_differ_in_kind():
    class Pair(nn.Sequential):
        def forward(self, x):
            return torch.cat([self[0](x), self[1](x)], -1)

    model = quantized(pruned(Pair(nn.Linear(40, 24), nn.Linear(40, 8))))
    torch.compiler.reset()
    fast, x = torch.compile(model, backend="tilewise", fullgraph=True), torch.randn(9, 40)
    torch.testing.assert_close(fast(x), model(x))
    model[1].values.mul_(2)
    torch.testing.assert_close(fast(x), model(x))
    assert model[0].quantized and not model[1].quantized


def test_save_pretrained_gives_the_rounded_weights(tmp_path):
    model = quantized(build("bert"))
    model.save_pretrained(tmp_path)
    ours, theirs = (each.pooler.dense for each in (model, type(model).from_pretrained(tmp_path)))
    assert ours.quantized and torch.equal(theirs.weight, ours.weight)


@pytest.mark.parametrize("run", [1, 4])
def test_layers_with_80_percent_zeros_hold_an_eighth_of_their_dense_bytes(run):
    heap_bytes = runpy.run_path(ROOT / "examples/timing.py")["heap_bytes"]
    dense = pruned(nn.Sequential(nn.Linear(768, 3072), nn.Linear(3072, 768)), run=run)
    quantized(dense)(torch.ones(128, 768))  # the threads' scratch
    before, model = heap_bytes(), quantized(dense)
    for tokens in 128, 1, 16:
        assert 0.05 < (heap_bytes() - before) / (2 * 4 * 768 * 3072) <= 0.12
        model(torch.ones(tokens, 768))


def test_what_cannot_be_quantized_is_refused_or_left(capsys):
    with pytest.raises(ValueError, match='None or "int8"'):
        twt.sparsify(mlp(), quantize="int4")
    with pytest.raises(ValueError, match="frozen"):
        twt.sparsify(mlp(), quantize="int8", trainable=True)
    model = mlp()
    model[0].weight[0, 0] = torch.nan
    twt.sparsify(model, quantize="int8", min_gain=0, verbose=True)
    assert type(model[0]) is nn.Linear and model[2].quantized
    assert "is not quantized" in capsys.readouterr().out
