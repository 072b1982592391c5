import copy
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import tilewise as tw
import tilewise.torch as twt
from support import ROOT, random_sparse, run
from tilewise.torch import SparseConv, SparseConv1x1, SparseLinear, sparsify


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def masked(layer, amount=0.9):
    return prune.l1_unstructured(layer, "weight", amount)


def zeroed(layer, amount=0.9):
    return prune.remove(masked(layer, amount), "weight")


def kinds(model):
    return [type(layer) for layer in model]


def test_only_layers_that_gain_are_replaced(capsys):
    sizes = (512, 512), (512, 512), (512, 512), (512, 4), (4, 4)
    model = nn.Sequential(*(nn.Linear(*size) for size in sizes)).eval()
    zeroed(model[0]), zeroed(model[2], 0.02), zeroed(model[4])
    x = torch.randn(3, 512)
    y = model(x)
    assert sparsify(model, verbose=True) is model
    assert kinds(model) == [SparseLinear, *[nn.Linear] * 4]
    assert_close(model(x), y)
    assert not model[0].training and not any(p.requires_grad for p in model[0].parameters())
    head, first, second, *_ = (line.split() for line in capsys.readouterr().out.splitlines())
    assert head[:3] == ["layer", "density", "predicted"]
    assert " ".join(second) == "1 1.000 1.00 left: it has no zeros"
    assert first[:2] == ["0", "0.100"] and float(first[2]) > 2 and first[3] == "replaced"


def test_convolutions():
    shapes = {"kernel_size": 1}, {"kernel_size": 3}, {"kernel_size": 1, "groups": 2}
    model = nn.Sequential(*(zeroed(nn.Conv2d(8, 8, **shape)) for shape in shapes))
    x = torch.randn(2, 8, 6, 6)
    y = model(x)
    assert kinds(sparsify(model, min_gain=0)) == [SparseConv1x1, SparseConv, nn.Conv2d]
    assert_close(model(x), y)


@pytest.mark.parametrize("trainable", [False, True])
def test_masks_are_read_afresh_and_their_zeros_can_train(trainable):
    def build():
        torch.manual_seed(0)
        layer = prune.l1_unstructured(masked(nn.Linear(30, 20)), "bias", 0.5)
        layer.weight_orig.data[:10] = 0  # as an optimiser would, after the last pass
        return layer

    layer, x = build(), torch.randn(4, 30)
    sparse = sparsify(build(), min_gain=0, trainable=trainable)
    assert len(sparse.values) == 60 and sparse.values.requires_grad == trainable
    for _ in range(2 if trainable else 0):
        for model in layer, sparse:
            model.zero_grad()
            model(x).square().sum().backward()
            torch.optim.SGD(model.parameters(), 0.01).step()
    assert_close(sparse(x), layer(x))


def tied_model():
    a, b, head, table = *(nn.Linear(16, 16) for _ in "abc"), nn.Embedding(16, 16)
    b.weight, table.weight = zeroed(a).weight, zeroed(head).weight
    return nn.Sequential(table, a, b, a, head)


def test_tied_weights_stay_tied():
    model, tokens = tied_model(), torch.arange(16)
    y = model(tokens)
    sparsify(model, min_gain=0, trainable=True)
    for own in model, copy.deepcopy(model), twt.load_state_dict(tied_model(), model.state_dict()):
        assert kinds(own) == [nn.Embedding, *[SparseLinear] * 3, nn.Linear]
        assert own[1] is own[3] and own[1].values is own[2].values
        assert own[0].weight is own[4].weight
        assert_close(own(tokens), y)


def test_layers_that_might_compute_something_else_are_left(capsys):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked, a, b = (nn.Linear(8, 8) for _ in "abc")
    hooked.register_forward_hook(lambda layer, x, y: y + 1)
    b.weight = a.weight
    odd = nn.Linear(8, 8, device="meta"), nn.Linear(8, 8, dtype=torch.complex64), nn.LazyLinear(8)
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
    model = nn.ModuleList([Doubled(8, 8), hooked, masked(a), masked(b, 0.5), normed, *odd])
    before = list(model)
    assert list(sparsify(model, min_gain=0, verbose=True)) == before
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("hooks", "tied", "meta", "complex64"))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_pytorchs_transformer_which_reads_weights(mode):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            zeroed(layer)
    sparse = sparsify(copy.deepcopy(model), min_gain=0)
    assert isinstance(sparse.layers[1].linear2, SparseLinear)
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    with mode():
        for options in {}, {"src_key_padding_mask": padding}:
            assert_close(sparse(x, **options), model(x, **options))
        nothing = sparse.layers[0].self_attn(*[x[:0]] * 3, key_padding_mask=padding[:0])
        assert nothing[0].shape == (0, 5, 16)


@pytest.mark.parametrize("script", ["feed_forward.py --tokens 4", "graph_convolution.py a.mtx"])
def test_the_examples_run(script, folder, rng):
    tw.write("a.mtx", random_sparse(rng, 50, 50))
    name, *options = script.split()
    assert (
        "tilewise" in run(sys.executable, ROOT / "examples" / name, *options, "--seconds=0").stdout
    )


def test_a_checkpoint_with_masks_on_layers_that_stayed_dense_loads():
    def build():
        return nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 4))

    model, x = build(), torch.randn(3, 512)
    for layer, amount in zip(model, (0.95, 0.1), strict=True):
        prune.l1_unstructured(layer, "weight", amount)
    assert type(twt.sparsify(model)[1]) is nn.Linear
    torch.testing.assert_close(twt.load_state_dict(build(), model.state_dict())(x), model(x))


@pytest.mark.parametrize("name", ["bias", "values"])
def test_a_layer_with_a_pruned_parameter_loads_its_own_checkpoint(name):
    layer, x = twt.SparseLinear(nn.Linear(8, 8), trainable=True), torch.randn(3, 8)
    expected = prune.l1_unstructured(layer, name, 0.5)(x)
    layer.load_state_dict(layer.state_dict())
    assert torch.equal(layer(x), expected)
