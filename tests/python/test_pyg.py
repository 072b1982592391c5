"""Accelerated layers against the untouched ones."""

import copy
import pickle
import re
import runpy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric import nn as layers
from torch_geometric.explain import Explainer, GNNExplainer

import tilewise as tw
from support import ROOT
from tilewise.pyg import accelerate, report, restore

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*[sS]parse"
)

NODES, TARGETS, COUNT, WIDTH = 23, 14, 157, 6
ATTENDING = {
    "gat": lambda: layers.GATConv(WIDTH, 5, heads=3),
    "gat options": lambda: layers.GATConv(
        (WIDTH, WIDTH), 5, 2, concat=False, negative_slope=0.05, residual=True
    ),
    "gat without loops": lambda: layers.GATConv(WIDTH, 17, add_self_loops=False, bias=False),
    "gatv2": lambda: layers.GATv2Conv(WIDTH, 5, heads=3),
    "gatv2 options": lambda: layers.GATv2Conv(
        WIDTH, 5, 2, concat=False, share_weights=True, add_self_loops=False, residual=True
    ),
    "transformer": lambda: layers.TransformerConv(WIDTH, 5, heads=3),
    "transformer options": lambda: layers.TransformerConv(WIDTH, 5, 2, concat=False, beta=True),
}
BIPARTITE = ATTENDING | {
    "sage": lambda: layers.SAGEConv(WIDTH, 5),
    "sage max": lambda: layers.SAGEConv(WIDTH, 5, "max", normalize=True, project=True),
    "sage min": lambda: layers.SAGEConv(WIDTH, 5, "min", root_weight=False),
    "gin": lambda: layers.GINConv(nn.Linear(WIDTH, 5), 0.3, train_eps=True),
    "graph": lambda: layers.GraphConv(WIDTH, 5),
    "graph mean": lambda: layers.GraphConv(WIDTH, 5, "mean"),
    "graph max": lambda: layers.GraphConv(WIDTH, 5, "max"),
}
NORMALISING = {
    "gcn": lambda: layers.GCNConv(WIDTH, 5),
    "gcn improved": lambda: layers.GCNConv(WIDTH, 5, improved=True),
    "gcn without loops": lambda: layers.GCNConv(WIDTH, 5, add_self_loops=False),
    "gcn cached": lambda: layers.GCNConv(WIDTH, 5, cached=True),
    "gcn mean": lambda: layers.GCNConv(WIDTH, 5, aggr="mean"),
    "gcn plain": lambda: layers.GCNConv(WIDTH, 5, normalize=False, bias=False),
    "appnp": lambda: layers.APPNP(3, 0.1),
    "appnp dropout": lambda: layers.APPNP(3, 0.1, dropout=0.4),
    "sg": lambda: layers.SGConv(WIDTH, 5, K=2),
    "sg cached": lambda: layers.SGConv(WIDTH, 5, K=2, cached=True),
}
LAYERS = NORMALISING | BIPARTITE


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_edges(targets=NODES):
    """With repeated edges, self-loops, and nodes that have none."""
    return torch.stack([torch.randint(NODES - 1, (COUNT,)), torch.randint(targets - 2, (COUNT,))])


def features(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def adjacency(edges, layout, targets=NODES):
    values = torch.rand(edges.shape[1], dtype=torch.float64)
    a = torch.sparse_coo_tensor(edges.flip(0), values, (targets, NODES)).coalesce()
    return a.to_sparse(layout=layout)


def tensors_in(x):
    if isinstance(x, tuple | list | dict):
        return [t for item in (x.values() if isinstance(x, dict) else x) for t in tensors_in(item)]
    return [x] if isinstance(x, torch.Tensor) else []


def results_of(model, *args, **kwargs):
    torch.manual_seed(1)
    outs = [out for out in tensors_in(model(*args, **kwargs)) if out.is_floating_point()]
    leaves = [x for x in (*tensors_in((args, kwargs)), *model.parameters()) if x.requires_grad]
    if not any(out.requires_grad for out in outs):
        return outs
    loss = sum(out.sin().sum() for out in outs)
    return outs, torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)


def check(layer, *args, taken=True, **kwargs):
    ours, before = accelerate(copy.deepcopy(layer.double())), tw.graph_counts()
    assert_close(results_of(ours, *args, **kwargs), results_of(layer, *args, **kwargs))
    assert (tw.graph_counts() != before) == taken


