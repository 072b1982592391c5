"""Products whose factors are both bf16. With AVX-512 BF16 they run on pairs of terms. Small
integers make every order of summation exact."""

import numpy as np
import pytest
import torch

import tilewise as tw
import tilewise.torch as twt


def integers(rng, *shape):
    return torch.from_numpy(rng.integers(-9, 9, shape)).bfloat16()


def layouts(x):
    return x, x.mT.contiguous().mT, x.repeat_interleave(2, -1)[..., ::2]


def dense_kernels(w, n):
    """Those that take bf16 as it is, or else the family that widens it."""
    names = [f"dense-{tile}-avx512bf16" for tile in ("6x64", "4x96", "8x48")]
    try:
        tw.plan_matmul(w, n, kernel=names[0])
    except ValueError:
        return ["dense"]
    return names


@pytest.mark.parametrize("seed", range(12))
def test_sparse_products_are_exact(seed):
    """Unused columns and odd bands move the pairs off B's even rows."""
    rng = np.random.default_rng(seed)
    m, k, n = (int(rng.choice(sizes)) for sizes in ([1, 13, 40], [1, 33, 700], [5, 64, 150]))
    kept = (rng.random((m, k)) < rng.choice([0.1, 0.6, 1])) & (rng.random(k) < [1, 0.9][seed % 2])
    a, b = integers(rng, m, k) * torch.from_numpy(kept), integers(rng, k, n)
    w = tw.SparseMatrix(a.float().numpy(), dtype="bf16")
    for kernel in dense_kernels(w, n):
        bands = min(k, int(rng.integers(1, 4)))
        plan = tw.plan_matmul(w, n, out_dtype="f32", kernel=kernel, bands=bands)
        for view in layouts(b):
            assert torch.equal(plan(view), a.float() @ b.float())


@pytest.mark.parametrize("k", [6, 7])
def test_an_absent_half_of_a_pair_never_meets_inf(rng, k):
    a = 1 + (rng.random((9, k)) < 0.5)
    a[::2, k - 1] = a[1::2, 2] = 0
    b = integers(rng, k, 70)
    w = tw.SparseMatrix(a, dtype="bf16")
    for row, column in (k - 1, 69), (2, 0):
        poisoned, expected = b.clone(), torch.from_numpy(a).float() @ b.float()
        poisoned[row, column] = expected[a[:, row] != 0, column] = torch.inf
        for kernel in dense_kernels(w, 70):
            plan = tw.plan_matmul(w, 70, out_dtype="f32", kernel=kernel)
            assert torch.equal(plan(poisoned), expected)


def test_a_layer_multiplies_and_gives_its_weight_back(rng):
    linear = torch.nn.Linear(131, 50, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    linear.weight.copy_(integers(rng, 50, 131) * torch.from_numpy(rng.random((50, 131)) < 0.7))
    layer, x = twt.SparseLinear(linear).requires_grad_(False), integers(rng, 77, 131)
    assert torch.equal(layer(x), (x.float() @ linear.weight.float().T).bfloat16())
    assert torch.equal(layer.state_dict()["weight"], linear.weight)


@pytest.mark.parametrize("m, k, n", [(70, 1, 65), (17, 67, 100), (130, 515, 33)])
def test_dense_products_are_exact(rng, m, k, n):
    a, b = integers(rng, 2, m, k), integers(rng, 2, k, n)
    for left in layouts(a):
        for right in layouts(b):
            assert torch.equal(tw.matmul(left, right), (a.float() @ b.float()).bfloat16())


# Subnormal factors on either side, and normal ones whose products are subnormal.
SCALES = [(2.0**-133, 2.0**100), (2.0**100, 2.0**-133), (2.0**-70, 2.0**-70), (2.0**-56, 2.0**-56)]


def scaled_factors(rng, scales, m, k, n):
    """The whole of both, and then one term alone among zeros, at either end."""
    a, b = integers(rng, m, k) * scales[0], integers(rng, k, n) * scales[1]
    yield a, b
    for i in 0, -1:
        x, y = torch.zeros_like(a), torch.zeros_like(b)
        x[i, i], y[i, i] = 3 * scales[0], -scales[1]
        yield x, y


@pytest.mark.parametrize("scales", SCALES)
def test_subnormals_count_in_sparse_products(rng, scales):
    for a, b in scaled_factors(rng, scales, 19, 67, 101):
        w = tw.SparseMatrix(np.ones(a.shape), dtype="bf16").with_values(a.flatten())
        for kernel in dense_kernels(w, 101):
            plan = tw.plan_matmul(w, 101, out_dtype="f32", kernel=kernel, bands=3)
            for view in layouts(b):
                assert torch.equal(plan(view).double(), a.double() @ b.double())


def test_a_subnormal_sum_passes_through_ordinary_bands():
    a, b = torch.ones(12, 64).bfloat16() * 2.0**-40, torch.zeros(64, 64).bfloat16()
    b[0] = 2.0**-100
    w = tw.SparseMatrix(a.float().numpy(), dtype="bf16")
    plan = tw.plan_matmul(w, 64, out_dtype="f32", kernel=dense_kernels(w, 64)[0], bands=2)
    assert torch.equal(plan(b).double(), a.double() @ b.double())


@pytest.mark.parametrize("scales", SCALES)
def test_subnormals_count_in_dense_products_and_layers(rng, scales):
    for a, b in scaled_factors(rng, scales, 70, 301, 65):
        expected = (a.double() @ b.double()).bfloat16()
        assert torch.equal(tw.matmul(a, b), expected)
        linear = torch.nn.Linear(301, 70, bias=False, dtype=torch.bfloat16).requires_grad_(False)
        linear.weight.copy_(a)
        assert torch.equal(twt.SparseLinear(linear).requires_grad_(False)(b.T), expected.T)


@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize("kernel", ["direct", "dense"])
def test_subnormals_count_in_sddmm(rng, scales, kernel):
    mask = tw.SparseMatrix(np.ones((40, 24), np.float32))
    for a, b in scaled_factors(rng, scales, 40, 75, 24):
        for x, y in zip(layouts(a), layouts(b), strict=True):
            options = {"out_dtype": "f32", "transposed_y": y.stride(0) == 1, "kernel": kernel}
            plan = tw.plan_sddmm(mask, 75, dtype="bf16", **options)
            assert np.array_equal(plan(x, y).values, (a.double() @ b.double()).flatten())


def test_blocks_of_a_layer_sum_alike_beside_inf():
    """Threads take blocks in any order, so the first must not differ from those after it."""
    linear = torch.nn.Linear(1500, 768, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    linear.weight.fill_(1)[:, -1] = 0
    linear.weight[-1, -1] = 1
    x = torch.zeros(64, 1500).bfloat16()
    x[:, :4], x[0, -1] = torch.tensor([1, 0, 2**24, -(2**24)]), torch.inf
    y = twt.SparseLinear(linear).requires_grad_(False)(x)[:, :-1]
    assert torch.equal(y, y[:1, :1].expand_as(y))
