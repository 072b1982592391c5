"""Random problems of every operation, type, layout, target and option, against float64.

    differential.py [COUNT [FIRST_SEED]]     on the instruction set that TILEWISE_ISA names

A problem is a function of its seed alone. Those that no plan fits are drawn again, not counted.
"""

import itertools
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

import tilewise as tw
import tilewise.torch as twt
from support import (
    ACTIVATIONS,
    KINDS,
    OPS,
    VIEWS,
    quantized_tokens,
    random_mask,
    random_options,
    random_view,
    reference,
)

EPS = {"f64": 2.0**-52, "f32": 2.0**-23, "f16": 2.0**-10, "bf16": 2.0**-7}
AGGREGATIONS = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}
TORCH_TYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
SMALLEST_F16 = 2.0**-24


class Problem:
    def __init__(self, seed, targets):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.pick("f32", "f32", "f32", "f64", "f64", "f16", "bf16")
        self.rounding = EPS[self.dtype]
        self.eps = min(self.rounding, EPS["f32"])  # of the arithmetic
        fit = [path for path in targets if self.dtype != "f64" or "cpu" in path.name]
        self.target = self.pick(None, None, None, "host", "host", *fit)  # None: no explicit plan
        tw.set_num_threads(self.pick(1, 1, 2, 3))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, most=150):
        """Mostly small, and now and then 0."""
        drawn = np.exp(self.rng.uniform(0, np.log(most), count)).astype(int)
        return (drawn * (self.rng.random(count) > 0.02)).tolist()

    def operand(self, values):
        """In the problem's type and some layout, and what that holds in float64."""
        if self.dtype == "bf16":
            x = torch.tensor(values).bfloat16()
            x = x.mT.contiguous().mT if x.ndim > 1 and self.pick(0, 1) else x
        else:
            x = self.pick(*VIEWS)(values.astype(self.dtype.replace("f", "float")))
        return x, widened(x)

    def random(self, *shape):
        return self.operand(self.rng.standard_normal(shape))

    def sparse(self, m, k):
        mask = random_mask(self.rng, self.pick(*KINDS), m, k)
        a = self.random(m, k)[1] * mask
        given = sp.coo_array((a[mask], np.nonzero(mask)), (m, k))
        if self.pick(0, 1):
            return tw.SparseMatrix(given.T, dtype=self.dtype).T, a, mask
        return tw.SparseMatrix(given.asformat(self.pick("csr", "csc")), dtype=self.dtype), a, mask

    def options(self, k, n, kernels):
        options = random_options(self.rng, max(k, 1), n, kernels)
        if self.dtype == "f64":
            options.pop("partials", None)
        return options | {"target": self.target}

    def compare(self, result, expected, error):
        """`error` is in units of the arithmetic's eps. The result is then rounded once."""
        result = widened(result)
        assert result.shape == expected.shape
        allowed = self.eps * error + self.rounding * abs(expected)
        allowed += SMALLEST_F16 * (self.dtype == "f16")
        assert np.all(abs(result - expected) <= allowed)


def widened(x):
    return x.double().numpy().copy() if torch.is_tensor(x) else np.array(x, np.float64)


def matmul(p):
    (m, k, n), right = p.sizes(3, p.pick(150, 150, 500)), p.pick(False, True)
    batch = p.pick((), (), (), (2,), (2, 3))
    w, a, _ = p.sparse(m, k)
    given, b = p.random(*batch, n, k) if right else p.random(*batch, k, n)
    out, old = p.random(*batch, n, m) if right else p.random(*batch, m, n)
    bias, added = p.random(m)
    alpha, beta, low = p.pick(1, 1, -0.5), p.pick(0, 0, 2), p.pick(-np.inf, 0)
    epilogue = {"out": out, "alpha": alpha, "beta": beta, "activation": None if low else "relu"}
    epilogue["bias"], added = p.pick((bias, added), (None, 0 * added))
    if p.target:
        options = p.options(k, n, ["sparse", "dense", "direct", "diagonal"])
        side = "right" if right else "left"
        tw.plan_matmul(w.T if right else w, n, side=side, batch=batch, **options)(given, **epilogue)
    else:
        if p.dtype in ("f32", "f64") and p.pick(0, 1):
            w = w.to_scipy(p.pick("csr", "csc", "coo"))
        elif m * k * n < 1e5:  # enough use to earn a plan
            for _ in range(p.pick(0, 0, 0, 150)):
                tw.matmul(*((given, w.T) if right else (w, given)))
        tw.matmul(*((given, w.T) if right else (w, given)), **epilogue)
    if right:
        b, old, out = b.mT, old.mT, out.mT
    expected = np.maximum(alpha * a @ b + beta * old + added[:, None], low)
    p.compare(out, expected, (k + 3) * (abs(a) @ abs(b) + abs(beta * old) + abs(added[:, None])))


