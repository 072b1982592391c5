"""tilewise.torch's operators, against PyTorch's dense ones in float64."""

import math
import pickle

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import tilewise as tw
import tilewise.torch as twt
from support import run_python

OPERATORS = torch.ops.tilewise


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def leaf(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, requires_grad=True)


def sparse(rows=5, columns=7, transposed=False):
    dense = torch.randn(rows, columns, dtype=torch.float64) * (torch.rand(rows, columns) < 0.4)
    dense[1] = 0
    a = twt.SparseTensor(dense.T if transposed else dense, requires_grad=True)
    return a.T if transposed else a


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(7,), (7, 3), (2, 7, 3), (7, 0)])
@pytest.mark.parametrize("right", [False, True])
def test_matmul(transposed, shape, right):
    a = sparse(transposed=transposed)
    x, bias = leaf(*(shape[:-2] + shape[-2:][::-1] if right else shape)), leaf(5)

    def product(values, x, bias):
        w = a.with_values(values)
        return twt.matmul(x, w.T, bias=bias) if right else twt.matmul(w, x, bias=bias)

    dense = a.to_dense()
    along = bias if right or len(shape) == 1 else bias[:, None]
    assert_close(product(a.values, x, bias), (x @ dense.T if right else dense @ x) + along)
    assert gradcheck(product, (a.values, x, bias))
    assert gradgradcheck(product, (a.values, x, bias), fast_mode=True)


@pytest.mark.parametrize("transposed", [False, True])
def test_sddmm_and_softmax(transposed):
    a, x, y = sparse(transposed=transposed), leaf(5, 3), leaf(3, 7)
    mask, scores = a.to_dense() != 0, twt.sddmm(a, x, y, scale=0.5)
    assert_close(scores.to_dense(), 0.5 * x @ y * mask)
    weights = (x @ y).masked_fill(~mask, -math.inf).softmax(1).nan_to_num()
    assert_close(twt.softmax(scores, scale=2).to_dense(), weights)
    for check in gradcheck, gradgradcheck:
        assert check(lambda x, y: twt.sddmm(a, x, y, scale=0.5).values, (x, y))
    assert gradcheck(lambda v: twt.softmax(a.with_values(v), scale=2).values, a.values)


def dense_attention(q, k, v, layout, block, causal, scale):
    mask = layout.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    mask = mask[..., : q.shape[-2], : k.shape[-2]]
    mask = mask.tril() if causal else mask
    scores = (q @ k.mT * (scale or q.shape[-1] ** -0.5)).masked_fill(~mask, -1e300)
    return (scores.softmax(-1) * mask) @ v


