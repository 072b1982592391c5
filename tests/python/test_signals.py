"""Signal handlers run during long calls, and an exception from one stops the call."""

import signal
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp

import tilewise as tw
from support import random_sparse, run


@contextmanager
def alarms(handler):
    """Real signals, every 10 ms of the process's own CPU time."""
    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        yield
    finally:
        signal.signal(signal.SIGVTALRM, lambda *_: None)  # a handler may restart the timer
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def assert_stops(call):
    """Outside a call Python runs a handler once between two instructions. So one that runs twice at
    the same instruction was run by the library, and may then stop it."""
    seen = []

    def interrupt(_, frame):
        if seen == [(frame, frame.f_lasti)]:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise InterruptedError
        seen[:] = [(frame, frame.f_lasti)]

    with alarms(interrupt), pytest.raises(InterruptedError):
        call()


def repeated(*shape):
    return np.broadcast_to(np.float32(1), shape)


@pytest.fixture(scope="module")
def graph():
    """A shuffled mesh."""
    side, order = 1000, np.random.default_rng(0).permutation(1000**2)
    offsets = [i * side + j for i in (-1, 0, 1) for j in (-1, 0, 1)]
    a = sp.diags_array([1.0] * 9, offsets=offsets, shape=(side**2, side**2), dtype="f4").tocoo()
    return sp.csr_array((a.data, (order[a.row], order[a.col])))


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def threads(request):
    tw.set_num_threads(request.param)
    yield
    tw.set_num_threads(0)


@pytest.mark.parametrize(
    "call",
    [
        lambda w: tw.partition(w, 64),
        lambda w: tw.plan_matmul(w, 256),
        lambda w: tw.plan_matmul(w, 256, target="ipu-mk2", strips="rows"),
        lambda w: tw.plan_matmul(w, 64, effort="measure", reorder=False),
        lambda _: tw.calibrate("unwritten.json", seconds=600),
    ],
    ids=["partition", "row order", "strips", "measure", "calibrate"],
)
def test_planning_stops_and_the_matrix_stays_usable(graph, call, folder):
    w, x = tw.SparseMatrix(graph), np.arange(graph.shape[1], dtype="f4")
    assert_stops(lambda: call(w))
    assert np.array_equal(w @ x, graph @ x) and not any(folder.iterdir())


@pytest.mark.parametrize(
    "call",
    [
        lambda: tw.reduce(repeated(1 << 20, 1 << 20), "logsumexp"),
        lambda: tw.reduce(repeated(1 << 35, 32), "logsumexp", axis=0),
        lambda: tw.reduce(repeated(1 << 20, 1 << 20), "logsumexp", axis=1),
        lambda: tw.attention(
            *[repeated(1, 1, 1 << 20, 8)] * 3, np.ones((1, 1), bool), block_size=1 << 20
        ),
    ],
    ids=["all", "columns", "rows", "attention"],
)
def test_a_run_of_many_minutes_stops(threads, call):
    assert_stops(call)
    assert tw.reduce(repeated(1 << 10, 1 << 10), "sum") == 1 << 20


def test_a_handler_may_call_the_library(threads, rng):
    """Both calls pack their operands into the calling thread's scratch."""
    a, b = random_sparse(rng, 1000, 1000, 0.3), np.asfortranarray(rng.random((1000, 256)))
    w, other = tw.SparseMatrix(a), -b[:, :64]
    nested, inside = w @ other, []

    def multiply(_, frame):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        inside.append(np.array_equal(w @ other, nested))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    many = np.broadcast_to(b, (16, *b.shape))
    plan = tw.plan_matmul(w, 256)
    expected = plan(many)
    with alarms(multiply):
        while len(inside) < 10:
            assert np.array_equal(plan(many), expected)
    assert all(inside)


def test_ctrl_c_raises_keyboard_interrupt(folder):
    code = """if True:
        import os, signal, threading, tilewise as tw
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        tw.calibrate("unwritten.json", seconds=3600)"""
    assert "KeyboardInterrupt" in run(sys.executable, "-c", code, status=-signal.SIGINT).stderr
