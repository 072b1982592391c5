"""Input past a limit is refused, and a plan at the limit is made, in little memory."""

import json
import resource
from pathlib import Path

import numpy as np
import pytest

import tilewise as tw

W = tw.SparseMatrix(np.eye(300, dtype=np.float32))


@pytest.fixture(autouse=True)
def memory_cap(folder):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


def saved(contents):
    Path("saved").write_bytes(contents.encode("latin-1"))
    return "saved"


def tiles(count, like="host"):
    return saved(json.dumps(tw.describe_target(like) | {"tiles": count}))


def npy(shape):
    header = str({"descr": "<f4", "fortran_order": False, "shape": shape})
    return saved(f"\x93NUMPY\1\0{chr(len(header))}\0{header}")


MTX = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: tw.SparseMatrix.from_arrays("coo", (2**31, 1), [0], [0], [1.0]), "2147483647"),
        (lambda: tw.SparseMatrix.from_mask([[True]], 2**31), "2147483647"),
        (lambda: tw.SparseMatrix(ones(2, 2**31)), "2147483647"),
        (lambda: tw.read(saved(f"{MTX}{2**26 + 2} 1 1\n1 1 1\n")), "limit"),
        (lambda: tw.read(npy((1,) * 65)), "64"),
        (lambda: tw.read(npy((2**40, 2**40))), "2\\^63"),
        (lambda: tw.plan_matmul(W, 2**40 + 1), "2\\^40"),
        (lambda: tw.plan_matmul(W, 2**62), "2\\^63"),
        (lambda: tw.plan_matmul(W, 2**20, batch=2**30), "2\\^40"),
        (lambda: tw.plan_matmul(W, 2**30, passes=2**28), "1024"),
        (lambda: tw.plan_matmul(W, 2**30, n_split=2**26), "65535"),
        (lambda: tw.plan_matmul(W, 8, target=tiles(65537)), "65536"),
        (lambda: tw.plan_sddmm(W, 2**40 + 1), "2\\^40"),
        (lambda: tw.plan_attention(*[ones(4, 2**16 + 1)] * 3, [[True]]), "65536"),
        (lambda: tw.plan_attention(*[ones(2**31, 4)] * 3, [[True]]), "2147483647"),
        (lambda: tw.plan_cholesky((2**18 + 1, 2**18 + 1)), "262144"),
        (lambda: tw.plan_reduce((600, 600), placement=np.zeros((600, 600), int)), "262144"),
        (lambda: tw.plan_reduce((600, 600), middle_stages=10**9), "16"),
        (lambda: tw.partition(W, 65537), "65536"),
        (lambda: tw.score_partition(W, np.full(300, 2**30)), "65535"),
        (lambda: tw.set_num_threads(1025), "1024"),
        (lambda: tw.calibrate("host.json", seconds=1e9), "3600"),
        (lambda: tw.describe_target(saved(" " * 2**21)), "at most"),
    ],
)
def test_input_past_a_limit_is_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize(
    "plan",
    [
        lambda: tw.plan_matmul(W, 2**40),
        lambda: tw.plan_matmul(W, 2**20, target=tiles(65536)),
        lambda: tw.plan_matmul(W, 2**14, target=tiles(65536, "ipu-mk2")),
        lambda: tw.plan_sddmm(W, 2**40),
        lambda: tw.plan_cholesky((2**18, 2**18), target=tiles(65536)),
        lambda: tw.plan_cholesky((2**40, 4, 4)),
        lambda: tw.plan_reduce((2**30, 2**30), axis=0),
    ],
)
def test_a_plan_at_the_limit_is_made(plan):
    assert plan().report()["predicted_seconds"] > 0


def test_a_matrix_too_large_for_memory_is_a_memory_error():
    with pytest.raises(MemoryError, match="out of memory"):
        tw.SparseMatrix.from_mask([[True]], 2**20)
