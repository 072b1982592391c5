"""Every kind of layer, in whole models."""

import copy
import io
import pickle
import runpy
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import prune as masks

import differential
import tilewise as tw
import tilewise.torch as twt
from architectures import BUILDERS, assert_close, build, dense_layers, inputs, prune
from support import ROOT, run, run_python


def sparse_copy(model, **options):
    return twt.sparsify(copy.deepcopy(model), min_gain=0, **options)


@pytest.mark.parametrize("name", BUILDERS)
def test_architectures_are_taken_whole_and_come_back(name, tmp_path):
    dense, given = build(name), inputs(name)
    model, expected = sparse_copy(dense), dense(**given)[0]
    assert dense_layers(model) == (["lm_head"] if name == "gpt2" else [])  # tied to the embedding
    assert_close(result := model(**given)[0], expected)

    model.save_pretrained(tmp_path)
    assert torch.equal(type(dense).from_pretrained(tmp_path)(**given)[0], expected)
    twt.save(model, tmp_path / "compact")
    with torch.device("meta"):
        empty = BUILDERS[name]().eval()
    loaded = twt.load(empty, tmp_path / "compact")
    assert not any(x.is_meta for x in (*loaded.parameters(), *loaded.buffers()))
    assert name != "gpt2" or loaded.lm_head.weight is loaded.transformer.wte.weight
    with torch.no_grad():
        for other in loaded, pickle.loads(pickle.dumps(model)):
            assert torch.equal(other(**given)[0], result)
    assert torch.equal(twt.densify(model)(**given)[0], expected)


@pytest.mark.parametrize("name", ["gpt2", "resnet"])
def test_gradients_and_writes_reach_the_new_kinds(name):
    dense, given = build(name).requires_grad_(), inputs(name)
    model = sparse_copy(dense, trainable=True)
    for each in dense, model:
        each(**given)[0].square().mean().backward()
    for path, layer in model.named_modules():
        if hasattr(layer, "values"):
            weight = dense.get_submodule(path).weight
            turn = layer.upright
            assert_close(layer.values.grad, turn(weight.grad)[turn(weight) != 0])
    for model in sparse_copy(dense), sparse_copy(dense, trainable=True):
        with torch.no_grad():
            model(**given)
            for parameter in model.parameters():
                parameter.data.mul_(0.9)
            assert_close(model(**given)[0], twt.densify(copy.deepcopy(model))(**given)[0])


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_generating_with_a_cache(name):
    dense, prompt = build(name), inputs(name, 1, 5)
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False, "pad_token_id": 0}
    assert torch.equal(*(m.generate(**prompt, **options) for m in (dense, sparse_copy(dense))))


def test_random_convolutions():
    try:
        for seed in range(100):
            differential.convolution(differential.Problem(seed, []))
    finally:
        tw.set_num_threads(0)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "options",
    [
        {"padding": "same", "dilation": (1, 3)},
        {"padding": "valid"},
        {"padding": (2, 1), "stride": 2, "padding_mode": "reflect"},
        {"padding": "same", "padding_mode": "circular"},
    ],
    ids=str,
)
def test_padding_of_every_kind_with_gradients(options):
    dense = prune(nn.Conv2d(3, 5, (4, 2), **options)).requires_grad_()
    x = torch.randn(2, 3, 9, 8, requires_grad=True)
    layer = twt.SparseConv(dense, trainable=True)
    y, expected = layer(x), dense(x)
    assert_close(y, expected)
    found = torch.autograd.grad(y.square().sum(), (x, layer.values, layer.bias))
    at_x, at_weight, at_bias = torch.autograd.grad(
        expected.square().sum(), (x, *dense.parameters())
    )
    torch.testing.assert_close(found, (at_x, at_weight[dense.weight != 0], at_bias))
    with torch.no_grad():
        assert_close(twt.SparseConv(dense)(x[0]), expected[0])
        assert torch.equal(twt.densify(layer)(x), expected)


