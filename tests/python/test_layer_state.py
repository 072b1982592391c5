"""Whatever is done to a layer's parameters, the next output is right or the action raises."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn.utils import parametrizations, parametrize, prune
from torch.testing import assert_close

import tilewise as tw
import tilewise.torch as twt
from tilewise.torch import SparseConv1x1, SparseLinear

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def pruned(layer):
    layer.weight.data *= torch.rand_like(layer.weight) < 0.2
    return layer


class Twin(nn.Module):
    """The same parameters, in plain PyTorch."""

    def __init__(self, dense):
        super().__init__()
        self.mask = dense.weight != 0
        self.values = nn.Parameter(dense.weight.data[self.mask])
        self.bias = nn.Parameter(dense.bias.data.clone())

    def forward(self, x):
        weight = self.values.new_zeros(self.mask.shape).masked_scatter(self.mask, self.values)
        return nn.functional.linear(x.to(weight.dtype), weight, self.bias)


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize(
    "action",
    [
        "m.values.data[1] += 1",
        "m.values.data.view(-1)[1:9:2].neg_()",
        "m.values.detach().split(3)[1].zero_()",
        "m.values.data.view(torch.int32)[1] = 0",
        "m.values[m.values > 0] = 3",
        "m.values *= 2",
        "m.values.data *= 2",
        "m.bias.data[1] = 5",
        "view = m.values.data; m(x); view[1] = 4",
        "view = m.values.data; m.requires_grad_(); m(x); view[1] = 4",
        "new = m.values * 2; m.values.data = new; m(x); new[1] = 4",
        "old = m.values.data; m.values.data = old * 2; m(x); m.values.data = old",
        "m.values = nn.Parameter(m.values * 2)",
        "torch.add(m.values, 1, out=m.values)",
        "torch._foreach_mul_(list(m.parameters()), 3)",
        "nn.init.constant_(m.values, 2)",
        "v = utils.parameters_to_vector(m.parameters()) * 2; "
        "utils.vector_to_parameters(v, m.parameters()); m(x); v[1] = 9",
        "m.values.grad = m.values * 1; torch.optim.AdamW([m.values], 0.1, fused=True).step()",
        "m.values.grad = m.values * 1; torch.optim.SGD([m.values], 0.1, foreach=True).step()",
        "m.half().float()",
        "m.share_memory(); m.values.data[1] = 7",
        "m.to_empty(device='cpu'); m.values.fill_(1); m.bias.fill_(2)",
        "prune.l1_unstructured(m, 'values', 0.5); m.values_orig.data[:] *= 2",
        "prune.remove(prune.l1_unstructured(m, 'values', 0.5), 'values')",
        "utils.parametrizations.weight_norm(m, 'bias'); m.parametrizations.bias.original0.add_(1)",
    ],
)
def test_a_write_to_a_parameter_shows(action, trainable):
    dense, x = pruned(nn.Linear(40, 24)), torch.randn(5, 40)
    layer, twin = SparseLinear(dense, trainable=trainable).eval(), Twin(dense)
    with torch.no_grad():
        for m in layer, twin:
            m(x)
            exec(action, {"torch": torch, "nn": nn, "utils": nn.utils, "prune": prune} | locals())
        assert_close(layer(x), twin(x))
        counts = tw.planning_counts()
        assert_close(layer(x), twin(x))
        assert tw.planning_counts() == counts, "it was packed again"
        dense.load_state_dict({key: layer.state_dict()[key] for key in ["weight"]}, strict=False)
        assert_close(x @ dense.weight.T + layer.bias, twin(x))


def test_a_dense_layer_takes_over_the_weights_data():
    dense = nn.Linear(2, 2, bias=False)
    dense.weight.data = SparseLinear(torch.tensor([[1.0, 2], [0, 3]])).weight.data.T
    assert dense(torch.ones(2)).tolist() == [1, 5]


def test_a_write_through_numpy_shows_or_raises():
    trainable, frozen = (SparseLinear(torch.eye(2), trainable=t) for t in (True, False))
    array = trainable.values.detach().numpy()
    trainable(torch.ones(2))
    array[1] = 5
    assert trainable(torch.ones(2)).tolist() == [1, 5]
    with pytest.raises(ValueError, match="read-only"):
        frozen.values.detach().numpy()[1] = 5


@pytest.mark.parametrize(
    "action",
    [
        "nn.utils.spectral_norm(m)",
        "nn.utils.weight_norm(m)",
        "nn.utils.parametrizations.spectral_norm(m)",
        "nn.utils.parametrizations.weight_norm(m)",
        "nn.utils.prune.l1_unstructured(m, 'weight', 0.5)",
        "nn.utils.parametrize.register_parametrization(m, 'values', nn.Tanh())",
        "m.indices.add_(1)",
        "m.indptr = m.indptr + 1",
        "m.values.resize_(9)",
        "m.values.apply_(abs)",
        "p = m.values.clone(); p.data = m.values; p + 1",
    ],
)
def test_what_cannot_take_effect_raises(action):
    m = SparseLinear(-torch.eye(3))
    with pytest.raises((KeyError, TypeError, ValueError, RuntimeError)):
        exec(action, {"nn": nn, "m": m})
    assert m(torch.ones(3)).tolist() == [-1] * 3


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("alias", [lambda w: w, lambda w: w[:].data, lambda w: w.numpy()])
def test_a_write_to_the_state_dict_raises_until_it_is_loaded(trainable, alias):
    layer, x = SparseLinear(torch.eye(3), trainable=trainable), torch.ones(3)
    state = layer.state_dict()
    alias(state["weight"])[...] *= 2
    for use in lambda: layer(x), layer.state_dict:
        with pytest.raises(RuntimeError, match="load_state_dict"):
            use()
    layer.load_state_dict(state)
    assert layer(x).tolist() == [2] * 3
    del state
    assert layer(x).tolist() == [2] * 3


@pytest.mark.parametrize("kept", [False, True])
def test_a_late_write_through_the_state_dicts_data_raises(kept):
    layer, x = SparseLinear(torch.eye(3).bfloat16()), torch.ones(3).bfloat16()
    weight = layer.state_dict()["weight"].data
    for _ in range(5):
        layer(x)
    weight.mul_(2)
    if not kept:
        del weight
    with pytest.raises(RuntimeError, match="load_state_dict"):
        for _ in range(5 if kept else 1):
            layer(x)


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("route", ["built", "copied", "unpickled", "loaded", "assigned"])
def test_a_layer_from_inference_mode_stays_packed(route, trainable):
    dense, x = pruned(nn.Linear(40, 24)), torch.randn(5, 40)
    with torch.inference_mode():
        layer = SparseLinear(dense, trainable=trainable).eval()
        if route in ("loaded", "assigned"):
            state = {key: value.clone() for key, value in layer.state_dict().items()}
            layer = SparseLinear(nn.Linear(40, 24), trainable=trainable)
            layer.load_state_dict(state, assign=route == "assigned")
        elif route != "built":
            layer = copy.deepcopy(layer) if route == "copied" else pickle.loads(pickle.dumps(layer))
        layer(x)
        counts = tw.planning_counts()
        assert_close(layer(x), dense(x))
        assert tw.planning_counts() == counts
        layer.values.data[1] += 1
        assert_close(layer(x), x @ layer.weight.T + layer.bias)


def quantization_aware(layer):
    layer.qconfig = quantization.get_default_qat_qconfig()
    kind = torch.ao.nn.qat.Linear if isinstance(layer, nn.Linear) else torch.ao.nn.qat.Conv2d
    return kind.from_float(layer)


@pytest.mark.filterwarnings("ignore:Please use quant_min")
@pytest.mark.parametrize("convolution", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.spectral_norm,
        nn.utils.weight_norm,
        parametrizations.spectral_norm,
        parametrizations.weight_norm,
        lambda layer: parametrize.register_parametrization(layer, "bias", nn.Tanh()),
        quantization_aware,
    ],
)
def test_a_copy_has_the_weight_that_the_layer_applies(wrap, training, convolution):
    dense = wrap(pruned(nn.Conv2d(40, 24, 1) if convolution else nn.Linear(40, 24))).train(training)
    x = torch.randn(5, 40, *[2, 2] * convolution)
    for parameter in dense.parameters():
        parameter.data *= 1.5
    assert_close((SparseConv1x1 if convolution else SparseLinear)(dense)(x), dense(x))
    model = nn.Sequential(dense)
    assert twt.sparsify(model, min_gain=0)[0] is dense


@pytest.mark.parametrize("change", [lambda y: y + 1, lambda y: y.relu_()])
def test_a_layer_that_computes_more_is_not_copied(change):
    dense = nn.Linear(4, 4)
    dense.register_forward_hook(lambda layer, x, y: change(y))
    with pytest.raises(TypeError, match="more than a product"):
        SparseLinear(dense)


@pytest.mark.parametrize("trainable", [False, True])
def test_a_bare_layer_is_left_as_it_was(trainable):
    dense = pruned(nn.Linear(8, 8))
    before = copy.deepcopy(dense.state_dict())
    for parameter in twt.sparsify(dense, min_gain=0, trainable=trainable).parameters():
        parameter.data.zero_()
    assert dense.weight.requires_grad and dense.bias.requires_grad
    assert_close(dense.state_dict(), before)


@pytest.mark.parametrize("change", ["trainable", "thawed", "bare", "densified", "loaded"])
def test_an_optimiser_made_earlier_raises(change):
    model, x = nn.Sequential(pruned(nn.Linear(8, 8))), torch.randn(3, 8)
    if change == "densified":
        twt.sparsify(model, min_gain=0, trainable=True)
    early = torch.optim.SGD(model.parameters(), 0.1)
    if change == "densified":
        twt.densify(model)
    elif change == "loaded":
        state = twt.sparsify(copy.deepcopy(model), min_gain=0).state_dict()
        twt.load_state_dict(model, state, trainable=True)
    else:
        model = model[0] if change == "bare" else model
        model = twt.sparsify(model, min_gain=0, trainable=change != "thawed").requires_grad_()
    before = model(x)
    before.sum().backward()
    with pytest.raises(RuntimeError, match="make the optimiser after"):
        early.step()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert not torch.equal(model(x), before)


def test_parameters_that_a_hook_derives_are_saved_as_they_are_now():
    layer, x = SparseLinear(nn.Linear(3, 3), trainable=True), torch.randn(2, 3)
    nn.utils.weight_norm(nn.utils.weight_norm(layer, "values"), "bias")
    for parameter in layer.parameters():
        parameter.data *= 2
    weight, plain = layer.state_dict()["weight"], twt.densify(layer)
    assert_close([x @ weight.T + plain.bias, plain(x)], [layer(x)] * 2)


def test_averaged_models_average_the_values():
    layer, utils = SparseLinear(torch.eye(8)[3:4], trainable=True), torch.optim.swa_utils
    average = utils.AveragedModel(layer, None, None, utils.get_ema_multi_avg_fn(0.9), True)
    for _ in range(2):
        average.update_parameters(layer)
        layer.values.data += 10
    assert average(torch.arange(8.0)).item() == pytest.approx(3 * 2)


def test_tensors_from_another_pattern_are_refused():
    a, b = SparseLinear(torch.eye(3)), SparseLinear(torch.eye(3).flip(0))
    with pytest.raises(RuntimeError, match="another pattern"):
        tensors = dict(b.named_parameters()), dict(b.named_buffers())
        torch.func.functional_call(a, tensors, torch.ones(3))
    for own, other in zip(
        (*a.parameters(), *a.buffers()), (*b.parameters(), *b.buffers()), strict=True
    ):
        own.copy_(other)
    with pytest.raises(RuntimeError, match="another pattern"):
        a(torch.ones(3))


def test_replaced_layers_are_freed_at_once():
    model = nn.Sequential(pruned(nn.Linear(8, 8)))
    gc.disable()
    try:
        dense = weakref.ref(model[0].weight)
        twt.sparsify(model, min_gain=0)(torch.ones(8))
        matrix = weakref.ref(model[0]._weight.matrix)
        assert dense() is None
        model[0].values.mul_(2)
        assert matrix() is None
        matrix = weakref.ref(model[0]._weight.matrix)
        del model
        assert matrix() is None
    finally:
        gc.enable()


def copy_each(to, source):
    for own, other in zip(to.parameters(), source.parameters(), strict=True):
        own.data.copy_(other.data)


def copy_as_a_vector(to, source):
    nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(source.parameters()), to.parameters()
    )


@pytest.mark.parametrize("transfer", [copy_each, copy_as_a_vector])
@pytest.mark.parametrize("source_trains", [False, True])
@pytest.mark.parametrize("trains", [False, True])
def test_parameters_alone_are_copied_only_within_a_pattern(trains, source_trains, transfer):
    weight, x = torch.randn(6, 6).triu(), torch.randn(6)
    source = SparseLinear(weight, trainable=source_trains)
    source(x)
    source.values.data.mul_(2)
    alike, other = (SparseLinear(w + w.sign(), trainable=trains) for w in (weight, weight.T))
    transfer(alike, source)
    torch.testing.assert_close(alike(x), 2 * weight @ x)
    with pytest.raises(RuntimeError, match="another pattern"):
        transfer(other, source)
        other(x)
    other.load_state_dict(source.state_dict())
    torch.testing.assert_close(other(x), 2 * weight @ x)


@pytest.mark.parametrize("backend", [None, "tilewise", "aot_eager"])
def test_a_write_to_the_copy_of_a_pruned_layer_that_stays_dense_is_refused(backend):
    model, x = (
        nn.Sequential(prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5)),
        torch.randn(3, 8),
    )
    twt.sparsify(model, min_gain=100)
    assert type(model[0]) is nn.Linear
    run = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    state = model.state_dict()
    torch.testing.assert_close(run(x), x @ state["0.weight"].T + state["0.bias"])
    state["0.weight"].mul_(2)
    with pytest.raises(RuntimeError, match="written in place"):
        run(x)
    model.load_state_dict(state)
    torch.testing.assert_close(run(x), x @ state["0.weight"].T + state["0.bias"])
    assert type(twt.sparsify(model, min_gain=0)[0]) is SparseLinear
