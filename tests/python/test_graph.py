"""Aggregation and graph attention. differential.py has the random problems of the plain calls."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import leaky_relu
from torch.testing import assert_close

import tilewise as tw
import tilewise.torch as twt
from support import random_sparse, run_python

OPS = ["sum", "mean", "min", "max"]
SCORINGS = ["dot", "gat", "gatv2"]
EDGES = np.array([[2, 0, 0, 1], [0, 0, 0, 2]])
X = np.array([1.0, 10, 100])


@pytest.fixture(autouse=True)
def settings():
    torch.manual_seed(0)
    yield
    tw.set_graph_cache()
    tw.set_num_threads(0)


def random_edges(sources, targets, count):
    return torch.stack(
        [torch.randint(sources, (count,)), (torch.rand(count) ** 3 * targets).long()]
    )


def scattered(x, edges, op, size, weights=None):
    terms = x[edges[0]] if weights is None else x[edges[0]] * weights[:, None]
    word = {"min": "amin", "max": "amax"}.get(op, op)
    index = edges[1, :, None].expand_as(terms)
    return x.new_zeros(size, x.shape[1]).scatter_reduce(0, index, terms, word, include_self=False)


def with_gradients(call, *operands):
    operands = [x.detach().requires_grad_() for x in operands]
    out = call(*operands)
    direction = torch.linspace(-1, 2, out.numel(), dtype=out.dtype).view_as(out)
    return out, *torch.autograd.grad(out, operands, direction)


def test_repeated_edges_count_and_a_target_without_any_gets_zeros():
    found = {op: tw.aggregate(X, EDGES, op, size=4).tolist() for op in OPS}
    assert found == {
        "sum": [102, 0, 10, 0],
        "mean": [34, 0, 10, 0],
        "min": [1, 0, 10, 0],
        "max": [100, 0, 10, 0],
    }
    assert tw.aggregate(X, EDGES.astype("u1"), weights=[1, 2, 3, 4]).tolist() == [105, 0, 40]
    assert tw.aggregate(X, [[], []], "max").tolist() == [0, 0, 0]


@pytest.mark.parametrize("op", OPS)
def test_nan_and_infinities_come_through_their_edges_only(op):
    for place in range(3):
        x = np.ones((5, 17), "f4")
        x[place, 16], x[3], x[4] = np.nan, -np.inf, np.nan
        out = tw.aggregate(x, [[0, 1, 2, 3], [0, 0, 0, 1]], op, size=3)
        assert np.argwhere(np.isnan(out)).tolist() == [[0, 16]]
        assert (out[1] == -np.inf).all() and not out[2].any()


@pytest.mark.parametrize("op", OPS)
def test_over_a_matrix(op, rng):
    a, x = random_sparse(rng, 30, 20).tocoo(), rng.standard_normal((20, 5))
    edges, values = torch.tensor(np.stack([a.col, a.row])).long(), torch.tensor(a.data)
    expected = with_gradients(lambda x: scattered(x, edges, op, 30, values), torch.tensor(x))
    for given in a, tw.SparseMatrix(a), tw.SparseMatrix(a.T).T:
        np.testing.assert_allclose(tw.aggregate(x, given, op), expected[0].detach(), atol=1e-14)
    for given in tw.SparseMatrix(a), twt.SparseTensor(a.T).T:
        found = with_gradients(lambda x, a=given: twt.aggregate(x, a, op), torch.tensor(x))
        assert_close(found, expected)
    assert tw.aggregate(x.astype("f4"), a, op).dtype == np.float64


def test_loops_and_normalising_make_a_graph_convolution(rng):
    edges, x = random_edges(20, 20, 200).numpy(), rng.standard_normal((20, 3))
    weights = rng.random(200)
    a = sp.coo_array((weights, edges[::-1]), (20, 20)).toarray()
    np.fill_diagonal(a, 1)
    for e in np.flatnonzero(edges[0] == edges[1]):
        a[edges[0, e], edges[0, e]] = weights[e]
    found = tw.aggregate(x, tw.Graph(edges, 20, self_loops=True), weights=weights, normalize=True)
    np.testing.assert_allclose(found, a / np.sqrt(np.outer(a.sum(1), a.sum(1))) @ x)


def test_out_may_be_x():
    x = X.copy()
    assert tw.aggregate(x, EDGES, out=x) is x and x.tolist() == [102, 0, 10]


HEADS = np.ones((3, 2, 4))
REFUSALS = {
    "edge 0 has the source 2, which is out of range for 2": lambda: tw.aggregate(X[:2], EDGES),
    "edge 3 has the target 2": lambda: tw.aggregate(X, EDGES, size=2),
    "the source -2": lambda: tw.aggregate(X, -EDGES),
    r"shape \(4, 2\), but must have a row of sources": lambda: tw.aggregate(X, EDGES.T),
    "must hold integers": lambda: tw.aggregate(X, EDGES / 1),
    "must hold integers, not torch": lambda: twt.aggregate(torch.ones(3), torch.ones(2, 2)),
    "one of sum, mean, min, max": lambda: tw.aggregate(X, EDGES, "prod"),
    r"weights has shape \(3,\), but must have \(4,\)": lambda: tw.aggregate(X, EDGES, weights=X),
    "size is -1": lambda: tw.aggregate(X, EDGES, size=-1),
    "size must be a number of nodes": lambda: tw.aggregate(X, EDGES, size=(3, 3)),
    "the graph has 3 targets": lambda: tw.aggregate(X, tw.Graph(EDGES, 3), size=4),
    r"x has shape \(3,\), but must have \(5,\)": lambda: tw.aggregate(X, tw.Graph(EDGES, 5)),
    "out has shape": lambda: tw.aggregate(X, EDGES, out=np.empty(4)),
    "is a scalar": lambda: tw.aggregate(1.0, EDGES),
    "normalize needs a sum": lambda: tw.aggregate(X, EDGES, "max", normalize=True),
    "requires a gradient": lambda: tw.aggregate(torch.ones(3, requires_grad=True), EDGES),
    "which normalize would lose": lambda: twt.aggregate(
        torch.ones(3), torch.tensor(EDGES), weights=torch.ones(4).requires_grad_(), normalize=True
    ),
    "depth of 4": lambda: tw.graph_attention(HEADS, HEADS, HEADS, EDGES, "gat"),
    "mix is needed": lambda: tw.graph_attention(HEADS, HEADS, HEADS, EDGES, "gatv2"),
    "dropout is 2": lambda: tw.graph_attention(HEADS, HEADS, HEADS, EDGES, dropout=2),
    "queries has shape": lambda: tw.graph_attention(HEADS[:, :1], HEADS, HEADS, EDGES),
    "nodes, heads, depth": lambda: tw.graph_attention(X, X, X, EDGES),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_bad_input_is_named(words):
    with pytest.raises((ValueError, TypeError), match=words):
        REFUSALS[words]()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_gradients_share_ties_as_pytorch_does(op, dtype):
    edges = random_edges(12, 30, 150)
    x, weights = torch.randint(-2, 2, (12, 21)).double(), torch.randint(-1, 3, (150,)).double()
    tolerance = {"atol": 0.2, "rtol": 0.02} if dtype == torch.bfloat16 else {}
    for operands in (x,), (x, weights):
        expected = with_gradients(lambda x, w=None: scattered(x, edges, op, 30, w), *operands)
        found = with_gradients(
            lambda x, w=None: twt.aggregate(x, edges.int(), op, size=30, weights=w),
            *(x.to(dtype) for x in operands),
        )
        assert_close(found, tuple(x.to(dtype) for x in expected), **tolerance)


@pytest.mark.parametrize("op", ["sum", "mean"])
def test_second_derivatives(op):
    edges = random_edges(4, 4, 12)
    operands = [torch.randn(n, dtype=torch.float64, requires_grad=True) for n in ((4, 2), 12)]

    def call(x, weights):
        return twt.aggregate(x, edges, op, weights=weights, self_loops=True)

    assert torch.autograd.gradcheck(call, operands)
    assert torch.autograd.gradgradcheck(call, operands)


def heads_for(scoring, sources, targets, count, heads=3, dtype=torch.float64):
    depth = 1 if scoring == "gat" else 5
    shapes = [(targets, heads, depth), (sources, heads, depth), (sources, heads, 7), (count, heads)]
    return [torch.randn(n, dtype=dtype) for n in shapes + [(heads, depth)] * (scoring == "gatv2")]


def attend_by_hand(edges, scoring, kept, q, k, v, bias, mix=None):
    source, target = edges
    if scoring == "gat":
        scores = leaky_relu((q[target] + k[source])[..., 0] + bias, 0.2)
    elif scoring == "gatv2":
        scores = (mix * leaky_relu(q[target] + k[source], 0.2)).sum(-1) + bias
    else:
        scores = (q[target] * k[source]).sum(-1) / q.shape[-1] ** 0.5 + bias
    totals = q.new_zeros(q.shape[:2]).index_add(0, target, scores.exp())
    terms = (kept * scores.exp() / totals[target])[..., None] * v[source]
    return q.new_zeros(len(q), *v.shape[1:]).index_add(0, target, terms)


def attend(edges, scoring, dropout, q, k, v, bias, mix=None):
    torch.manual_seed(1)
    return twt.graph_attention(q, k, v, edges, scoring, bias=bias, mix=mix, dropout=dropout)


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("dropout", [0, 0.3, 1])
def test_attention_and_its_gradients_drop_the_same_weights(scoring, dropout):
    """Each edge has a source of its own, so a one-hot value shows whether its weight is kept."""
    count, heads = 400, 19
    edges = torch.stack([torch.randperm(count), random_edges(1, 9, count)[1]])
    q, k, v, *rest = heads_for(scoring, count, 10, count, heads)
    one_hot = torch.eye(count, dtype=v.dtype)[:, None].expand(-1, heads, -1)
    kept = attend(edges, scoring, dropout, q, k, one_hot, *rest)[edges[1], :, edges[0]] != 0
    assert abs(kept.double().mean() - (1 - dropout)) < 0.02
    if 0 < dropout < 1:
        for pairs in kept[1:] & kept[:-1], kept[:, 1:] & kept[:, :-1]:
            assert abs(pairs.double().mean() - (1 - dropout) ** 2) < 0.03
    factors = kept.double() / (1 - dropout or 1)
    assert_close(
        with_gradients(lambda *xs: attend(edges, scoring, dropout, *xs), q, k, v, *rest),
        with_gradients(lambda *xs: attend_by_hand(edges, scoring, factors, *xs), q, k, v, *rest),
    )


def test_extreme_scores():
    edges, zeros = [[0, 1, 0, 1, 0, 1], [0, 0, 1, 1, 2, 2]], np.zeros((3, 1, 1))
    bias = np.array([[1e30], [-1e30], [-np.inf], [0], [np.nan], [0]])
    out = tw.graph_attention(zeros, zeros, X[:, None, None], edges, bias=bias)
    np.testing.assert_array_equal(out.ravel(), [1, 10, np.nan])


def test_bits_do_not_depend_on_the_threads():
    edges = random_edges(3000, 2000, 60_000)
    operands, results = heads_for("gatv2", 3000, 2000, 60_000, dtype=torch.float32), []
    x, weights = operands[2].flatten(1), operands[3][:, 0]
    for threads in 1, 2, 5:
        tw.set_num_threads(threads)
        tw.set_graph_cache()
        found = with_gradients(lambda *xs: attend(edges, "gatv2", 0.5, *xs), *operands)
        for op in "mean", "max":
            found += with_gradients(
                lambda x, w, op=op: twt.aggregate(x, edges, op, weights=w), x, weights
            )
        results.append(found)
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def sorts_in(call):
    before = tw.graph_counts()["sorted"]
    call()
    return tw.graph_counts()["sorted"] - before


def test_a_list_is_recognised_by_its_content():
    edges, x = random_edges(50, 50, 40_000), torch.randn(50, 3, dtype=torch.float64)

    def check(edges):
        found = with_gradients(lambda x: twt.aggregate(x, edges), x)
        assert_close(found, with_gradients(lambda x: scattered(x, edges, "sum", 50), x))

    assert sorts_in(lambda: check(edges)) == 1
    assert sorts_in(lambda: check(edges.T.clone(memory_format=torch.contiguous_format).T)) == 0
    for place in (0, 0), (1, 20_000), (1, -1):
        edges.numpy()[place] ^= 1
        assert sorts_in(lambda: check(edges)) == 1
    assert sorts_in(lambda: twt.aggregate(x, edges, size=51)) == 1
    tw.set_graph_cache(0)
    assert sorts_in(lambda: (check(edges), check(edges))) == 2
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        check(edges)


def test_memory_follows_the_nodes_and_the_cache():
    """The messages would take 400 MB, and the graphs 200."""
    code = """
