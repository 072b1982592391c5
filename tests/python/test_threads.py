import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewise as tw
from support import assert_product, random_sparse, run_python

THREADED_PRODUCT = """
import numpy as np, tilewise as tw
tw.set_num_threads(2)
rng = np.random.default_rng(0)
a, b = rng.random((500, 500)) * (rng.random((500, 500)) < 0.1), rng.random((500, 200))
w = tw.SparseMatrix(a)
first = w @ b
assert tw.plan_matmul(w, 200).report()["tiles_used"] == 2 and np.allclose(first, a @ b)
"""


def test_a_forked_child_keeps_working():
    run_python(
        THREADED_PRODUCT
        + """
import os, signal
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(0 if np.array_equal(w @ b, first) else 1)
assert os.waitpid(child, 0)[1] == 0
"""
    )


def test_a_child_may_import_after_the_fork():
    run_python(f"""
import os, signal, torch
torch.set_num_threads(2)
torch.ones(1 << 22).exp()
if not (child := os.fork()):
    signal.alarm(60)
    exec({THREADED_PRODUCT!r})
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.parametrize("ours_first", [True, False])
def test_import_order_with_torch_and_scikit_learn(ours_first):
    others = """
import torch, sklearn.cluster
(torch.ones(1000, 1000) + 1).sum()
sklearn.cluster.KMeans(2).fit(torch.rand(2000, 4).numpy())
"""
    order = THREADED_PRODUCT + others if ours_first else others + THREADED_PRODUCT
    run_python(order + "assert np.array_equal(w @ b, first)")


@pytest.mark.parametrize("modules", ["tilewise, torch", "torch, tilewise"])
def test_one_pool_serves_pytorch_and_us(modules):
    run_python(f"""
import os, {modules}
torch.set_num_threads(2)
torch.ones(1 << 22).exp()
threads = os.listdir("/proc/self/task")
{THREADED_PRODUCT}
assert os.listdir("/proc/self/task") == threads
assert len({{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}) == 1
""")


def test_the_gil_is_released(rng):
    w, b = tw.SparseMatrix(random_sparse(rng, 600, 600)), np.ones((600, 600))
    out, go, ran = w @ b, threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the other thread now runs only when this one lets go
    try:
        thread.start()
        go.set()
        assert any(tw.matmul(w, b, out=out) is out and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_threads_share_a_matrix(rng):
    a = random_sparse(rng, 200, 300)
    w, operands = tw.SparseMatrix(a), [rng.standard_normal((n % 23 + 1, 200)) for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(operands, pool.map(lambda x: x @ w, operands), strict=True):
            assert_product(result, x, a)


@pytest.mark.parametrize(
    "env, threads",
    [
        ({"TILEWISE_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, 3),
        ({"TILEWISE_NUM_THREADS": "", "OMP_NUM_THREADS": "5"}, 5),
    ],
)
def test_the_environment_sets_the_threads(env, threads):
    assert int(run_python("import tilewise; print(tilewise.get_num_threads())", env=env)) == threads


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_thread_flushes_to_zero_when_the_caller_does(dtype):
    torch = pytest.importorskip("torch")
    a = tw.SparseMatrix(np.eye(2048, dtype=dtype) / 4)
    b = np.full((2048, 256), np.finfo(dtype).tiny)
    tw.set_num_threads(3)
    try:
        assert (a @ b).all()
        torch.set_flush_denormal(True)
        flushed = a @ b
    finally:
        torch.set_flush_denormal(False)
        tw.set_num_threads(0)
    assert not flushed.any()
    assert (a @ b).all()
