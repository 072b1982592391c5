"""What MPI ranks exchange, how fast they are and what they hold, and a model of a cluster."""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import report
import tilewise as tw
from case import normal, rng
from matrices import generated, grid, in_folder
from report import table

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests/mpi"))
from launch import mpirun  # noqa: E402

N, NODES = 64, 64
ROW_BYTES = 4 * N
MOST_SECONDS = 3600
ON_RANKS = sys.executable, "-m", "mpi4py", ROOT / "bench/on_ranks.py"

# Runs a program, and leaves its peak memory in a file.
PEAK = """
import os, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open("peaks", "a"))
"""


def shuffled(a: sp.csr_array) -> sp.csr_array:
    """Rows and columns alike, if it is square."""
    rows = rng.permutation(a.shape[0])
    return a[rows][:, rows if a.shape[0] == a.shape[1] else rng.permutation(a.shape[1])]


def on(ranks: int, *words: object, folder: Path) -> str:
    """With no ranks, it is an ordinary process."""
    command = [*(mpirun(ranks, seconds=MOST_SECONDS) if ranks else []), *map(str, words)]
    return subprocess.check_output(command, cwd=folder, text=True)


def mesh(args: argparse.Namespace) -> sp.csr_array:
    return grid(math.ceil((math.sqrt(args.entries) + 2) / 3)).astype(np.float32)


def exchange(args: argparse.Namespace, folder: Path) -> Iterator[str]:
    graphs = dict(in_folder(args.graphs) if args.graphs else generated("graphs"))
    for i, a in enumerate(graphs.values()):
        sp.save_npz(folder / f"{i}.npz", shuffled(a), compressed=False)
    bytes_sent = "built-in over Zoltan: geometric mean", "worst", "equal runs over Zoltan"
    rows = [("parts", "graphs", *bytes_sent, "worst imbalance: built-in", "Zoltan")]
    for ranks in args.parts:
        results = json.loads(on(ranks, *ON_RANKS, "exchange", N, len(graphs), folder=folder))
        sent, imbalances = np.array(results, float).T  # each by partitioner, and then by graph
        runs, ours, _ = np.maximum(sent, 1) / np.maximum(sent[2], 1)
        mean = statistics.geometric_mean
        ratios = f"**{mean(ours):.2f}**", f"{ours.max():.2f}", f"{mean(runs):.1f}"
        rows.append((ranks, len(graphs), *ratios, *(f"{x:.0%}" for x in imbalances[1:].max(1))))
    yield table(*rows)


def speed(args: argparse.Namespace, folder: Path) -> Iterator[str]:
    a = mesh(args)
    yield f"{report.machine()}. The mesh has {a.shape[0]:,} rows and {a.nnz:,} entries."
    rows = [("mesh", "one process", "two ranks", "share of the speed", "distributing and planning")]
    for name, w in ("shuffled", shuffled(a)), ("in order", a):
        sp.save_npz(folder / "0.npz", w, compressed=False)
        words = "--bind-to", "none", *ON_RANKS, "speed", N
        alone, together, planning = json.loads(on(2, *words, folder=folder))
        times = (f"{1e3 * seconds:.1f} ms" for seconds in (alone, together))
        rows.append((name, *times, f"**{alone / together:.0%}**", f"{planning:.1f} s"))
    yield table(*rows)


def memory(args: argparse.Namespace, folder: Path) -> Iterator[str]:
    a = shuffled(mesh(args))
    tw.write(folder / "A.mtx", a)
    np.save(folder / "B.npy", normal(a.shape[1], N))

    def peak(ranks: int, *options: str) -> int:
        program = Path(tw.__file__).parents[2] / ("tilewise-mpi" if ranks else "tilewise")
        words = program, "mul", "A.mtx", "B.npy", "-o", "C.npy", *options
        (folder / "peaks").write_text("")
        on(ranks, sys.executable, "-c", PEAK, *words, folder=folder)
        return max(map(int, (folder / "peaks").read_text().split()))

    whole = peak(0)
    rows = [("ranks", "highest peak", "of one process's", "1 / ranks")]
    for ranks in 0, 2, 4:
        own = peak(ranks) if ranks else whole
        shares = f"**{own / whole:.0%}**", f"{1 / max(ranks, 1):.0%}"
        rows.append((ranks or "one process", f"{own / 1e6:.0f} MB", *shares))
    yield table(*rows)