def test_a_convolution_keeps_a_nan_where_it_belongs():
    dense, x = prune(nn.Conv2d(2, 4, 3, padding=1), sparsity=0), torch.randn(1, 2, 7, 7)
    x[0, 1, 3, 6] = torch.nan  # in memory, the neighbour of the next row's padding
    assert torch.equal(twt.SparseConv(dense)(x).isnan(), dense(x).isnan())
    with pytest.raises(ValueError, match="kernel's reach"):
        twt.SparseConv(nn.Conv2d(2, 4, 3))(x[..., :2])


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"batch_first": True, "bias": False}, {"kdim": 6, "vdim": 10}], ids=str
)
def test_multihead_attention(options, need_weights):
    dense = prune(nn.MultiheadAttention(16, 4, **options))
    masks.l1_unstructured(dense.out_proj, "weight", 0.8)
    model = sparse_copy(dense)
    assert dense_layers(model) == []
    q, k, v = (torch.randn(n, 3, d) for n, d in ((5, 16), (7, dense.kdim), (7, dense.vdim)))
    alone = q[:, 0], k[:, 0], v[:, 0]
    q, k, v = (x.transpose(0, 1) if dense.batch_first else x for x in (q, k, v))
    padding, causal = torch.arange(7) > torch.tensor([[6], [4], [2]]), torch.ones(5, 7).triu(1) > 0
    for operands, more in (
        ((q, k, v), {"key_padding_mask": padding, "attn_mask": causal}),
        ((q, k, v), {"attn_mask": torch.randn(12, 5, 7), "average_attn_weights": False}),
        ((q, k, v), {"attn_mask": causal, "is_causal": True}),
        (alone, {"key_padding_mask": padding[1]}),
    ):
        results = [m(*operands, need_weights=need_weights, **more) for m in (model, dense)]
        torch.testing.assert_close(*results)
    plain = nn.MultiheadAttention(16, 4, **options)
    plain.load_state_dict(state := model.state_dict())
    for other in twt.load_state_dict(copy.deepcopy(plain), state), twt.densify(model), plain:
        torch.testing.assert_close(other(q, k, v), dense(q, k, v))
    assert type(twt.densify(model)) is nn.MultiheadAttention


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_pytorchs_transformer_runs_trains_and_saves():
    def new():
        return nn.Transformer(16, 2, 2, 1, 24, dropout=0, batch_first=True)

    dense, x = prune(new()), torch.randn(2, 6, 16)
    padding = {"src_key_padding_mask": torch.arange(6) > torch.tensor([[5], [3]])}
    model, file = sparse_copy(dense), io.BytesIO()
    assert dense_layers(model) == [] and model.state_dict().keys() == dense.state_dict().keys()
    twt.save(model, file)
    file.seek(0)
    with torch.no_grad():
        for other in model, twt.load(new().eval(), file):
            assert_close(other(x, x, **padding), dense(x, x, **padding))
    model.state_dict()["encoder.layers.0.self_attn.in_proj_weight"].zero_()
    with pytest.raises(RuntimeError, match="written in place"):
        model(x, x)

    model = copy.deepcopy(dense.requires_grad_())
    early = torch.optim.SGD([model.encoder.layers[0].self_attn.in_proj_weight], 0.1)
    twt.sparsify(model, min_gain=0, trainable=True)
    for each in dense, model:
        (each(x, x) * x).sum().backward()
    weight = dense.encoder.layers[0].self_attn.in_proj_weight
    expected = weight.grad[16:32][weight[16:32] != 0]
    assert_close(model.encoder.layers[0].self_attn.k_proj.values.grad, expected)
    with pytest.raises(RuntimeError, match="make the optimiser after"):
        early.step()


def test_sparsify_says_what_it_took_and_why_not_the_rest(capsys):
    model = nn.ModuleList(
        [
            prune(nn.Conv2d(64, 64, 1), 0.9),
            prune(nn.Conv2d(64, 64, 3), 0.9),
            nn.Conv2d(64, 64, 3, groups=8),
            nn.MultiheadAttention(8, 2, add_bias_kv=True),
            unpruned := nn.MultiheadAttention(8, 2),
        ]
    )
    twt.sparsify(model, verbose=True)
    table, line = capsys.readouterr()
    assert line == "sparsify: replaced 2 of 8 layers, with 89% of their weights\n"
    assert all(why in table for why in ("it has groups", "add_bias_kv", "it has no zeros"))
    assert model[4] is unpruned