@pytest.mark.parametrize("name", LAYERS)
def test_on_an_edge_list(name):
    x, edges = features(NODES, WIDTH), random_edges()
    check(LAYERS[name](), x, edges)
    check(LAYERS[name](), x, edges[:, :0])
    check(LAYERS[name](), x, EdgeIndex(edges))
    if not name.startswith("graph"):  # untouched, it takes only float32 on a sorted list
        check(LAYERS[name](), x, EdgeIndex(edges, sparse_size=(NODES, NODES)).sort_by("col")[0])
    assert report(accelerate(LAYERS[name]())) == {"": "accelerated"}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_on_a_sparse_tensor(name, layout):
    x, a = features(NODES, WIDTH), adjacency(random_edges(), layout)
    check(LAYERS[name](), x, a, taken=not name.endswith(("max", "min")))
    with torch.no_grad():
        check(LAYERS[name](), x.detach(), a)


@pytest.mark.parametrize("name", [*NORMALISING, "graph", "graph mean", "graph max"])
def test_with_weights(name):
    x, edges, weights = features(NODES, WIDTH), random_edges(), torch.rand(COUNT).double()
    check(LAYERS[name](), x, edges, weights)
    check(LAYERS[name](), x=x, edge_index=edges, edge_weight=weights.requires_grad_())


@pytest.mark.parametrize("name", BIPARTITE)
def test_bipartite(name):
    x, edges = (features(NODES, WIDTH), features(TARGETS, WIDTH)), random_edges(TARGETS)
    check(LAYERS[name](), x, edges)
    check(LAYERS[name](), x[::-1], edges.flip(0))
    with torch.no_grad():
        check(LAYERS[name](), x, adjacency(edges, torch.sparse_csr, TARGETS))
    if not name.startswith(("gatv2", "transformer")):
        check(LAYERS[name](), (x[0], None), edges, size=(NODES, TARGETS))
        check(LAYERS[name](), (x[0], None), edges)


@pytest.mark.parametrize("name", ["gcn", "sage", "gin"])
def test_a_batch_of_signals_on_one_graph(name):
    check(LAYERS[name](), features(2, NODES, WIDTH), random_edges())


@pytest.mark.parametrize("options", [{}, {"fill_value": 0.5}, {"add_self_loops": False}])
def test_gat_with_edge_features(options):
    layer = layers.GATConv(WIDTH, 5, 2, edge_dim=3, **options)
    check(layer, features(NODES, WIDTH), random_edges(), features(COUNT, 3))


def test_max_shares_ties():
    x = torch.randint(-1, 2, (NODES, WIDTH)).double().requires_grad_()
    check(layers.SAGEConv(WIDTH, 5, "max"), x, random_edges())


@pytest.mark.parametrize("kind", [layers.GATConv, layers.GATv2Conv, layers.TransformerConv])
def test_dropout_is_unbiased_seeded_and_for_training(kind):
    layer, x, edges = kind(WIDTH, 2, 4, dropout=0.4), features(NODES, WIDTH), random_edges()
    check(layer.eval(), x, edges)
    ours = accelerate(copy.deepcopy(layer)).train()
    assert_close(results_of(ours, x, edges), results_of(ours, x, edges), rtol=0, atol=0)
    with torch.no_grad():
        draws = torch.stack([ours(x, edges) for _ in range(300)])
        assert (abs(draws.mean(0) - layer(x, edges)) <= 0.3 * draws.std(0) + 1e-12).all()
        assert draws.std(0).mean() > 0.05


def test_inside_heterogeneous_models():
    x = {"a": features(NODES, WIDTH), "b": features(TARGETS, WIDTH)}
    relations = ("a", "to", "a"), ("a", "to", "b"), ("b", "to", "a")
    lists = random_edges(), random_edges(TARGETS), random_edges(TARGETS).flip(0)
    convs = [LAYERS["gcn"](), LAYERS["sage"](), layers.GATConv(WIDTH, 5, add_self_loops=False)]
    edges = dict(zip(relations, lists, strict=True))
    model = layers.HeteroConv(dict(zip(relations, convs, strict=True)))
    check(model, x, edges)
    assert list(report(accelerate(model)).values()) == ["accelerated"] * 3


def test_what_is_not_covered_runs_as_it_did_and_is_reported():
    class Doubled(layers.SAGEConv):
        def message(self, x_j):
            return 2 * x_j

    hooked, replaced = LAYERS["gcn"](), LAYERS["sage"]()
    hooked.register_message_forward_hook(lambda layer, inputs, out: 2 * out)
    replaced.message = lambda x_j: 2 * x_j
    x, edges = features(NODES, WIDTH), random_edges()
    for words, layer in {
        "Doubled is not covered": Doubled(WIDTH, 5),
        "aggr=std": layers.SAGEConv(WIDTH, 5, "std"),
        "aggr=mean": layers.GATConv(WIDTH, 5, aggr="mean"),
        "flow": layers.GCNConv(WIDTH, 5, flow="target_to_source"),
        "hooks": hooked,
        "replaced": replaced,
    }.items():
        check(layer, x, edges, taken=False)
        assert words in report(accelerate(layer))[""]
    for name in "gat", "gatv2", "transformer":
        check(LAYERS[name](), x, edges, return_attention_weights=True, taken=False)
    layer = layers.TransformerConv(WIDTH, 5, edge_dim=3)
    check(layer, x, edges, features(COUNT, 3), taken=False)
    assert report(accelerate(layer)) == {"": "unchanged: edge_dim is not covered"}


