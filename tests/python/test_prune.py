"""prune, on small configurations of real architectures."""

import copy
import dataclasses
import importlib
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn.utils import prune as masks
from torch.testing import assert_close

import architectures
import tilewise.torch as twt
from support import ROOT
from tilewise.torch._prune import calibration, distillation, surgeon
from tilewise.torch._prune.batches import Batch


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def mlp(width=24):
    layers = nn.Linear(width, 32), nn.ReLU(inplace=True), nn.Linear(32, 32), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(32, 3))


def correlated(count=4, rows=64, width=24):
    """Inputs that lie near a few directions, so that some weights can stand in for others."""
    basis = torch.randn(5, width, generator=torch.Generator().manual_seed(1))
    return [torch.randn(rows, 5) @ basis + 0.1 * torch.randn(rows, width) for _ in range(count)]


def state(model):
    return copy.deepcopy(model.state_dict())


def assert_same(a, b):
    assert_close(a, b, rtol=0, atol=0)


def with_zeros(model):
    return {
        n: x for n, x in model.named_parameters() if x.ndim > 1 and (x == 0).float().mean() > 0.1
    }


def share_of_zeros(weights):
    return float(torch.cat([x.flatten() == 0 for x in weights]).float().mean())


@torch.no_grad()
def error(model, dense, x):
    y, exact = (m(**x)[0] if isinstance(x, dict) else m(x) for m in (model, dense))
    return float((y - exact).norm() / exact.norm())


def by_magnitude(dense, names, sparsity):
    model = copy.deepcopy(dense)
    for name in names:
        weight = model.get_parameter(name).data
        weight *= weight.abs() > weight.abs().quantile(sparsity)
    return model


@pytest.mark.parametrize("name", architectures.BUILDERS)
def test_architectures_end_closer_than_by_magnitude_and_sparsify_takes_them(name, capsys):
    dense = architectures.prune(architectures.BUILDERS[name](), 0)
    batches = [architectures.inputs(name, 4, 9 + i) for i in range(3)]
    model = copy.deepcopy(dense)
    assert twt.prune(model, batches, 0.6, epochs=2) is model
    assert [type(x) for x in model.modules()] == [type(x) for x in dense.modules()]
    assert model.state_dict().keys() == dense.state_dict().keys()

    changed = [n for n, x in model.state_dict().items() if not x.equal(dense.state_dict()[n])]
    assert not [n for n in changed if re.search("embed|wte|wpe|pooler|lm_head|running", n)]
    weights = [n for n in changed if model.get_parameter(n).ndim > 1]
    assert f"60.0% zeros in {len(weights)} layers" in capsys.readouterr().err
    assert share_of_zeros(map(model.get_parameter, weights)) == pytest.approx(0.6, abs=1e-3)
    x = batches[0]
    assert error(model, dense, x) < 0.8 * error(by_magnitude(dense, weights, 0.6), dense, x)
    assert error(twt.sparsify(copy.deepcopy(model), min_gain=0), model, x) < 1e-4


@pytest.mark.parametrize("run", [1, 3, 4])
def test_the_sweep_is_optimal_brain_surgeon_over_the_columns_yet_to_come(run, monkeypatch):
    """Against the textbook's update, with an explicit inverse at each step."""
    monkeypatch.setattr(surgeon, "BLOCK", 2)
    x = correlated(1, 200, 22)[0].double()
    weight, moments = torch.randn(7, 22).double(), x.T @ x
    pruned = surgeon.operate(weight, moments.tril(), torch.ones(7).double(), 30, run)
    gone = surgeon.by_runs(pruned.abs(), run) == 0
    assert gone.sum() == 30 and gone.repeat_interleave(run, 1)[:, :22].equal(pruned == 0)

    h = moments.numpy() + surgeon.DAMPING * float(moments.diagonal().mean()) * np.eye(22)
    w = weight.numpy().copy()
    runs = [list(range(start, min(start + run, 22))) for start in range(0, 22, run)]
    runs.sort(key=lambda r: len(r) == run and (w[:, r] ** 2 * h[r, r]).sum())
    left = [j for r in runs for j in r[::-1]]
    while left:
        inverse, rows = np.linalg.inv(h[np.ix_(left, left)]), (pruned[:, left[0]] == 0).numpy()
        w[np.ix_(rows, left)] -= np.outer(w[rows, left[0]], inverse[0] / inverse[0, 0])
        left.pop(0)
    np.testing.assert_allclose(pruned, w, atol=1e-9)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(3, 4, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2)),
        nn.Conv1d(3, 4, 4, padding="same", padding_mode="reflect"),
        nn.Conv3d(3, 4, 2, padding=1, padding_mode="circular"),
    ],
    ids=str,
)
def test_a_convolutions_rows_are_its_patches(layer):
    x = torch.randn(2, 3, *[7] * len(layer.stride))
    for images in x, x[0]:
        rows = calibration.input_rows(layer, images, Batch(images, layer, False))
        expected = layer(images).movedim(-1 - len(layer.stride), -1).flatten(0, -2)
        assert_close(rows @ layer.weight.flatten(1).T + layer.bias, expected)


