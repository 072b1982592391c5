"""Work as PyTorch's own layers and functions do, or refuse and name the cause."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import tilewise as tw
import tilewise.torch as twt
from support import run_python

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning",
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore:.*(prototype|beta)",
)

HAS_JIT = hasattr(torch.jit, "trace")  # later versions have dropped it
W = tw.SparseMatrix(np.triu(np.arange(1, 17, dtype="f4").reshape(4, 4)))
PLAIN_CALLS = {
    "reduce": lambda x: tw.reduce(x, "sum", 0),
    "matmul": lambda x: W @ x,
    "rmatmul": lambda x: tw.matmul(x, W, bias=x[0]),
    "batch": lambda x: tw.matmul([W], x[None]),
    "plan": lambda x: tw.plan_matmul(W, 4)(x),
    "attention": lambda x: tw.attention(x, x, x, [[True]]),
    "cholesky": tw.cholesky,
    "solve": lambda x: tw.solve_positive(x, x + 1),
    "logdet": lambda x: tw.logdet(x[None]),
    "matrix": lambda x: tw.SparseMatrix(x) @ x,
}
OPERATIONS = {
    "matmul": lambda x: twt.matmul(W, x),
    "sddmm": lambda x: twt.softmax(twt.sddmm(W, x, x)) @ x,
    "attention": lambda x: twt.attention(x, x, x, torch.ones(1, 1, dtype=torch.bool)),
    "layer": twt.SparseLinear(W, torch.ones(4)),
}
ALL_CALLS = PLAIN_CALLS | {"twt." + name: call for name, call in OPERATIONS.items()}


def each(calls):
    return pytest.mark.parametrize("call", calls.values(), ids=calls)


def positive():
    x = torch.randn(4, 4)
    return x @ x.T + torch.eye(4)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@each(ALL_CALLS)
def test_operands_and_results_stay_resizable(call):
    x = positive()
    y = call(x)
    assert x.resize_(1000).shape == y.resize_(1000).shape == (1000,)


def test_out_and_parameters_stay_resizable():
    out, layer = torch.empty(4, 4), twt.SparseLinear(W, torch.ones(4), trainable=True)
    layer(tw.matmul(W, positive(), out=out)).sum().backward()
    for x in out, layer.values, layer.bias, layer.values.grad:
        assert x.untyped_storage().resizable()


TRACERS = {
    "make_fx": lambda call, x: make_fx(lambda x: call(x))(x),
}
if HAS_JIT:
    TRACERS["jit"] = lambda call, x: torch.jit.trace(lambda x: call(x), x)


@each(PLAIN_CALLS)
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_plain_call_refuses_to_be_traced(call, trace):
    with pytest.raises(RuntimeError, match="being traced"):
        trace(call, positive())


@each(OPERATIONS)
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_an_operation_is_traced(call, trace):
    x = positive()
    assert_close(trace(call, positive())(x), call(x))


@each({name: PLAIN_CALLS[name] for name in ("reduce", "matmul")})
def test_a_plain_call_runs_between_compiled_graphs(call):
    tw._dense._IN_TORCH.clear()  # as at the first call of a process
    torch.compiler.reset()
    compiled = torch.compile(lambda x: call(x * 2) + 1, backend="eager")
    for x in positive(), positive():
        assert_close(compiled(x), call(x * 2) + 1)


def sparse_model(trainable=False):
    model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
    model[0].weight.data[::2, 1:] = 0
    return twt.sparsify(model, min_gain=0, trainable=trainable)


RECORDERS = {
    "compile": lambda model, x: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
} | ({"jit": torch.jit.trace} if HAS_JIT else {})


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("record", RECORDERS)
def test_a_recorded_model_follows_its_parameters(record, trainable):
    torch.compiler.reset()
    model, x = sparse_model(trainable), positive()
    recorded = RECORDERS[record](model, positive())
    assert_close(recorded(x), model(x))
    model[0].values.data[1] += 1
    if record == "strict export" and not trainable:  # it holds frozen values as constants
        with pytest.raises(RuntimeError, match="values have changed"):
            recorded(x)
    else:
        assert_close(recorded(x), model(x))


@pytest.mark.parametrize("record", [name for name in RECORDERS if name != "compile"])
def test_a_recording_notices_another_pattern(record):
    layer, x = twt.SparseLinear(torch.eye(4)), positive()
    traced = RECORDERS[record](layer, x)
    layer.load_state_dict({"weight": torch.eye(4).flip(0)})
    with pytest.raises(RuntimeError, match="another pattern"):
        traced(x)


def test_a_compiled_frozen_model_can_start_to_train():
    torch.compiler.reset()
    model, x = sparse_model(), positive()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    compiled(x)
    model.requires_grad_()
    found = (torch.autograd.grad(m(x).sum(), model[0].values) for m in (compiled, model))
    assert_close(*found)


@pytest.mark.parametrize("trainable", [False, True])
def test_recorded_models_are_saved(trainable):
    model, x = sparse_model(trainable), positive()
    torch.export.save(torch.export.export(model, (x,)), file := io.BytesIO())
    assert_close(torch.export.load(io.BytesIO(file.getvalue())).module()(x), model(x))
    if HAS_JIT and not trainable:
        with pytest.raises(RuntimeError, match="no memory to share"):
            torch.jit.save(torch.jit.trace(model, x), io.BytesIO())
    elif HAS_JIT:
        torch.jit.save(torch.jit.trace(model, x), file := io.BytesIO())
        assert_close(torch.jit.load(io.BytesIO(file.getvalue()))(x), model(x))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("trainable", [False, True])
def test_vmap_functional_call_and_checkpointing(trainable):
    model, x = sparse_model(trainable), positive().requires_grad_()
    dense = twt.densify(copy.deepcopy(model))
    with torch.no_grad():
        assert_close(torch.vmap(model)(x), dense(x))
        dense[0].weight *= 2
        doubled = {"0.values": model[0].values * 2}
        assert_close(torch.func.functional_call(model, doubled, x), dense(x))
        dense[0].weight /= 2
    y = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (y, dense(x))))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    a, x = twt.SparseTensor(W, requires_grad=True), positive().requires_grad_()
    dense, layout = a.to_dense(), [[True]]
    with torch.autocast("cpu", dtype):
        pairs = [
            (twt.matmul(a, x @ x), dense @ (x @ x)),
            (twt.matmul(x, W, bias=x[0]), nn.functional.linear(x, dense.T, x[0])),
            (twt.sddmm(a, x, x @ x) @ x, (x @ (x @ x) * (dense != 0)) @ x),
            (
                twt.attention(x / 9, x @ x / 99, x, layout),
                nn.functional.scaled_dot_product_attention(x / 9, x @ x / 99, x),
            ),
            (a.with_values(a.values.double()) @ x.double(), dense.double() @ x.double()),
        ]
    for ours, theirs in pairs:
        assert_close(ours, theirs, rtol=0, atol=0.03 * theirs.abs().max().item())
    pairs[0][0].sum().backward()
    assert a.values.grad.dtype == x.grad.dtype == torch.float32


def jagged(*rest):
    return torch.nested.nested_tensor([torch.randn(n, *rest) for n in (3, 5)], layout=torch.jagged)


def test_nested_inputs():
    dense, x = nn.Linear(4, 6), jagged(8, 4)
    layer = twt.SparseLinear(dense)
    assert_close((layer(x) - dense(x)).values(), torch.zeros(8, 8, 6))
    strided = torch.nested.nested_tensor([torch.ones(1), torch.ones(3)])
    for bad in x.transpose(1, 2), jagged(), strided:
        with pytest.raises(ValueError, match="nested input"):
            layer(bad)


@pytest.mark.parametrize("call", [tw.reduce, tw.SparseMatrix, W.__matmul__, OPERATIONS["matmul"]])
def test_other_calls_name_what_they_cannot_take(call):
    x = positive()
    for bad, words in [
        (jagged(4), "nested"),
        (torch.nested.nested_tensor([x, x]), "nested"),
        (x.to_mkldnn(), "mkldnn"),
        (x.to(torch.float8_e5m2), "float8"),
    ]:
        with pytest.raises(TypeError, match=words):
            call(bad)


def test_ambiguous_arguments_and_transforms_of_plain_calls():
    for x in positive(), np.eye(2):
        with pytest.raises(TypeError, match="axis"):
            tw.reduce(x, "sum", True)
        with pytest.raises(TypeError, match="keepdims"):
            tw.reduce(x, "sum", 0, keepdims="no")
    with pytest.raises(RuntimeError, match="transform"):
        torch.vmap(tw.reduce)(positive())
    learnt = torch.zeros((), requires_grad=True)
    with pytest.raises(ValueError, match="min requires a gradient"):
        tw.matmul(tw.SparseMatrix(positive()), positive(), activation=(learnt, None))


def test_subclasses():
    class Tagged(torch.Tensor):
        pass

    x = positive()
    assert_close(W @ x.as_subclass(Tagged), W @ x)
    assert_close(W @ torch._neg_view(x), -(W @ x))
    assert np.array_equal(tw.SparseMatrix(OPERATIONS["layer"].weight).values, W.values)
    with pytest.raises(TypeError, match="MaskedTensor"):
        tw.reduce(torch.masked.masked_tensor(x, x > 0))
    with pytest.raises(TypeError, match="FakeTensor"), torch._subclasses.FakeTensorMode():
        tw.reduce(torch.ones(3))
    x.untyped_storage().resize_(0)
    for call in tw.reduce, OPERATIONS["layer"]:
        with pytest.raises(ValueError, match="no memory"):
            call(x)


def test_an_edge_index_is_its_adjacency():
    from torch_geometric import EdgeIndex

    edges, x = EdgeIndex([[0, 1, 2], [1, 2, 0]]), torch.tensor([1.0, 10, 100])
    assert tw.SparseMatrix(edges).to_dense().tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    assert tw.matmul(edges, x).tolist() == (twt.SparseTensor(edges) @ x).tolist() == [10, 100, 1]
    assert tw.SparseMatrix(EdgeIndex([[0], [1]], sparse_size=(2, 5))).shape == (2, 5)
    with pytest.raises(TypeError, match="EdgeIndex"):
        tw.reduce(edges)


def test_distributed_data_parallel(folder):
    """Two ranks with their own data, and then with their own patterns."""
    run_python("""
