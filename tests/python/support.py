import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
MATRICES = ROOT.parent / "shared" / "matrices"


def public_matrices(pattern):
    """Parameters for the public matrices that match, or one skip where there are none."""
    paths = sorted(MATRICES.glob(pattern))
    absent = pytest.mark.skip(reason="the public matrices are not in ../shared/matrices")
    return [pytest.param(p, id=p.name) for p in paths] or [pytest.param(None, marks=absent)]


def random_sparse(rng, m, k, density=0.2, dtype=np.float64):
    return sp.csr_array(
        (rng.standard_normal((m, k)) * (rng.random((m, k)) < density)).astype(dtype)
    )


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
