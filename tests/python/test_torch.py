import numpy as np
import pytest
import torch

import tilewise as tw

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.fixture
def weight():
    torch.manual_seed(0)
    return torch.randn(12, 18) * (torch.rand(12, 18) < 0.3)


@pytest.mark.parametrize(
    "layout", ["strided", "sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"]
)
def test_every_layout_comes_in(weight, layout):
    block = (3, 2) if "_b" in layout else None
    a = (
        weight
        if layout == "strided"
        else weight.to_sparse(layout=getattr(torch, layout), blocksize=block)
    )
    assert np.array_equal(tw.SparseMatrix(a).to_dense(), weight.numpy())


def test_uncoalesced_and_short_values():
    a = torch.sparse_coo_tensor(
        [[1, 0, 1], [0, 1, 0]], torch.tensor([1, 2, 4], dtype=torch.bfloat16)
    )
    w = tw.SparseMatrix(a)
    assert w.dtype == "bfloat16" and w.to_dense().tolist() == [[0, 2], [5, 0]]


def test_a_linear_layer(weight):
    w, x, bias = tw.SparseMatrix(weight), torch.randn(2, 5, 18), torch.randn(12)
    torch.testing.assert_close(x @ w.T, x @ weight.T)
    torch.testing.assert_close(w @ x[0].T, weight @ x[0].T)
    expected = torch.nn.functional.linear(x, weight, bias).relu()
    torch.testing.assert_close(tw.matmul(x, w.T, bias=bias, activation="relu"), expected)


def test_autograd_hears_of_a_write_to_out(weight):
    out, scale = torch.ones(12, 3), torch.ones(12, 3, requires_grad=True)
    loss = (out * scale).sum()
    assert tw.matmul(tw.SparseMatrix(weight), torch.ones(18, 3), out=out) is out
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_gradients_are_never_lost_silently(weight):
    w, x = tw.SparseMatrix(weight), torch.ones(18, 3, requires_grad=True)
    for call in lambda: w @ x, lambda: tw.SparseMatrix(x), lambda: tw.SparseMatrix(x.to_sparse()):
        with pytest.raises(ValueError, match="gradient"):
            call()
    with pytest.raises(ValueError, match="alpha requires a gradient"):
        tw.matmul(w, x.detach(), alpha=torch.ones((), requires_grad=True))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="gradient"):
        w @ torch.autograd.forward_ad.make_dual(x.detach(), x.detach())
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            torch.testing.assert_close(tw.matmul(w, x, out=torch.empty(12, 3)), weight @ x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.int32])
def test_types_do_not_mix(weight, dtype):
    with pytest.raises(TypeError):
        tw.SparseMatrix(weight) @ torch.ones(18, 3, dtype=dtype)


def test_other_devices_are_refused(weight):
    with pytest.raises(TypeError, match="meta"):
        tw.SparseMatrix(weight) @ torch.ones(18, 3, device="meta")
