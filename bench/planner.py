"""How good the planner's predictions and choices are, and partitions' cuts."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import report
import tilewise as tw
from case import burst, normal, rng
from matrices import generated, in_folder
from report import table

Named = list[tuple[str, sp.csr_array]]
N = 256


def timed_plan(w: tw.SparseMatrix, n: int, **options) -> tuple[tw.MatmulPlan, float]:
    start = time.perf_counter()
    return tw.plan_matmul(w, n, **options), time.perf_counter() - start


def on_host(matrices: Named, target: str | Path) -> Iterator[tuple[float, float, float]]:
    """For each: the prediction's error, the choice against the best, and planning in products."""
    for _, a in matrices:
        w = tw.SparseMatrix(a, dtype="f32")
        plan, planning = timed_plan(w, N, target=target)
        b, c = normal(a.shape[1], N), normal(a.shape[0], N)
        seconds = statistics.median(burst(lambda p=plan, b=b, c=c: p(b, out=c)) for _ in range(9))
        tw.clear_findings()
        timed = tw.plan_matmul(w, N, target=target, effort="measure").report()["candidates"]
        yield (
            abs(plan.report()["predicted_seconds"] / seconds - 1),
            timed[0]["measured_seconds"] / min(c["measured_seconds"] for c in timed),
            planning / seconds,
        )


def host_table(matrices: Named, folder: Path, seconds: float) -> str:
    tw.calibrate(folder / "fitted.json", seconds=seconds)
    rows = [("costs", "median prediction error", "choice over best timed", "median planning")]
    for name, target in ("default", "host"), ("calibrated", folder / "fitted.json"):
        errors, regrets, plannings = zip(*on_host(matrices, target), strict=True)
        error, planning = statistics.median(errors), statistics.median(plannings)
        regret = statistics.geometric_mean(regrets)
        rows.append((name, f"{error:.0%}", f"{regret:.2f}x", f"{planning:.0f} products"))
    return table(*rows)


def ipu_table() -> str:
    rows = [("side", "published", "modelled", "at n", "longest planning")]
    for side, published in (1, 10), (16, 70):
        mask = sp.random_array((4096 // side,) * 2, density=1 / 16, rng=rng)
        w = tw.SparseMatrix(sp.kron(mask, np.ones((side, side))), dtype="f16")
        plans = {n: timed_plan(w, n, target="ipu-mk2", partials="f16") for n in (64, 512, 4096)}
        rate, n = max(
            (2e-12 * w.nnz * n / plan.report()["predicted_seconds"], n)
            for n, (plan, _) in plans.items()
        )
        longest = max(seconds for _, seconds in plans.values())
        rows.append((side, f"{published} TFLOP/s", f"{rate:.0f} TFLOP/s", n, f"{longest:.2f} s"))
    return table(*rows)


def efficiency_table(kinds: dict[str, Named], folder: Path) -> str:
    """A core of the 64 has the memory that it has among them, when it works alone too."""
    memory = [(48 << 10, 128), (2 << 20, 42), (4 << 20, 11), (4 << 30, 3)]
    for tiles in 1, 64:
        levels = [{"bytes": size, "rate": rate} for size, rate in memory]
        cpu = tw.describe_target() | {"name": "server", "tiles": tiles, "memory": levels}
        del cpu["core"]
        (folder / f"{tiles}.json").write_text(json.dumps(cpu))
    rows = [("matrices", "n", "median efficiency", "least", "most", "median cores used")]
    for kind, matrices in kinds.items():
        for n in 1, 16, 256, 4096:
            reports = [
                [tw.plan_matmul(w, n, target=folder / f"{t}.json").report() for t in (1, 64)]
                for w in (tw.SparseMatrix(a, dtype="f32") for _, a in matrices)
            ]
            shares = [one["cycles"]["total"] / (64 * r["cycles"]["total"]) for one, r in reports]
            figures = (f"{f(shares):.0%}" for f in (statistics.median, min, max))
            used = statistics.median_low(r["tiles_used"] for _, r in reports)
            rows.append((kind, n, *figures, used))
    return table(*rows)


def partition_table(graphs: Named) -> str:
    rows = [("graph", "entries", "cut of equal runs", "cut", "imbalance", "time an entry")]
    for name, a in graphs:
        w = tw.SparseMatrix(a[rng.permutation(a.shape[0])][:, rng.permutation(a.shape[1])])
        start = time.perf_counter()
        parts = tw.partition(w, 16)
        each = f"{1e6 * (time.perf_counter() - start) / w.nnz:.1f} us"
        runs = np.minimum(16 * w.indptr[:-1] // w.nnz, 15)
        theirs, ours = tw.score_partition(w, runs), tw.score_partition(w, parts)
        rows.append(
            (
                name,
                *(f"{x:,}" for x in (w.nnz, theirs.cut, ours.cut)),
                f"{ours.imbalance:.1%}",
                each,
            )
        )
    return table(*rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for kind in "layers", "graphs":
        parser.add_argument(f"--{kind}", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--calibrate", type=float, default=30, metavar="SECONDS")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the tables in this page")
    args = parser.parse_args()
    kinds = {
        kind: list(in_folder(folders) if (folders := getattr(args, kind)) else generated(kind))
        for kind in ("layers", "graphs")
    }
    with tempfile.TemporaryDirectory() as name:
        matrices = kinds["layers"] + kinds["graphs"]
        text = "\n\n".join(
            [
                f"{report.machine()}.",
                f"### Predictions and choices: {len(matrices)} matrices, n = {N}",
                host_table(matrices, Path(name), args.calibrate),
                "### ipu-mk2, modelled: 4096 x 4096 in f16, density 1/16",
                ipu_table(),
                "### 64 cores, modelled",
                efficiency_table(kinds, Path(name)),
                "### Partitions: 16 parts, rows and columns shuffled",
                partition_table(kinds["graphs"]),
            ]
        )
    print(text)
    if args.write:
        report.put(args.write, "planner.py", text)


if __name__ == "__main__":
    main()