import copy, os, pytest, torch, torch.distributed as dist, tilewise.torch as twt
from torch import nn
from torch.nn.parallel import DistributedDataParallel as Parallel

child = os.fork()
rank = int(child == 0)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
torch.manual_seed(0)
dense = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
dense[0].weight.data *= torch.rand(8, 8) < 0.3
dense[1].requires_grad_(False)
sparse, xs = twt.sparsify(copy.deepcopy(dense), min_gain=0, trainable=True), torch.randn(2, 2, 3, 8)
for model in map(Parallel, (dense, sparse)):
    (model(xs[rank, 0]) * model(xs[rank, 1])).sum().backward()
torch.testing.assert_close(sparse[0].values.grad, dense[0].weight.grad[dense[0].weight != 0])
with pytest.raises(ValueError, match="DistributedDataParallel"):
    twt.densify(model)

model = Parallel(twt.SparseLinear(torch.eye(8).roll(rank, 0), trainable=True))
if rank:
    with pytest.raises(RuntimeError, match="another pattern"):
        model.module(xs[0])
dist.barrier()
os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 0)""")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_tensor_without_memory_is_not_taken_for_data(mode):
    layer = twt.SparseLinear(torch.nn.Linear(4, 4))
    with mode(), pytest.raises(RuntimeError, match="no memory to share"):
        other = torch.nn.Parameter(torch.ones(16), requires_grad=False)
        other.data = layer.values
        other + 1
    assert layer.double().values.dtype == torch.float64