def random_epilogue(p, product, error):
    """For a product with its outputs along the last axis: the options, the result and its error."""
    m, options = product.shape[-1], {}

    def operand(name, otherwise, *shape):
        options[name], x = p.random(*shape) if p.pick(0, 1) else (None, otherwise)
        return x

    scale, bias = operand("scale", 1, m), operand("bias", 0, m)
    residual, gate = operand("residual", 0, *product.shape), operand("gate", 1, *product.shape)
    options["activation"] = p.pick(None, *ACTIVATIONS)
    x = scale * product + bias + residual
    error = abs(scale) * error + 8 * (abs(scale * product) + abs(bias) + abs(residual))
    x, error = ACTIVATIONS.get(options["activation"], np.positive)(x) * gate, 2 * error * abs(gate)
    if m and p.pick(0, 1):
        (weight, w), (shift, s), rms = p.random(m), p.random(m), p.pick(False, True)
        options["norm"] = tw.Norm(weight, shift, 0.25, rms)
        error = (error + (m + p.rounding / p.eps) * abs(x)).max(-1, keepdims=True)
        x = x - (not rms) * x.mean(-1, keepdims=True)
        x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.25)
        x, error = x * w + s, 4 * error * (1 + abs(x)) * abs(w) + 2 * abs(s)
    return options, x, error


def epilogue(p):
    (m, k, n), batch = p.sizes(3, p.pick(50, 300)), p.pick((), (), (2,), (2, 3))
    (w, a, _), (given, b) = p.sparse(m, k), p.random(*batch, n, k)
    options, expected, error = random_epilogue(p, b @ a.T, k * abs(b) @ abs(a).T)
    out = p.random(*batch, n, m)[0]
    if p.target:
        planning = p.options(k, n, ["sparse", "dense", "direct"])
        tw.plan_matmul(w.T, n, side="right", batch=batch, **planning)(given, out=out, **options)
    elif p.pick(0, 1):
        tw.matmul(given, w.T, out=out, **options)
    else:
        turned = {key: x.mT for key in ("residual", "gate") if (x := options[key]) is not None}
        tw.matmul(w, given.mT, out=out.mT, **options | turned)
    p.compare(out, expected, error)


