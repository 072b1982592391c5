"""Sparse layers, against the dense ones that they were made from."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest
import threadpoolctl
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import tilewise as tw
from tilewise.torch import SparseConv1x1, SparseLinear


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def pruned(layer, density=0.2):
    layer.weight.data *= torch.rand_like(layer.weight) < density
    return layer


@pytest.fixture
def dense():
    return pruned(nn.Linear(40, 24))


@pytest.fixture
def x():
    return torch.randn(5, 40)


@pytest.mark.parametrize("leading", [(), (1,), (0,), (2, 3), (2, 0, 3), (2, 1, 3, 70)])
def test_any_leading_dimensions(dense, leading):
    layer, x = SparseLinear(dense, trainable=True), torch.randn(*leading, 40, requires_grad=True)
    for view in x, x.transpose(0, -2) if leading else x:
        assert_close(layer(view), dense(view))
        ours = torch.autograd.grad(layer(view).square().sum(), (x, layer.bias, layer.values))
        *theirs, weight = torch.autograd.grad(
            dense(view).square().sum(), (x, dense.bias, dense.weight)
        )
        assert_close(ours, (*theirs, weight[dense.weight != 0]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_a_layer_changes_type(dense, x, dtype):
    layer = SparseLinear(dense)
    layer(x)
    y, exact = layer.to(dtype)(x.to(dtype)), dense.to(dtype).double()(x.to(dtype).double())
    assert_close(y, exact.to(dtype))


def test_autocast(dense, x):
    with torch.autocast("cpu"):
        assert_close(SparseLinear(dense)(x.bfloat16()), dense(x), rtol=0.02, atol=0.02)


def test_unsupported_types_and_devices(dense, x):
    layer = SparseLinear(dense)
    for bad, words in (x.double(), "do not mix"), (x.int(), "int32"), (x.to("meta"), "meta"):
        with pytest.raises(TypeError, match=words):
            layer(bad)
    with pytest.raises(ValueError, match="inner lengths"):
        layer(x.T)
    with pytest.raises(TypeError, match="the layer is on the device meta"):
        layer.to("meta")(x)
    with pytest.raises(TypeError, match="complex64"):
        SparseLinear(nn.Linear(2, 2, dtype=torch.complex64))
    with pytest.raises(ValueError, match="bias has shape"):
        SparseLinear(dense.weight, x[0])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors(dense, x, layout):
    nested = torch.nested.nested_tensor([x[:2], x[2:]], layout=layout)
    assert_close(torch.cat(SparseLinear(dense)(nested).unbind()), dense(x))


@pytest.mark.parametrize("dimensions, stride", [(1, 1), (2, 1), (2, (2, 3)), (3, 2)])
def test_convolutions(dimensions, stride):
    dense = pruned(getattr(nn, f"Conv{dimensions}d")(12, 9, 1, stride))
    layer = SparseConv1x1(dense, trainable=True)
    x = torch.randn(2, 12, *[5] * dimensions, requires_grad=True)
    for view in x, x[0], x.movedim(1, -1).contiguous().movedim(-1, 1):
        assert_close(layer(view), dense(view))
        ours = torch.autograd.grad(layer(view).square().sum(), (x, layer.values))
        at_x, weight = torch.autograd.grad(dense(view).square().sum(), (x, dense.weight))
        assert_close(ours, (at_x, weight[dense.weight != 0]), rtol=1e-4, atol=1e-4)
    assert_close(layer.weight, dense.weight.data)
    with pytest.raises(ValueError, match="12 channels"):
        layer(x[:, :3])
    with pytest.raises(ValueError, match="no 1x1"):
        SparseConv1x1(nn.Conv2d(4, 4, 1, padding=1))


def test_no_length_and_no_optimiser_step_plans_again():
    dense = pruned(nn.Linear(96, 80))
    layer = SparseLinear(dense, trainable=True)
    optimisers = [torch.optim.AdamW(m.parameters(), fused=True) for m in (layer, dense)]
    mask, searched = dense.weight != 0, None
    for length in 9, 1, 2, 5, 17, 33, 64, 65, 129, 700, 1500:
        x = torch.randn(1, length, 96, requires_grad=True)
        for model, optimiser in zip((layer, dense), optimisers, strict=True):
            optimiser.zero_grad()
            model(x).square().sum().backward()
        dense.weight.grad *= mask
        assert_close(layer.values.grad, dense.weight.grad[mask], rtol=1e-3, atol=1e-3)
        for optimiser in optimisers:
            optimiser.step()
        searched = searched or tw.planning_counts()["searched"]
    assert tw.planning_counts()["searched"] == searched


@pytest.mark.parametrize("trainable", [False, True])
def test_changed_values_are_seen(dense, x, trainable):
    layer = SparseLinear(dense.weight, trainable=trainable)
    with torch.no_grad():
        y = layer(x)
        layer.values.mul_(2)
        assert_close(layer(x), 2 * y)
        layer.values.data.mul_(2)
        assert_close(layer(x), 4 * y)
        layer.requires_grad_(True).values.data[1] += 1
        assert_close(layer(x), x @ layer.weight.T)
        assert_close(layer.requires_grad_(False)(x), x @ layer.weight.T)


@pytest.mark.parametrize("trainable", [False, True])
def test_inference_plans_once_for_all_lengths(dense, trainable):
    layer = SparseLinear(dense, trainable=trainable)
    with torch.no_grad():
        for _ in range(2):  # a frozen layer keeps its pattern only once it has seen a write
            layer.values.mul_(2)
            layer(torch.ones(1, 9, 40))
        searched = tw.planning_counts()["searched"]
        for length in 1, 17, 300:
            layer.values.mul_(2)
            layer(torch.ones(1, length, 40))
    assert tw.planning_counts()["searched"] == searched


def test_a_frozen_layer_keeps_its_values_packed(dense, x):
    with torch.inference_mode():
        layer = SparseLinear(dense)
        layer(x)
        counts = tw.planning_counts()
        assert_close(layer(x), dense(x))
        assert tw.planning_counts() == counts
        assert_close(copy.deepcopy(layer)(x), dense(x))


def saved_and_loaded(thing, **options):
    file = io.BytesIO()
    torch.save(thing, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        lambda layer: saved_and_loaded(layer, weights_only=False),
    ],
)
def test_copies_are_independent(dense, x, duplicate):
    layer = SparseLinear(dense)
    layer(x)
    other = duplicate(layer)
    layer.values.zero_()
    assert_close(other(x), dense(x))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("kind", ["sparse", "compact", "dense", "masked"])
def test_checkpoints_with_another_pattern_load(dense, x, kind, assign):
    layer = SparseLinear(pruned(nn.Linear(40, 24), 0.5), trainable=True)
    values, old_graph = layer.values, layer(x)
    if kind == "masked":
        prune.l1_unstructured(prune.l1_unstructured(dense, "weight", 0.9), "bias", 0.5)
    state = (dense if kind in ("dense", "masked") else SparseLinear(dense)).state_dict(
        keep_vars=kind == "compact"
    )
    layer.load_state_dict(saved_and_loaded(state), assign=assign)
    assert_close(layer(x), dense(x))
    layer(x).sum().backward()
    assert assign or (layer.values is values and old_graph.requires_grad)
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_a_checkpoint_of_format_1_loads():
    layer = SparseLinear(torch.zeros(2, 3))
    state = {"format": [1, 2, 3], "indptr": [0, 1, 3], "indices": [2, 0, 1], "values": [1.0, 2, 3]}
    layer.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    assert layer.weight.tolist() == [[0, 0, 1], [2, 3, 0]]


@pytest.mark.parametrize(
    "key, change, words",
    [
        ("format", lambda t: t + torch.tensor([2, 0, 0]), r"format \[3\]"),
        ("format", lambda t: t + torch.tensor([1, 0, 0]), "no known type"),
        ("format", lambda t: t + torch.tensor([0, 0, 1]), "shape"),
        ("indices", lambda t: t + 30, "40"),
        ("indices", lambda t: t.flip(0), "ascend"),
        ("indptr", lambda t: t[1:], "row pointers"),
        ("values", lambda t: t[1:], "values has shape"),
        ("indptr", None, "no indptr"),
    ],
)
def test_a_bad_checkpoint_changes_nothing(dense, x, key, change, words):
    layer, state = (
        SparseLinear(dense),
        SparseLinear(pruned(nn.Linear(40, 24))).state_dict(keep_vars=True),
    )
    tensor = state.pop(key)
    with pytest.raises(RuntimeError, match=words):
        layer.load_state_dict(state | ({key: change(tensor)} if change else {}))
    assert_close(layer(x), dense(x))


def test_a_pickle_from_a_later_format_is_refused(dense):
    state = SparseLinear(dense).__getstate__()
    state["_buffers"]["format"][0] = 3
    with pytest.raises(ValueError, match="format"):
        SparseLinear.__new__(SparseLinear).__setstate__(state)


def test_forked_workers(dense):
    layer, batches = SparseLinear(dense), torch.randn(4, 3000, 40)
    layer(batches[0])
    loader = torch.utils.data.DataLoader(
        batches, None, collate_fn=layer, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert_close(torch.stack(list(loader)), dense(batches))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("trainable", [False, True])
def test_the_weight_reads_as_a_dense_one(dense, x, mode, trainable):
    layer, weight = SparseLinear(dense, trainable=trainable), dense.weight.data
    with mode():
        w = layer.weight
        assert (w.shape, w.dtype, w.device) == (weight.shape, weight.dtype, weight.device)
        assert_close(nn.functional.linear(x, w, layer.bias), dense(x))
        assert_close(torch.cat([w.T[2:5], w.t()[:1]]), weight.T[[2, 3, 4, 0]])
        assert np.array_equal(w.detach().cpu().numpy(), weight) and w.tolist() == weight.tolist()
        assert np.array_equal(np.asarray(w.data), weight) and w[0, 0].item() == weight[0, 0]
        assert_close([saved_and_loaded(w), copy.deepcopy(w), w.double().float()], [weight] * 3)
        assert f"{w[0, 1]:.2}" == f"{weight[0, 1]:.2}"
        assert repr(w) == repr(weight + 0)


def test_gradients_pass_through_the_weight(dense):
    layer = SparseLinear(dense, trainable=True)
    layer.weight.square().sum().backward()
    assert_close(layer.values.grad, 2 * layer.values.data)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [
        "layer.weight = nn.Parameter(ones)",
        "layer.weight.data = ones",
        "layer.weight.copy_(ones)",
        "layer.weight.data.mul_(2)",
        "layer.weight.detach()[0].zero_()",
        "layer.weight[0, 0] = 5",
        "layer.weight *= 2",
        "layer.weight.requires_grad = True",
        "layer.weight.numpy()[0] = 1",
        "torch.from_dlpack(layer.weight).zero_()",
        "nn.init.normal_(layer.weight)",
        "torch.add(ones, 1, out=layer.weight)",
        "torch._foreach_add_([layer.weight], 1)",
    ],
)
def test_a_write_to_the_weight_raises(dense, write, mode):
    names = {"layer": SparseLinear(dense), "ones": torch.ones(24, 40), "nn": nn, "torch": torch}
    with mode(), pytest.raises((RuntimeError, ValueError), match="read-only"):
        exec(write, names)


def test_threads_follow_torch_and_threadpoolctl(dense, x):
    layer, threads, seen = SparseLinear(dense), torch.get_num_threads(), []
    try:
        torch.set_num_threads(1)
        thread = threading.Thread(target=lambda: (layer(x), seen.append(tw.get_num_threads())))
        thread.start()
        thread.join()
        assert [*seen, tw.get_num_threads()] == [1, 1]
    finally:
        torch.set_num_threads(threads)
    with threadpoolctl.threadpool_limits(1):
        assert_close(layer(x), dense(x))
        assert tw.get_num_threads() == 1


@pytest.mark.parametrize(
    "kind, shape", [(nn.Conv1d, (2, 5)), (nn.Conv2d, (4, 5)), (nn.Conv2d, (2, 4, 5))]
)
def test_a_convolutions_result_lies_as_pytorchs_does(kind, shape):
    dense = kind(6, 7, 1)
    x = torch.randn(*shape, 6).movedim(-1, -1 - len(dense.stride))
    torch.testing.assert_close(SparseConv1x1(dense)(x), dense(x), check_stride=True)