import resource, torch, tilewise as tw, tilewise.torch as twt
tw.set_graph_cache(10 << 20)
x = torch.randn(1000, 1000, requires_grad=True)
twt.aggregate(x, torch.randint(1000, (2, 10)), "max").sum().backward()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for rows in [x] + [x[:, :1]] * 80:
    twt.aggregate(rows, torch.randint(1000, (2, 100_000)), "max").sum().backward()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(run_python(code)) < 80 << 10


def network(x, edges):
    heads = twt.aggregate(x, edges, "max").view(-1, 2, 3)
    return twt.graph_attention(heads, heads, heads, edges, self_loops=True)


@pytest.mark.parametrize("how", ["compile", "make_fx"])
def test_a_trace_takes_other_graphs(how):
    x, edges, other = torch.randn(9, 6), random_edges(9, 9, 30), random_edges(9, 9, 30)
    traced = (
        torch.compile(network, backend="aot_eager", fullgraph=True)
        if how == "compile"
        else make_fx(network)(x, edges)
    )
    for given in edges, other:
        assert_close(
            with_gradients(lambda x, given=given: traced(x, given), x),
            with_gradients(lambda x, given=given: network(x, given), x),
        )


def test_modes():
    x, edges = torch.randn(9, 6), random_edges(9, 9, 30)
    with torch.inference_mode():
        expected = network(x, edges)
    assert_close(network(x.requires_grad_(), edges), expected)
    with torch.autocast("cpu"):
        assert network(x, edges).dtype == torch.bfloat16
        assert twt.aggregate(x, edges).dtype == torch.float32
    y = x * 1
    y += twt.aggregate(y, edges).relu_()
    y.sum().backward()
    assert x.grad.min() >= 1