def quantized(p):
    if p.dtype == "f64":  # such a product is not in int8
        return epilogue(p)
    (m, k, n), batch = p.sizes(3, p.pick(50, 300, 700)), p.pick((), (), (2,), (2, 3))
    w, (given, b) = p.sparse(m, k)[0].quantize(), p.random(*batch, n, k)
    (values, scales), (steps, step) = w.quantized, quantized_tokens(b)
    product = steps @ w.with_values(values).to_dense().T * scales * step
    options, expected, error = random_epilogue(p, product, 2 * abs(product))
    out = p.random(*batch, n, m)[0]
    if p.target and "ipu" not in str(p.target):
        planning = p.options(-(-k // 4), n, ["sparse", "dense", "gathered"])
        planning = {key: x for key, x in planning.items() if key not in ("k_split", "strips")}
        tw.plan_matmul(w.T, n, side="right", batch=batch, **planning)(given, out=out, **options)
    else:
        tw.matmul(given, w.T, out=out, **options)
    return p.compare(out, expected, error)


def convolution(p):
    axes, dtype = p.pick(1, 2, 2, 3), getattr(torch, TORCH_TYPES[p.dtype])
    kernel, stride, dilation, padding = (
        [p.pick(*choices) for _ in range(axes)]
        for choices in ((1, 2, 3, 3, 5), (1, 1, 1, 2, 3), (1, 1, 2), (0, 1, 1, 3))
    )
    (m, channels), [batch] = np.maximum(p.sizes(2, 40), 1).tolist(), p.sizes(1, 4)
    dense = getattr(torch.nn, f"Conv{axes}d")(channels, m, kernel, stride, padding, dilation)
    dense.weight.data = torch.tensor(p.sparse(m, dense.weight[0].numel())[1]).view_as(dense.weight)
    dense.bias.data = torch.tensor(p.random(m)[1])
    layer = twt.SparseConv(dense, trainable=p.pick(False, False, True)).to(dtype)
    for _ in range(2):  # the first size's plan serves the second
        extra = p.sizes(axes, (200, 30, 8)[axes - 1])
        sides = [(k - 1) * d + 1 + more for k, d, more in zip(kernel, dilation, extra, strict=True)]
        x = torch.tensor(p.random(batch, channels, *sides)[1])
        given = x.to(dtype)
        last, gapped = (
            given.movedim(1, -1).contiguous().movedim(-1, 1),
            given.repeat_interleave(2, -1),
        )
        bound = {name: abs(parameter) for name, parameter in dense.named_parameters()}
        with torch.no_grad():
            terms = torch.func.functional_call(dense, bound, abs(x)).numpy()
            result = layer(p.pick(given, given, given, last, gapped[..., ::2]))
            p.compare(result, dense(x).numpy(), (dense.weight[0].numel() + 1) * terms)
    assert torch.equal(layer.state_dict()["weight"].double(), dense.weight)


def sddmm(p):
    m, k, depth = p.sizes(3)
    (w, _, mask), scale = p.sparse(m, k), p.pick(1, -0.25)
    (given_x, x), (given_y, y) = p.random(m, depth), p.random(depth, k)
    if p.target:
        options = p.options(k, depth, ["dense", "direct"])
        result = tw.plan_sddmm(w, depth, **options)(given_x, given_y, scale=scale)
    else:
        result = tw.sddmm(w, given_x, given_y, scale=scale)
    p.compare(result.values, scale * (x @ y)[mask], (depth + 1) * (abs(x) @ abs(y))[mask])


def masked_softmax(scores, mask):
    weights = np.exp(scores - scores.max(-1, initial=0, keepdims=True)) * mask
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def softmax(p):
    (w, a, mask), scale = p.sparse(*p.sizes(2)), p.pick(1, -3, 0.1)
    expected = masked_softmax(scale * a, mask)[mask]
    p.compare(tw.softmax(w, scale=scale).values, expected, (40 + a.shape[1]) * expected)


def attention(p):
    (queries, keys), (depth, value_depth) = p.sizes(2), p.sizes(2, 70)
    block, leading, causal = (
        p.pick((4, 4), (16, 16), (32, 8), (3, 7), (64, 64)),
        p.pick((), (2,), (2, 2)),
        p.pick(False, True),
    )
    layout = p.rng.random((-(-queries // block[0]), -(-keys // block[1]))) < p.pick(0.3, 0.9)
    shapes = (queries, depth), (keys, depth), (keys, value_depth)
    given, (q, k, v) = zip(*(p.random(*leading, *shape) for shape in shapes), strict=True)
    options = {"block_size": block, "causal": causal, "scale": 0.25}
    if p.target:
        result = tw.plan_attention(*given, layout, target=p.target, **options)(*given)
    else:
        result = tw.attention(*given, layout, **options)
    seen = np.kron(layout, np.ones(block, bool))[:queries, :keys]
    weights = masked_softmax(0.25 * q @ k.mT, np.tril(seen) if causal else seen)
    p.compare(result, weights @ v, (40 + 4 * depth + keys) * (weights @ abs(v)))


def edge_list(p):
    """Now and then with a hub."""
    (sources, targets), [count] = p.sizes(2), p.sizes(1, 3000)
    ends = p.rng.random((2, count if sources and targets else 0)) ** p.pick(1, 1, 6)
    edges = (ends * [[sources], [targets]]).astype(p.pick("i4", "i8"))
    given = p.pick(*VIEWS)(edges)
    return p.pick(given, given, tw.Graph(given, sources, targets)), *edges, sources, targets


def aggregate(p):
    (graph, source, target, sources, targets), op = edge_list(p), p.pick(*AGGREGATIONS)
    given, x = p.random(sources, *p.pick([], p.sizes(2, 12), p.sizes(1, 300), p.sizes(1, 300)))
    weights, w = p.pick(p.random(len(source)), (None, 1))
    terms, degrees = (x[source].T * w).T, np.bincount(target, minlength=targets)
    expected, size = np.zeros((2, targets, *x.shape[1:]))
    np.add.at(size, target, abs(terms))
    expected[target] = terms if op in ("min", "max") else 0
    AGGREGATIONS[op].at(expected, target, terms)
    expected = (expected.T / np.maximum(degrees * (op == "mean"), 1)).T
    result = tw.aggregate(given, graph, op, size=targets, weights=weights)
    p.compare(result, expected, (size.T * (degrees + 1)).T)


def graph_attention(p):
    graph, source, target, sources, targets = edge_list(p)
    scoring, [heads], (depth, width) = p.pick("dot", "gat", "gatv2"), p.sizes(1, 20), p.sizes(2, 40)
    depth = 1 if scoring == "gat" else depth
    shapes = (targets, heads, depth), (sources, heads, depth), (sources, heads, width)
    given, (q, k, v) = zip(*(p.random(*shape) for shape in shapes), strict=True)
    mix, m = p.random(heads, depth) if scoring == "gatv2" else (None, None)
    bias, b = p.pick(p.random(len(source), heads), (None, 0))
    result = tw.graph_attention(*given, graph, scoring, mix=mix, bias=bias, scale=0.25)
    both = q[target] + k[source]
    if scoring == "gat":
        scores = 0.25 * both[..., 0] + b
        scores = np.maximum(scores, 0.2 * scores)
    else:
        terms = q[target] * k[source] if scoring == "dot" else m * np.maximum(both, 0.2 * both)
        scores = 0.25 * terms.sum(-1) + b
    totals, (expected, size) = np.zeros((targets, heads)), np.zeros((2, targets, heads, width))
    np.add.at(totals, target, np.exp(scores))
    terms = (np.exp(scores) / totals[target])[..., None] * v[source]
    np.add.at(expected, target, terms)
    np.add.at(size, target, abs(terms))
    p.compare(result, expected, (40 + 4 * depth + np.bincount(target).max(initial=0)) * size)


def reduce(p):
    op = p.pick(*OPS)
    narrow = p.target not in (None, "host")
    dtypes = ["f4", "f2"] if narrow else ["f8", "f4", "f4", "f2", "i4", "i8", "?", "i1", "u2", "u8"]
    x, axis = random_view(p.rng, p.pick(*dtypes), op, most=20_000)
    expected, tolerance = reference(x, op, axis)
    if p.target:
        stages, ending = p.pick(None, 0, 2), p.pick(None, "destination", "spread")
        plan = tw.plan_reduce(x, op, axis, target=p.target, middle_stages=stages, ending=ending)
    result = plan(x) if p.target else tw.reduce(x, op, axis)
    assert result.shape == expected.shape and result.dtype == expected.dtype
    assert np.all((result == expected) | (abs(result.astype(float) - expected) <= tolerance))


def positive(p):
    """Its condition number is about 5, so forward errors stay near backward ones."""
    [n], batch = p.sizes(1, 100), p.pick((), (), (3,), (19,), (2, 5))
    g = p.rng.standard_normal((*batch[: 1 + (n < 30)], n, n))
    return g @ g.mT / max(n, 1) + np.eye(n)


def compare_in_norm(p, result, expected, n):
    p.compare(result, expected, 8 * (n + 2) * abs(expected).max(initial=0))


def cholesky(p):
    (given, a), upper = p.operand(positive(p)), p.pick(False, True)
    n = a.shape[-1]
    sides, b = p.random(*p.pick((), a.shape[:-2]), n, *p.sizes(1, 20))
    wanted = {"return_factor": True, "return_logdet": True}
    if p.target:
        strategy = p.pick(None, "whole", "dealt", "lanes" if n <= 64 else None)
        options = {"strategy": strategy, "upper": upper, "target": p.target}
        options["block_size"] = None if strategy == "lanes" else p.pick(None, 16, 40)
        x, factor, logdet = tw.plan_cholesky(given, sides, **options).solve(given, sides, **wanted)
    else:
        x, factor, logdet = tw.solve_positive(given, sides, upper=upper, **wanted)
    compare_in_norm(p, factor, np.linalg.cholesky(a, upper=upper), n)
    compare_in_norm(p, x, np.linalg.solve(a, b), n)
    p.compare(logdet, np.asarray(np.linalg.slogdet(a)[1]), 8 * n * n)


def solve(p):
    lower, right, transpose, unit = (p.pick(False, True) for _ in range(4))
    factor = np.linalg.cholesky(positive(p)) / (1 + unit)
    given, t = p.operand(factor if lower else factor.mT)
    n, [k] = t.shape[-1], p.sizes(1, 40)
    sides, b = p.random(*p.pick((), t.shape[:-2]), *((k, n) if right else (n, k)))
    if not (right or transpose or unit) and p.pick(0, 1):
        x, t = tw.cho_solve(given, sides, lower=lower), t @ t.mT if lower else t.mT @ t
    else:
        how = {"side": "right" if right else "left", "transpose": transpose, "unit_diagonal": unit}
        x = tw.solve_triangular(given, sides, lower=lower, **how)
        t = np.where(np.eye(n) * unit, 1, t.mT if transpose else t)
    compare_in_norm(p, x, np.linalg.solve(t.mT, b.mT).mT if right else np.linalg.solve(t, b), n)


def gaussian(p):
    (given, a), upper = p.operand(positive(p)), p.pick(False, True)
    n, inverse = a.shape[-1], np.linalg.inv(a)
    compare_in_norm(p, tw.inverse_positive(given, upper=upper), inverse, n)
    points, x = p.random(*p.pick((), (*p.sizes(1, 60), *a.shape[:-2])), n)
    centres, mean = p.pick((None, 0), p.random(*p.pick((), a.shape[:-2]), n))
    squared = np.einsum("...i,...ij,...j->...", x - mean, inverse, x - mean)
    density = -(squared + np.linalg.slogdet(2 * np.pi * a)[1]) / 2
    for call, expected in (tw.mahalanobis_squared, squared), (tw.gaussian_logpdf, density):
        p.compare(
            call(points, centres, given, upper=upper), np.asarray(expected), 8 * n * (n + squared)
        )


def gemm(p):
    (m, k, n), batch = p.sizes(3, p.pick(8, 40, 300)), p.pick((), (2,), (3, 7), (50,))
    batch = batch if m * k * n < 10**5 else ()
    (left, a), (right, b) = (
        p.random(*p.pick(batch, batch, batch[1:]), *s) for s in ((m, k), (k, n))
    )
    alpha, beta, product = p.pick(1, -0.5), p.pick(0, 0, 2), a @ b
    out, old = p.random(*product.shape)
    multiply = tw.plan_gemm(left, right, out=out, target=p.target) if p.target else tw.matmul
    multiply(left, right, out=out, alpha=alpha, beta=beta)
    p.compare(out, alpha * product + beta * old, (k + 3) * (abs(a) @ abs(b) + abs(beta * old)))


OPERATIONS = (
    [matmul] * 6
    + [epilogue, quantized, convolution] * 2
    + [sddmm, reduce, cholesky] * 2
    + [softmax, attention, solve, gaussian, gemm, gemm]
)
OPERATIONS += [aggregate, graph_attention]
REFUSALS = "no plan", "allows", "bytes on one tile"  # of pins and targets that a problem defeats


def write_targets(folder):
    for name, like, tiles in [("ipu", "ipu-mk2", (3, 64, 1472)), ("cpu", "host", (5, 64))]:
        for count in tiles:
            described = tw.describe_target(like) | {"tiles": count}
            (folder / f"{name}{count}.json").write_text(json.dumps(described))
    return sorted(folder.iterdir())


def main(count=1000, first=0):
    wanted, isa = os.environ.get("TILEWISE_ISA"), tw.describe_target()["isa"]
    if wanted and wanted != isa:
        print(f"{wanted}: skipped, as this CPU or build lacks it")
        return
    solved = Counter()
    torch.set_num_threads(1)
    np.seterr(over="ignore", invalid="ignore")  # a sum may pass float16's range, in both answers
    with tempfile.TemporaryDirectory() as folder:
        targets = write_targets(Path(folder))
        for seed in itertools.count(first):
            operation = OPERATIONS[seed % len(OPERATIONS)]
            try:
                operation(Problem(seed, targets))
            except Exception as error:
                if type(error) is ValueError and any(words in str(error) for words in REFUSALS):
                    continue
                error.add_note(f"in the problem with seed {seed}")
                raise
            solved[operation.__name__] += 1
            if solved.total() == count:
                break
    counts = ", ".join(f"{number} {name}" for name, number in sorted(solved.items()))
    print(f"{isa}: {count} right, of {seed + 1 - first} drawn: {counts}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
