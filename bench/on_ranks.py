"""The measurements that ranks.py starts on each rank, of the matrices 0.npz, 1.npz and so on."""

import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/mpi"))
import wire  # isort: skip

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

import tilewise as tw
import tilewise.mpi as twm
from case import Call, normal

WORLD = MPI.COMM_WORLD
TURNS, RUNS, PAUSE = 9, 5, 0.02


def own_run(a: sp.csr_array) -> slice:
    return slice(*(a.shape[0] * (WORLD.rank + end) // WORLD.size for end in (0, 1)))


def exchange(n: int, count: int) -> list[list[tuple[int, float]]]:
    """The bytes on the wire and the imbalance, for equal runs and for each partitioner."""
    tw.set_num_threads(1)
    graphs = [sp.load_npz(f"{i}.npz").astype(np.float32) for i in range(count)]
    own = [tw.partition(a, WORLD.size) for a in graphs[WORLD.rank :: WORLD.size]]
    results = []
    for i, a in enumerate(graphs):
        root, run = i % WORLD.size, own_run(a)
        parts = WORLD.bcast(own.pop(0) if WORLD.rank == root else None, root)
        results.append([])
        for options in {"partitioner": "none"}, {"partition": parts[run]}, {}:
            w = twm.DistributedMatrix(a[run], **options)
            plan = twm.plan_matmul(w, n)
            sent = WORLD.allreduce(wire.sent_by(partial(plan, normal(len(w.columns.ids), n))).bytes)
            if sent != plan.report()["exchange_bytes"]:
                raise SystemExit(f"{sent} bytes were sent, which is not what the report says")
            results[-1].append((sent, plan.report()["imbalance"]))
    return results


def seconds_of(call: Call, comm: MPI.Comm) -> float:
    """On the slowest rank."""
    comm.Barrier()
    start = time.perf_counter()
    call()
    return comm.allreduce(time.perf_counter() - start, MPI.MAX)


def doze() -> None:
    """A barrier that leaves the cores to others, and lets idle threads stop spinning."""
    waiting = WORLD.Ibarrier()
    while not waiting.Test():
        time.sleep(PAUSE)
    time.sleep(PAUSE)


def speed(n: int) -> tuple[float, float, float]:
    """A product's median seconds on rank 0 alone, with an ordinary plan and a thread for each rank,
    and on all the ranks with one thread each; they take turns. And the seconds of planning that."""
    a = sp.load_npz("0.npz")
    rows, b = tw.SparseMatrix(a[own_run(a)]), normal(a.shape[1], n)
    tw.set_num_threads(WORLD.size)
    alone = WORLD.rank == 0 and partial(tw.plan_matmul(a, n), b, out=normal(a.shape[0], n))
    tw.set_num_threads(1)
    doze()
    start = time.perf_counter()
    w = twm.DistributedMatrix(rows)
    plan = twm.plan_matmul(w, n)
    planning = time.perf_counter() - start
    held = np.take(b, w.columns.ids, 0, normal(len(w.columns.ids), n))
    together = partial(plan, held, out=normal(len(w.rows.ids), n))
    times: tuple[list[float], list[float]] = [], []
    for _ in range(TURNS):
        tw.set_num_threads(WORLD.size)
        times[0].extend(seconds_of(alone, MPI.COMM_SELF) if alone else 0 for _ in range(RUNS))
        doze()
        tw.set_num_threads(1)
        times[1].extend(seconds_of(together, WORLD) for _ in range(RUNS))
    np.testing.assert_allclose(together()[::97], a[w.rows.ids[::97]] @ b, atol=1e-4)
    return statistics.median(times[0]), statistics.median(times[1]), planning


if __name__ == "__main__":
    result = {"exchange": exchange, "speed": speed}[sys.argv[1]](*map(int, sys.argv[2:]))
    if WORLD.rank == 0:
        print(json.dumps(result))