@pytest.mark.parametrize("gain", [0, 1e9], ids=["sparse layers", "masked layers"])
def test_distillation_gains_and_keeps_the_pattern(gain, monkeypatch, capsys):
    judge = distillation.judge
    monkeypatch.setattr(distillation, "judge", lambda *args: judge(*args[:-1], gain))
    dense, batches, unseen = mlp(), correlated(32), correlated(1, 500)[0]
    once, trained = (twt.prune(copy.deepcopy(dense), batches, run=4, epochs=n) for n in (0, 2))
    assert error(trained, dense, unseen) < 0.8 * error(once, dense, unseen)
    for i in 0, 2:
        zeros = (trained[i].weight == 0).unflatten(1, (-1, 4))
        assert zeros.flatten(1).equal(once[i].weight == 0) and zeros.all(2).equal(zeros.any(2))
        assert not trained[i].bias.equal(dense[i].bias)
    assert_same(trained[4].state_dict(), dense[4].state_dict())
    printed = capsys.readouterr().err
    assert "pruning: 100%" in printed and "distilling: 100%" in printed
    figures = re.search(r"held back the outputs moved by (\S+)% \((\S+)%", printed).groups()
    expected = [100 * error(model, dense, unseen) for model in (trained, once)]
    assert list(map(float, figures)) == pytest.approx(expected, rel=0.25)


@dataclasses.dataclass
class Answer:
    logits: torch.Tensor


