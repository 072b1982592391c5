"""Two threads against one, while another process keeps one of the two cores busy."""

import os
import subprocess
import sys
import time

import scipy.sparse as sp

import tilewise as tw
from case import normal, rng


def mean_seconds(w: tw.SparseMatrix, n: int, threads: int) -> float:
    tw.set_num_threads(threads)
    plan, b, c = tw.plan_matmul(w, n), normal(w.shape[1], n), normal(w.shape[0], n)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < 0.7:
        plan(b, out=c)
        calls += 1
    return elapsed / calls


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores)
    w = tw.SparseMatrix(sp.random_array((2048, 512), density=0.1, rng=rng), dtype="f32")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            os.sched_setaffinity(neighbour.pid, cores[-1:])
            for n in 16, 256, 4096:
                one, two = (mean_seconds(w, n, threads) for threads in (1, 2))
                print(f"n = {n}: two threads take {two / one:.2f} of one's {one * 1e6:.0f} us")
        finally:
            neighbour.kill()


if __name__ == "__main__":
    main()