@pytest.mark.parametrize(
    "lengths, block, heads, causal, scale",
    [((6, 4), (2, 2), (), False, None), ((7, 5), (3, 2), (2,), True, 0.7)],
)
def test_attention(lengths, block, heads, causal, scale):
    q, k, v = leaf(2, 2, lengths[0], 3), leaf(2, 2, lengths[1], 3), leaf(2, 2, lengths[1], 2)
    layout = torch.rand(*heads, *(-(-n // b) for n, b in zip(lengths, block, strict=True))) < 0.7
    layout[..., 1, :] = False

    def attend(q, k, v):
        size = block if heads else None
        return twt.attention(q, k, v, layout.numpy(), causal=causal, scale=scale, block_size=size)

    assert_close(attend(q, k, v), dense_attention(q, k, v, layout, block, causal, scale))
    assert gradcheck(attend, (q, k, v), fast_mode=True)


@pytest.mark.parametrize("dtype, eps", [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_attention_gradients_in_short_types(dtype, eps):
    short = [leaf(1, 2, 96, 16, dtype=dtype) for _ in "qkv"]
    exact, layout = [x.detach().double().requires_grad_() for x in short], torch.rand(6, 6) < 0.5
    found = torch.autograd.grad(twt.attention(*short, layout, causal=True).square().sum(), short)
    loss = dense_attention(*exact, layout, (16, 16), True, None).square().sum()
    for ours, theirs in zip(found, torch.autograd.grad(loss, exact), strict=True):
        assert ours.dtype == dtype and (ours - theirs).abs().max() < eps * theirs.abs().max()


def test_attentions_backward_pass_keeps_nothing_for_past_lengths():
    code = """
import ctypes, torch, tilewise.torch as twt
class Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]
heap = ctypes.CDLL(None).mallinfo2
heap.restype = Heap
for blocks in range(21, 11, -1):
    q = torch.ones(blocks * 32, 4, requires_grad=True)
    twt.attention(q, q, q, torch.ones(blocks, blocks, dtype=torch.bool)).sum().backward()
    counts = heap().counts
    print(counts[4] + counts[7])  # mapped, and in use on the heap"""
    first, *later = map(int, run_python(code).split())
    assert max(later) < first + 2**20


def test_gradients_of_a_matrix_too_large_to_be_dense():
    n = 1 << 20
    a = tw.SparseMatrix.from_arrays("coo", (n, n), [3, 3, n - 1], [n - 1, 0, 5], [1.0, 2, 3])
    a, x = twt.SparseTensor(a, requires_grad=True), leaf(n, 2)
    (a @ x).sum().backward()
    assert_close(a.values.grad, x.detach()[[0, n - 1, 5]].sum(1))
    (twt.softmax(twt.sddmm(a, x, x.T)) @ x).sum().backward()
    assert x.grad.count_nonzero() == 8


def test_a_sparse_matrix_is_a_constant():
    w, x = sparse().to_matrix(), leaf(7, 2)
    assert gradcheck(lambda x: twt.matmul(w, x), x)
    assert np.allclose(twt.matmul(w, x).detach(), w.to_dense() @ x.detach().numpy())


def test_a_sparse_tensor_pickles():
    a = sparse(transposed=True)
    assert_close(pickle.loads(pickle.dumps(a)).to_dense(), a.to_dense())


def test_numpy_is_told_of_to_dense():
    with pytest.raises(TypeError, match="to_dense"):
        np.asarray(sparse(transposed=False))


def test_operators_pass_opcheck():
    a, x, y, layout = sparse(), leaf(5, 3), leaf(3, 7), torch.rand(2, 2) < 0.8
    pattern, qkv = a._pattern, [leaf(1, 2, 4, 3) for _ in "qkv"]
    plain = [t.detach() for t in qkv]
    for name, arguments in {
        "matmul": (*pattern, a.values, y, leaf(5), True, True, True, False),
        "sddmm": (*pattern, x, y, 0.5, False),
        "softmax": (*pattern, a.values, 0.5, False),
        "softmax_gradient": (*pattern, a.values.detach(), 0.5, True, a.values.detach()),
        "attention": (*qkv, layout, True, None, [2, 2]),
        "attention_gradient": (*plain, layout, False, 0.5, None, plain[0]),
    }.items():
        assert set(torch.library.opcheck(getattr(OPERATORS, name), arguments).values()) == {
            "SUCCESS"
        }


def test_everything_compiles_as_one_graph():
    a, layout = sparse(8, 8), torch.rand(2, 2) < 0.8
    layer = twt.SparseLinear(a.to_dense(), leaf(8), trainable=True)

    def model(x):
        h = twt.matmul(twt.softmax(twt.sddmm(a, x.T, x)), layer(x).T)
        h = h + twt.matmul(a.T, layer.weight) @ x.T
        return twt.attention(h, h, h, layout).square().sum()

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for x in leaf(3, 8), leaf(5, 8):
        leaves = x, a.values, layer.values, layer.bias
        assert_close(
            torch.autograd.grad(compiled(x), leaves), torch.autograd.grad(model(x), leaves)
        )
    x = leaf(8, 8).detach()
    assert_close(torch.compile(lambda x: a @ x + 2 * x @ a, backend="eager")(x), a @ x + 2 * x @ a)


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda a, x: a @ x.float(), TypeError, "do not mix"),
        (lambda a, x: a @ x.long(), TypeError, "int64"),
        (lambda a, x: a @ x.to("meta"), TypeError, "meta"),
        (lambda a, x: a @ x.detach().numpy(), TypeError, "dense tensor, not ndarray"),
        (lambda a, x: a @ x.T, ValueError, "inner lengths"),
        (lambda a, x: a @ a.T, TypeError, "both operands"),
        (lambda a, x: twt.matmul([[1.0]], x), TypeError, "SparseTensor"),
        (lambda a, x: a.with_values(x[0]), ValueError, "entries"),
        (lambda a, x: twt.sddmm(a, x, x.T), ValueError, "pattern's shape"),
        (lambda a, x: twt.softmax(a, scale=x.sum()), TypeError, "scale"),
        (lambda a, x: twt.SparseTensor(x), ValueError, "gradient"),
        (lambda a, x: twt.attention(x, x, x, [[0.5]]), TypeError, "bools"),
        (lambda a, x: twt.attention(x, x, x, torch.tensor([[-1]])), ValueError, "0 and 1"),
        (lambda a, x: twt.attention(*[x[:6]] * 3, torch.eye(2) > 0), ValueError, "block_size"),
        (lambda a, x: OPERATORS.sddmm(a._pattern[0], a._pattern[1].flip(0), 7, x[:5], x.T, 1, 0),
         ValueError, "ascend"),
    ],
)  # fmt: skip
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(sparse(), leaf(7, 2))


def test_gradients_that_do_not_exist_are_refused():
    a, x = sparse(), torch.ones(7, 2, dtype=torch.float64)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="forward-mode"):
        a @ torch.autograd.forward_ad.make_dual(x, x)
    [first] = torch.autograd.grad(twt.softmax(a).values[0], a.values, create_graph=True)
    with pytest.raises(NotImplementedError, match="second time"):
        first.sum().backward()


def test_a_constant_may_first_be_used_while_tracing():
    class Doubling(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = tw.SparseMatrix(2 * torch.eye(6))

        def forward(self, x):
            return twt.matmul(x, self.w)

    x = torch.randn(3, 6)
    assert torch.equal(torch.compile(Doubling(), backend="aot_eager")(x), 2 * x)
    assert torch.equal(torch.export.export(Doubling(), (x,)).module()(x), 2 * x)
