"""A saved model comes back the same."""

import copy
import io
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import tilewise.torch as twt
from support import ROOT, run_python
from tilewise.torch import SparseConv1x1, SparseLinear

STORED = ROOT / "tests/stored"
SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
TEXT = SMALL | {"vocab_size": 40}
IMAGE = {"pixel_values": torch.linspace(-1, 1, 384).view(2, 3, 8, 8)}
WORDS = {"input_ids": torch.arange(3, 15).view(2, 6)}
ARCHITECTURES = {
    "BertForMaskedLM": (TEXT, WORDS),
    "ViTForImageClassification": (SMALL | {"image_size": 8, "patch_size": 4}, IMAGE),
    "LlamaForCausalLM": (TEXT | {"tie_word_embeddings": False}, WORDS),
    "T5ForConditionalGeneration": (
        {"vocab_size": 40, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2},
        WORDS | {"decoder_input_ids": WORDS["input_ids"]},
    ),
    "ResNetForImageClassification": (
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
        IMAGE,
    ),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def architecture(name):
    kind = getattr(transformers, name)
    return kind(kind.config_class(**ARCHITECTURES[name][0])).eval()


def pruned(model, keep_masks=False):
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            prune.l1_unstructured(layer, "weight", 0.8)
            if not keep_masks:
                prune.remove(layer, "weight")
    return model


def sparse_layers(model):
    kinds = SparseLinear, SparseConv1x1
    return [name for name, layer in model.named_modules() if isinstance(layer, kinds)]


def test_from_pretrained_needs_no_tilewise(folder):
    """The masks stay on the vision models' larger convolutions, which are not replaced."""
    cases = {}
    for i, (name, (_, inputs)) in enumerate(ARCHITECTURES.items()):
        model = pruned(architecture(name), keep_masks=inputs is IMAGE)
        cases[name] = inputs, model(**inputs).logits.detach()
        twt.sparsify(model, min_gain=0, trainable=bool(i % 2))
        assert sparse_layers(model)
        assert_close(model(**inputs).logits, cases[name][1])
        assert model.state_dict().keys() == architecture(name).state_dict().keys()
        model.save_pretrained(name)
    torch.save(cases, "cases.pt")
    run_python("""
import sys, torch, transformers
for name, (inputs, expected) in torch.load("cases.pt").items():
    model = getattr(transformers, name).from_pretrained(name)
    torch.testing.assert_close(model(**inputs).logits, expected)
    if name.startswith("Bert"):
        assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
assert "tilewise" not in sys.modules""")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_compact_checkpoints_and_densify(name, folder):
    inputs = ARCHITECTURES[name][1]
    dense = pruned(architecture(name))
    model, expected = twt.sparsify(copy.deepcopy(dense), min_gain=0), dense(**inputs).logits
    twt.save(model, "model.pt")
    again = twt.load(architecture(name), "model.pt")
    assert sparse_layers(again) == sparse_layers(model)
    assert_close(again(**inputs).logits, expected)
    assert twt.densify(again) is again and repr(again) == repr(dense)
    assert_close(again.state_dict(), dense.state_dict(), rtol=0, atol=0)
    assert len(list(again.parameters())) == len(list(dense.parameters()))
    assert b"tilewise" not in pickle.dumps(again)


def test_a_compact_checkpoint_is_small_and_appears_whole(folder):
    layer = SparseLinear(torch.randn(300, 300) * (torch.rand(300, 300) < 0.1))
    twt.save(layer, "layer.pt")
    saved = (folder / "layer.pt").read_bytes()
    assert len(saved) < 0.23 * 300 * 300 * 4
    layer.register_state_dict_post_hook(lambda _, state, *rest: state.update(bad=lambda: 0))
    with pytest.raises((pickle.PicklingError, AttributeError)):
        twt.save(layer, "layer.pt")
    assert [path.read_bytes() for path in folder.iterdir()] == [saved]


def test_saving_keeps_a_files_links(folder):
    twt.save(SparseLinear(torch.eye(2)), "a.pt")
    (folder / "hard.pt").hardlink_to("a.pt")
    (folder / "soft.pt").symlink_to("a.pt")
    twt.save(SparseLinear(3 * torch.eye(2)), "soft.pt")
    assert (folder / "soft.pt").is_symlink() and torch.load("hard.pt")["values"].tolist() == [3, 3]


def test_saving_to_a_descriptor_appends(folder):
    with open("log", "ab", buffering=0) as log:
        log.write(b"old")
        twt.save(SparseLinear(torch.eye(2)), f"/dev/fd/{log.fileno()}")
    old, new = (saved := (folder / "log").read_bytes())[:3], saved[3:]
    assert old == b"old" and torch.load(io.BytesIO(new))["values"].tolist() == [1, 1]


def reloaded(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("route", ["own", "own, no metadata", "other", "dense model", "compact"])
def test_stored_zeros_survive(route):
    layer = SparseLinear(pruned(nn.Linear(10, 10)), trainable=True)
    layer.values.data[::3] = 0
    state, again = reloaded(layer.state_dict()), copy.deepcopy(layer)
    again.values.data.fill_(7)
    if route == "dense model":
        again = twt.load_state_dict(nn.Linear(10, 10), state, trainable=True)
    elif route == "compact":
        twt.save(layer, file := io.BytesIO())
        again = twt.load(nn.Linear(10, 10), io.BytesIO(file.getvalue()), trainable=True)
    else:
        again = SparseLinear(nn.Linear(10, 10), trainable=True) if route == "other" else again
        again.load_state_dict(dict(state) if route == "own, no metadata" else state)
    assert again.values.requires_grad and again.indices.tolist() == layer.indices.tolist()
    assert torch.equal(again.values, layer.values) and torch.equal(again.bias, layer.bias)


def test_a_dense_layers_mask_survives():
    def build():
        return twt.sparsify(pruned(nn.Sequential(nn.Linear(4, 4)), keep_masks=True))

    model, again = build(), build()
    model[0].weight_orig.data[0] = 0
    again.load_state_dict(reloaded(model.state_dict()))
    assert list(model.state_dict()) == ["0.bias", "0.weight"]
    assert torch.equal(again[0].weight_mask, model[0].weight_mask)
    assert torch.equal(again(torch.eye(4)), model(torch.eye(4)))


def test_a_failed_load_leaves_the_dense_layers():
    model = nn.Sequential(nn.Linear(4, 4))
    weight, other = model[0].weight.clone(), nn.Sequential(SparseLinear(torch.eye(5)))
    with pytest.raises(RuntimeError, match="shape"):
        twt.load_state_dict(model, other.state_dict())
    assert type(model[0]) is nn.Linear and torch.equal(model[0].weight, weight)
    with pytest.raises(RuntimeError, match=r'Missing key.*"0.weight"'):
        other.load_state_dict({})


def test_densify_keeps_ties_hooks_and_the_fused_path():
    a, b, x = nn.Linear(4, 4), nn.Linear(4, 4), torch.randn(1, 3, 4)
    b.weight = a.weight
    model = nn.Sequential(a, b, nn.TransformerEncoderLayer(4, 2, 8, activation="gelu")).eval()
    twt.sparsify(model, min_gain=0, trainable=True)
    model[1].register_forward_hook(lambda layer, x, y: y.flip(-1))
    expected = model(x)
    assert_close(twt.densify(model)(x), expected)
    assert model[0].weight is model[1].weight and model[0].weight.requires_grad
    assert model[2].activation_relu_or_gelu == 2 and not sparse_layers(model)


def stored_architecture():
    a, b = nn.Linear(4, 4), nn.Linear(4, 4)
    b.weight = a.weight
    return nn.Sequential(nn.Conv1d(3, 4, 1, 2), nn.Flatten(), nn.Linear(8, 4), nn.Tanh(), a, b)


@pytest.mark.parametrize("kind", ["frozen", "trainable"])
@pytest.mark.parametrize("form", ["checkpoint", "layers"])
def test_what_release_1_stored_opens(kind, form):
    """A convolution, a layer with a stored zero and a pruned bias, and two tied layers."""
    path, trainable = STORED / f"{form}-v1-{kind}.pt", kind == "trainable"
    if form == "layers":
        model = torch.load(path, weights_only=False)
    else:
        model = twt.load(stored_architecture(), path, trainable=trainable)
    x, y = torch.load(STORED / "layers-v1-outputs.pt").values()
    assert_close(model(x), y)
    assert sparse_layers(model) == ["0", "2", "4", "5"] and model[4].values is model[5].values
    assert len(model[2].values) == 8 and model[2].values[3] == 0
    assert {p.requires_grad for p in model.parameters()} == {trainable}
    plain = stored_architecture()
    plain.load_state_dict(model.state_dict())
    assert_close([plain(x), twt.densify(model)(x)], [y, y])


def test_plain_pickles_of_release_1_open():
    layer = pickle.loads((STORED / "layer-v1.pickle").read_bytes())
    state = torch.load(STORED / "checkpoint-v1-frozen.pt")
    assert torch.equal(layer.values, state["2.values"])
    assert_close(layer(torch.zeros(8)), state["2.bias"])
    a = pickle.loads((STORED / "sparse-tensor-v1.pickle").read_bytes())
    assert (a @ torch.tensor([1.0, 10])).tolist() == [30, 2, 40] and a.values.requires_grad