def scattered(rows: int, columns: int, entries: int) -> sp.csr_array:
    ends = rng.integers(0, rows, entries), rng.integers(0, columns, entries)
    return sp.csr_array((np.ones(entries, np.float32), ends), (rows, columns))


def node_shares(entries: int) -> Iterator[tuple[str, sp.csr_array, sp.csr_array]]:
    """A node's entries in its own columns, and in those of its halo."""
    side = math.isqrt(entries // 9)
    tile = np.pad(np.ones((side, side), bool), 1).ravel()
    rows = grid(side + 2)[tile]
    yield "mesh", rows[:, tile], rows[:, ~tile]
    nodes = entries // 16
    for name, share in ("a tenth of the entries cross", 0.1), ("no locality", 1 - 1 / NODES):
        far = scattered(nodes, (NODES - 1) * nodes, int(share * entries))
        halo, far.indices = np.unique(far.indices, return_inverse=True)
        far = sp.csr_array((far.data, far.indices, far.indptr), (nodes, len(halo)))
        yield f"degree 16, {name}", scattered(nodes, nodes, entries - far.nnz), far


def model(args: argparse.Namespace, folder: Path) -> Iterator[str]:
    """The stages of a distributed plan: pack, own entries beside the exchange, foreign entries."""
    network = tw.describe_target("cluster")
    levels = [(48 << 10, 128), (2 << 20, 42), (4 << 20, 11), (4 << 30, 3)]
    node: dict[str, Any] = tw.describe_target() | {"name": "server", "tiles": 64}
    node["memory"] = [{"bytes": size, "rate": rate} for size, rate in levels]
    (folder / "node.json").write_text(json.dumps(node))
    memory_rate = node["tiles"] * levels[-1][1] * node["hertz"]
    rows = [("graph", "rows", "a node receives", "exchange", "kernels", "product", "a node holds")]
    for name, own, far in node_shares(100 * args.entries // NODES):
        far = far[np.diff(far.indptr) > 0]
        near, late = (
            tw.plan_matmul(w, N, dtype="f32", target=folder / "node.json").report()
            for w in (own, far)
        )
        halo = far.shape[1] * ROW_BYTES
        sending = halo / (network["exchange_rate"] * network["hertz"])
        first, last = near["predicted_seconds"], late["predicted_seconds"]
        barriers = 3 * network["barrier_cycles"] / network["hertz"]
        seconds = 2 * halo / memory_rate + max(sending, first) + last + barriers
        held = 2 * (own.shape[0] * ROW_BYTES + halo) + near["plan_bytes"] + late["plan_bytes"]
        times = (f"{1e3 * t:.1f} ms" for t in (sending, first + last, seconds))
        sizes = f"{NODES * own.shape[0] / 1e6:.0f} million", f"{halo / 1e6:.1f} MB"
        rows.append((name, *sizes, *times, f"{held / 1e9:.1f} GB"))
    yield table(*rows)


SECTIONS = {section.__name__: section for section in (exchange, speed, memory, model)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"{', '.join(SECTIONS)}; all by default")
    parser.add_argument("--graphs", type=Path, nargs="+", metavar="FOLDER", help="else generated")
    parser.add_argument("--parts", type=int, nargs="+", default=[4, 16])
    parser.add_argument(
        "--entries", type=int, default=10**7, help="of the mesh; the model has a hundred times more"
    )
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the tables in this page")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    for name in args.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as folder:
            text = "\n\n".join(SECTIONS[name](args, Path(folder)))
        print(text, end="\n\n", flush=True)
        if args.write:
            report.put(args.write, f"ranks.py {name}", text)


if __name__ == "__main__":
    main()