ENDINGS = {
    "dataclass": Answer,
    "distribution": lambda y: torch.distributions.Normal(y, torch.ones(())),
    **{
        f"masked by {low}": lambda y, low=low: torch.cat([y, torch.full_like(y, low)], 1)
        for low in (-1e4, -1e9, torch.finfo().min, -torch.inf)
    },
    "labels": lambda y: y.argmax(1),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_reported_error_is_true_however_the_outputs_come(ending, capsys):
    class Ending(nn.Module):
        def forward(self, y):
            return ENDINGS[ending](y)

    dense, batches = mlp(), correlated(1, 500)
    model = twt.prune(copy.deepcopy(dense).append(Ending()), batches, epochs=0)
    of, figure = re.search(r"the ([a-z ]+) moved by (\S+)%", capsys.readouterr().err).groups()
    if ending == "labels":
        assert of.endswith("hidden states") and float(figure) > 1
    else:
        share = 0.5**0.5 if ending == "distribution" else 1  # its scale does not move
        expected = 100 * share * error(model[:-1], dense, batches[0])
        assert float(figure) == pytest.approx(expected, abs=0.1)


def test_large_outputs_are_not_taken_for_masks(capsys):
    dense, batches = mlp(), correlated(1, 500)
    dense[-1].weight.data *= 1e5
    model = twt.prune(copy.deepcopy(dense), batches, epochs=0)
    assert f"moved by {error(model, dense, batches[0]):.1%}" in capsys.readouterr().err


def test_distillation_that_does_harm_is_undone(monkeypatch):
    monkeypatch.setattr(distillation, "RATE", 1e3)
    dense, batches = mlp(), correlated()
    assert_same(*(state(twt.prune(copy.deepcopy(dense), batches, epochs=n)) for n in (0, 1)))


def test_a_layer_that_matters_less_loses_more():
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.loud, self.faint = nn.Linear(24, 32), nn.Linear(24, 32)

        def forward(self, x):
            return self.loud(x) + 0.01 * self.faint(x)

    for sparsity in 0.2, 0.7:
        model = twt.prune(Sum(), correlated(), sparsity, epochs=0, layers="")
        loud, faint = (share_of_zeros([layer.weight]) for layer in model.children())
        assert 1 - faint < 0.9 * (1 - loud) and (loud + faint) / 2 == pytest.approx(
            sparsity, abs=1e-3
        )


def test_the_result_does_not_depend_on_how_many_moments_are_held(monkeypatch):
    dense, batches = nn.Sequential(*(nn.Linear(24, 24) for _ in range(6))), correlated()
    together = twt.prune(copy.deepcopy(dense), batches, epochs=0)
    held, add = [], calibration._add_moments
    monkeypatch.setattr(calibration, "MOMENTS", 1)
    monkeypatch.setattr(calibration, "_add_moments", lambda *a: (held.append(len(a[1])), add(*a)))
    assert_same(state(twt.prune(dense, batches, epochs=0)), state(together))
    assert max(held) == 2


@pytest.mark.parametrize("form", ["dict", "tuple", "tokenizer's"])
def test_padding_does_not_count(form):
    dense, results = architectures.prune(architectures.BUILDERS["bert"](), 0), []
    batches = [architectures.inputs("bert", 4, 8) for _ in range(2)]
    forms = {"dict": dict, "tuple": lambda x: tuple(x.values()), "tokenizer's": hf.BatchEncoding}
    for filler in 1, 2:
        for x in batches:
            x["input_ids"][x["attention_mask"] == 0] = filler
        results.append(state(twt.prune(copy.deepcopy(dense), map(forms[form], batches))))
    assert_same(*results)


@pytest.mark.parametrize("batch_first", [True, False])
def test_multihead_attention_and_its_padding(batch_first):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=batch_first)
    dense = nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)
    x, padding, results = torch.randn(6, 6, 16), torch.arange(6) > torch.arange(6)[:, None], []
    for filler in 0, 9:
        x[padding if batch_first else padding.T] = filler
        model = twt.prune(copy.deepcopy(dense), [(x, None, padding)], 0.5)
        results.append(state(model))
    assert_same(*results)
    assert type(model.layers[0].self_attn) is nn.MultiheadAttention and model.training
    assert len(weights := with_zeros(model)) == 8
    assert share_of_zeros(weights.values()) == pytest.approx(0.5, abs=1e-3)


def test_the_seed_alone_decides_and_other_state_is_left():
    dense, data = mlp(), torch.utils.data.TensorDataset(correlated(1, 128)[0])
    loader, results = torch.utils.data.DataLoader(data, 32, shuffle=True), []
    for seed, mode in (5, torch.no_grad), (5, torch.inference_mode), (6, torch.enable_grad):
        torch.rand(1)
        with mode():
            model, generator = copy.deepcopy(dense), torch.get_rng_state()
            model[0].requires_grad_(False)
            before = list(model.parameters())
            results.append(state(twt.prune(model, loader, seed=seed)))
        assert torch.get_rng_state().equal(generator) and model.training
        assert all(
            x is y and x.grad is None for x, y in zip(before, model.parameters(), strict=True)
        )
        assert [x.requires_grad for x in before] == [False] * 2 + [True] * 4
    assert_same(*results[:2])
    assert not results[0]["0.weight"].equal(results[2]["0.weight"])


def test_an_interrupt_at_any_pass_or_write_leaves_the_model(monkeypatch):
    model, batches, calls = mlp(), correlated(1), [0]

    def count(*_):
        calls[0] += 1
        if calls[0] == stop:
            raise KeyboardInterrupt

    def write(x, y, plain=torch.Tensor.copy_):
        plain(x, y)
        count()

    before = state(model)
    model.register_forward_pre_hook(count)
    monkeypatch.setattr(torch.Tensor, "copy_", write)
    for stop in range(1, 100):  # noqa: B007
        calls[0] = 0
        try:
            twt.prune(model, batches, progress=False)
            break
        except KeyboardInterrupt:
            assert_same(state(model), before)
    assert 12 < stop < 99 and len(with_zeros(model)) == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_model_keeps_its_type(dtype):
    dense, batches = mlp().to(dtype), [x.to(dtype) for x in correlated()]
    model = twt.prune(copy.deepcopy(dense), batches, 0.5)
    assert {x.dtype for x in model.parameters()} == {dtype}
    assert share_of_zeros(with_zeros(model).values()) == pytest.approx(0.5, abs=1e-3)
    plain = by_magnitude(dense.float(), ["0.weight", "2.weight"], 0.5)
    x = batches[0].float()
    assert error(model.float(), dense, x) < 0.6 * error(plain, dense, x)