def test_frozen_layers_hold_a_fifth_of_their_dense_bytes_whatever_they_have_seen():
    def used(dense):
        model = twt.sparsify(copy.deepcopy(dense))
        for tokens in 128, 1, 7, 16, 300:
            model(torch.ones(tokens, 768))
        model.state_dict()
        return model

    heap_bytes = runpy.run_path(ROOT / "examples/timing.py")["heap_bytes"]
    dense = prune(nn.Sequential(nn.Linear(768, 1024), nn.Linear(1024, 768)), 0.9)
    used(dense)  # the threads' scratch
    before, model = heap_bytes(), used(dense)
    assert 0.15 < (heap_bytes() - before) / (2 * 4 * 768 * 1024) < 0.22
    assert torch.equal(model[1].weight, dense[1].weight)


def test_a_plan_for_a_few_tokens_gives_way_to_one_with_the_same_bits():
    dense, x = prune(nn.Linear(300, 200), 0.8), torch.randn(197, 300)
    layer = twt.SparseLinear(dense)
    first, narrow = layer(x[:5]), layer._weight._plans[()]
    assert_close(layer(x), dense(x))
    assert layer._weight._plans[()] is not narrow and torch.equal(layer(x[:5]), first)


@pytest.mark.parametrize("sparsity", [0, 0.9])
def test_threads_share_any_width_of_a_large_layer(sparsity):
    dense, x = prune(nn.Linear(700, 600), sparsity), torch.randn(330, 700)
    try:
        for threads in 1, 2, 5:
            tw.set_num_threads(threads)
            layer = twt.SparseLinear(dense)
            for tokens in 330, 1, 65, 197:
                assert_close(layer(x[:tokens]), dense(x[:tokens]))
    finally:
        tw.set_num_threads(0)


def test_an_exported_program_loads_in_another_process(tmp_path):
    dense = prune(nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(2), nn.Linear(16, 5)))
    model, x = sparse_copy(dense), torch.randn(2, 3, 6, 6)
    model(x)  # so that only plans hold the weights
    assert_close(torch.export.export(copy.deepcopy(model), (x,), strict=True).module()(x), dense(x))
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "program.pt2")
    torch.save((x, dense(x)), tmp_path / "expected")
    code = """import torch, tilewise.torch
x, expected = torch.load("expected")
torch.testing.assert_close(torch.export.load("program.pt2").module()(x), expected)"""
    run_python(code, cwd=tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_onnx_export_names_the_way_out():
    layer = twt.SparseLinear(prune(nn.Linear(8, 8)))
    with pytest.raises(RuntimeError, match="densify"):
        torch.onnx.export(layer, (torch.ones(2, 8),), io.BytesIO(), dynamo=False)


def test_the_example_compares_a_saved_model(tmp_path):
    build("resnet").save_pretrained(tmp_path)
    printed = run(sys.executable, ROOT / "examples/model.py", tmp_path, "--seconds=0").stdout
    assert "memory: PyTorch" in printed and "compiled in" in printed
    assert float(printed.split()[-1]) < 1e-5


@pytest.mark.parametrize("options", [{"quantize": "int8"}, {"trainable": True}, {}], ids=str)
def test_peft_s_adapters_are_left_to_train(options):
    adapters = {"lora_A": nn.Linear(64, 32), "lora_B": nn.ModuleDict({"a": nn.Linear(32, 64)})}
    model = nn.ModuleDict({"base_layer": prune(nn.Linear(64, 64), 0.9), **adapters})
    assert dense_layers(twt.sparsify(model, min_gain=0, **options)) == ["lora_A", "lora_B.a"]
    assert all(x.requires_grad for part in adapters.values() for x in part.parameters())


def test_a_new_adapter_goes_on_training_over_a_frozen_layer():
    base, down, up = prune(nn.Linear(512, 512), 0.9), nn.Linear(512, 64), nn.Linear(64, 512)
    nn.init.zeros_(up.weight)
    model = twt.sparsify(nn.ModuleList([base, down, up]))
    assert dense_layers(model) == ["1", "2"]
    x = torch.randn(3, 512)
    (model[0](x) + model[2](model[1](x))).sum().backward()
    assert up.weight.grad.any()
