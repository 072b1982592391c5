import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special

import tilewise as tw

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TILEWISE_BUILD", Path(tw.__file__).parents[2]))
MATRICES = Path(os.environ.get("TILEWISE_MATRICES", ROOT.parent / "shared" / "matrices"))


def public_matrices(pattern):
    """Parameters for the public matrices that match, or one skip where there are none."""
    paths = sorted(MATRICES.glob(pattern))
    absent = pytest.mark.skip(reason="no public matrices: name their folder in TILEWISE_MATRICES")
    return [pytest.param(p, id=p.name) for p in paths] or [pytest.param(None, marks=absent)]


def random_sparse(rng, m, k, density=0.2, dtype=np.float64):
    return sp.csr_array(
        (rng.standard_normal((m, k)) * (rng.random((m, k)) < density)).astype(dtype)
    )


def by_columns(x):
    return x.mT.copy().mT if x.ndim > 1 else x


VIEWS = [
    lambda x: x,
    np.asfortranarray,
    lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    lambda x: x[::-1].copy()[::-1],
    lambda x: np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape),
]


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "gelu_tanh": lambda x: x * scipy.special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * scipy.special.expit(x),
}


KINDS = ["uniform", "banded", "power-law", "empty", "blocks"]


def random_mask(rng, kind, m, k):
    i, j = np.indices((m, k))
    density = rng.choice([0.01, 0.1, 0.5])
    if kind == "blocks":
        side = rng.choice([4, 8, 16])
        return (rng.random((m, k)) < 0.3)[i // side, j // side]
    chance = {
        "uniform": density,
        "banded": abs(i * k / max(m, 1) - j) < 1 + density * k,
        "power-law": 30 / (1 + rng.permutation(m)[i]) / (1 + rng.permutation(k)[j]) ** 0.7,
        "empty": 0,
    }[kind]
    return rng.random((m, k)) < chance


def random_options(rng, k, n, kernels):
    options = {
        "n_split": rng.integers(1, 2 + n // 8),
        "passes": rng.integers(1, 4),
        "bands": rng.integers(1, 1 + min(k, 12)),
        "block_size": rng.choice([1, 4, 8, 16]),
        "kernel": rng.choice(kernels),
        "memory_proportion": rng.choice([0.02, 0.1, 1]),
        "reorder": False,
        "partials": "f32",
    }
    options = {name: value for name, value in options.items() if rng.random() < 0.3}
    if rng.random() < 0.3:
        options["k_split"] = options.get("bands", min(k, 2))
    elif rng.random() < 0.3:
        options["strips"] = rng.choice(["rows", "columns"])
    return options


def random_target(rng, small_target, folder):
    tiles = int(rng.choice([1, 2, 3, 7, 64, 300, 1472]))
    if rng.random() < 0.6:
        memory = [{"bytes": int(rng.choice([1 << 15, 624 << 10])), "rate": 8}]
        return small_target(tiles=tiles, memory=memory)
    (folder / "cpu.json").write_text(json.dumps(tw.describe_target() | {"tiles": min(tiles, 64)}))
    return folder / "cpu.json"


def assert_product(result, a, b):
    """Within t * eps * sum|terms| of the product in float64."""
    a, b = (x.astype(np.float64) for x in (a, b))
    expected = a @ b
    assert result.shape == expected.shape
    assert np.all(
        abs(result - expected) <= a.shape[-1] * np.finfo(result.dtype).eps * (abs(a) @ abs(b))
    )


def run(*command, env=None, status=0, **options):
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run_python(code, **options):
    return run(sys.executable, "-c", code, **options).stdout


def tilewise(*words, **options):
    return run(BUILD / "tilewise", *words, **options)


OPS = ["sum", "sum_squares", "mean", "prod", "min", "max", "logsumexp", "all", "any"]


def random_view(rng, dtype, op, most=300_000):
    """An array of random rank and strides, and some axes of it."""
    shape = []
    for _ in range(rng.integers(0, 6)):
        room = most // math.prod(shape)
        shape.append(int(min(room, rng.choice([1, 2, 3, 5, 16, 24, 67, 130, 1100, 5000, 70_000]))))
    steps = rng.choice([1, 1, 1, 1, -1, 2], len(shape))
    padding = rng.choice([0, 0, 0, 1], len(shape))
    x = rng.standard_normal((np.array(shape, int) + padding) * abs(steps))
    if op in ("all", "any"):
        x = (abs(x) > 2.5) == (op == "any")
    elif op == "prod":
        x = np.sign(x) * (1 + x / 1e4) if dtype[0] == "f" else np.sign(x) * (1 + 2 * (x > 3))
    else:
        x = 3 * x * (dtype != "?" or x > 0)
    x = np.asarray(abs(1.0 * x) if dtype[0] == "u" else x).astype(dtype)[
        (..., *(slice(None, None, step) for step in steps))
    ][(..., *map(slice, shape))]
    x = x.transpose(rng.permutation(len(shape))) if rng.random() < 0.4 else x
    if x.size < 3000 and rng.random() < 0.2:
        x = np.broadcast_to(x[..., None], (*x.shape, 70))
    return x, tuple(int(i) for i in np.flatnonzero(rng.random(x.ndim) < 0.55))


def reference(x, op, axis):
    """The result by NumPy or SciPy in 64 bits, in the type expected, and the error allowed."""
    real = x.dtype.kind == "f"
    wide = x.astype(
        np.longdouble if real or op in ("mean", "logsumexp") else "u8" if x.dtype == "u8" else "i8"
    )
    wide = wide * wide if op == "sum_squares" else wide
    function = {"sum_squares": np.sum, "logsumexp": scipy.special.logsumexp}.get(op) or getattr(
        np, op
    )
    exact = np.asarray(
        function(wide, axis=axis) if axis else wide.astype(bool) if op in ("all", "any") else wide
    )
    if (
        op in ("min", "max")
        or (not real and op not in ("mean", "logsumexp"))
        or op in ("all", "any")
    ):
        return exact.astype(x.dtype) if op in ("min", "max") else exact, 0
    dtype, terms = x.dtype if real else np.dtype(float), x.size // max(exact.size, 1)
    size = {"prod": abs(exact) * terms, "logsumexp": 1 + abs(exact)}.get(op)
    size = function(abs(wide), axis=axis) if size is None else size
    eps = np.finfo(np.promote_types(dtype, "f4")).eps
    return exact.astype(dtype), (4 + math.log2(terms)) * eps * size + np.spacing(
        abs(exact).astype(dtype)
    )


def quantized_tokens(x):
    """Along the last axis, as the manual defines it: whole numbers, and their step."""
    x = np.asarray(x, np.float32)
    low, high = (end(x, -1, keepdims=True, initial=0) for end in (np.min, np.max))
    step = np.maximum(high / 255 - low / 255, np.finfo(np.float32).tiny)
    zero = np.rint(-low * (1 / step)).astype(float)
    return (np.minimum(np.rint(x * (1 / step) + zero), 255) - zero).astype(np.int64), step