def test_layers_names_what_is_pruned():
    config = hf.DistilBertConfig(vocab_size=50, dim=16, n_layers=2, n_heads=2, hidden_dim=32)
    dense = hf.DistilBertForSequenceClassification(config)
    batches = [architectures.inputs("bert", 8)]

    def changed(**options):
        model = twt.prune(copy.deepcopy(dense), batches, epochs=0, **options)
        return [n for n, x in model.named_parameters() if not x.equal(dense.get_parameter(n))]

    assert len(names := changed()) == 12 and all(".layer." in name for name in names)
    ffn = "distilbert.transformer.layer.1.ffn"
    expected = [f"{ffn}.lin1.weight", f"{ffn}.lin2.weight", "pre_classifier.weight"]
    assert changed(layers=[ffn, "pre_classifier"]) == expected


def test_a_bare_layer_shared_weights_and_inputs_that_are_zero():
    layer = twt.prune(nn.Linear(24, 8), [torch.zeros(3, 24)], 0.75)
    assert share_of_zeros([layer.weight]) == 0.75
    first, second = nn.Linear(24, 24), nn.Linear(24, 24)
    second.weight = first.weight
    model = twt.prune(nn.Sequential(first, second, first, nn.Linear(24, 2)), correlated(), 0.75)
    assert model[0].weight is model[1].weight and share_of_zeros([first.weight]) == 0.75


def test_a_model_that_turns_gradients_off_is_still_pruned():
    class Frozen(nn.Sequential):
        forward = torch.no_grad()(nn.Sequential.forward)

    dense, batches = Frozen(*mlp()), correlated()
    model = twt.prune(copy.deepcopy(dense), batches, 0.5)
    assert share_of_zeros([model[0].weight]) == 0.5 and error(model, dense, batches[0]) < 0.2


X = torch.ones(2, 24)
REFUSALS = {
    "a share": {"sparsity": 80},
    "below 1, not nan": {"sparsity": float("nan")},
    "must be a number": {"sparsity": "0.8"},
    "run must be at least 1": {"run": 0},
    "epochs must be a whole number": {"epochs": 0.5},
    "batches is empty": {"batches": iter([])},
    "iterable of batches.*not a Tensor": {"batches": X},
    "iterable of batches.*not a dict": {"batches": {"input": X}},
    "no labels": {"batches": [(X, X)]},
    "Inf or NaN": {"batches": [X, X * torch.nan]},
    "'9' cannot be pruned": {"layers": ["0", "9"]},
    "modules' names": {"layers": [nn.Linear]},
    "no layer to prune": {"model": nn.ReLU()},
    "torch.nn.Module": {"model": len},
    "densify": {"model": twt.SparseLinear(X)},
    "prune.remove": {"model": masks.identity(nn.Linear(24, 2), "weight")},
    "not on the CPU": {"model": nn.Linear(24, 2, device="meta")},
    "it has hooks": {"model": nn.utils.spectral_norm(nn.Linear(24, 2)), "layers": ""},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    before = state(model := mlp())
    with pytest.raises((TypeError, ValueError), match=message):
        twt.prune(**{"model": model, "batches": [X]} | REFUSALS[message])
    assert_same(state(model), before)


def test_the_benchmark_writes_its_table_and_plot(folder, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    bench = importlib.import_module("pruning")
    own = bench.pruned(mlp(), correlated(), "0.7,4,0") | {"f32": 0.9, "int8": 0.89}
    rows = {"dense": {"f32": 0.91, "int8": 0.9}, "own": own}
    speeds = {("dense", "f32"): 100, ("dense", "int8"): 300}
    bench.write(folder / "page.md", rows, speeds | {("own", "f32"): 250, ("own", "int8"): 600})
    assert "| 90.0% | 250 | 89.0% | 600 | 2.00x |" in (folder / "page.md").read_text()
    plot = ElementTree.parse("figures/pruning.svg").getroot()
    assert "70% in 4s, one shot" in "".join(plot.itertext())