def network():
    steps = [LAYERS["gcn"](), layers.SAGEConv(5, 4, "max"), layers.GATConv(4, 2, 2)]
    return layers.Sequential("x, edges", [(step, "x, edges -> x") for step in steps])


def test_copies_pickles_and_checkpoints():
    plain, x, edges = network(), torch.randn(NODES, WIDTH), random_edges()
    model = copy.deepcopy(plain)
    parameters = list(model.parameters())
    assert accelerate(accelerate(model)) is model and repr(model) == repr(plain)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert_close(model.state_dict(), plain.state_dict())
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        other = network()
        twin.load_state_dict(other.state_dict())
        assert set(report(twin).values()) == {"accelerated"}
        assert_close(results_of(twin, x, edges), results_of(other, x, edges))
    assert b"tilewise" not in pickle.dumps(restore(model))
    assert set(report(model).values()) == {"unchanged: accelerate has not been called"}


def test_a_graph_is_prepared_once_and_may_be_overwritten():
    plain, x, edges = network(), torch.randn(NODES, WIDTH), random_edges()
    model = accelerate(copy.deepcopy(plain))
    tw.set_graph_cache()
    for sorts in 2, 0, 2, 0:  # with loops, and without
        if sorts:
            edges.numpy()[0, 0] ^= 1
        before = tw.graph_counts()["sorted"], tw.planning_counts()["reused"]
        assert_close(results_of(model, x, edges), results_of(plain, x, edges))
        assert tw.graph_counts()["sorted"] - before[0] == sorts
        assert sorts or tw.planning_counts()["reused"] - before[1] == 6


@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_bad_graphs_fail_as_before(name):
    layer, x = accelerate(LAYERS[name]()), torch.randn(5, WIDTH)
    with pytest.raises(IndexError, match="out of range for 5"):
        layer(x, random_edges())
    with pytest.raises(ValueError, match="expected size 23"):
        layer(x, EdgeIndex(random_edges(), sparse_size=(NODES, NODES)))


@pytest.mark.parametrize("name", ["gcn", "gcn plain", "sage", "gat", "gatv2", "transformer"])
def test_autocast_and_inference_mode(name):
    plain, x, edges = LAYERS[name](), torch.randn(NODES, WIDTH), random_edges()
    with torch.autocast("cpu"), torch.inference_mode():
        assert_close(
            accelerate(copy.deepcopy(plain))(x, edges), plain(x, edges), atol=0.1, rtol=0.1
        )


def test_compiled_and_transformed():
    plain, x, edges = network(), torch.randn(NODES, WIDTH), random_edges()
    model, before = accelerate(copy.deepcopy(plain)), tw.graph_counts()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert_close(results_of(compiled, x, edges), results_of(plain, x, edges))
    assert tw.graph_counts() != before
    assert_close(*(torch.func.grad(lambda x, f=f: f(x, edges).sum())(x) for f in (model, plain)))


def test_an_explainer_works_and_leaves_the_model_accelerated():
    plain, x, edges = network(), torch.randn(NODES, WIDTH), random_edges()
    model, masks = accelerate(copy.deepcopy(plain)), []
    for one in plain, model:
        torch.manual_seed(0)
        config = {"mode": "regression", "task_level": "node"}
        explainer = Explainer(one, GNNExplainer(epochs=2), "model", config, None, "object")
        masks.append(explainer(x, edges, index=0).edge_mask)
    assert_close(*masks)
    before = sum(tw.graph_counts().values())
    assert_close(model(x, edges), plain(x, edges))
    assert sum(tw.graph_counts().values()) == before + 3


def test_the_example_learns_alike_both_ways(monkeypatch, capsys):
    monkeypatch.setattr(
        "sys.argv", ["example", "gat", "--nodes", "400", "--batch", "50", "--steps", "4"]
    )
    runpy.run_path(ROOT / "examples" / "graph_training.py")
    losses = re.findall(r"loss (\S+) to (\S+)", capsys.readouterr().out)
    losses = torch.tensor([list(map(float, pair)) for pair in losses])
    assert_close(losses[[0, 2]], losses[[1, 3]], atol=1e-3, rtol=0)
    assert (losses[:, 1] < losses[:, 0]).all()
