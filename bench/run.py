"""Times whole jobs and single kernels against the fastest library that is installed."""

import argparse
import math
import statistics
import time
import warnings
from pathlib import Path

import numpy as np

import results
from case import OURS, Case, burst
from matrices import Source
from results import Result, Suite
from suites import JOBS, KERNELS

SUITES = {suite.__name__: suite for suite in JOBS | KERNELS}
PEERS_TOLERANCE = 1e-3
OUT_OF_THE_RACE = 2.5  # times the fastest peer's time


def check(case: Case) -> None:
    for name, call in case.calls.items():
        result = np.asarray(call()) if name == OURS else case.part(call())
        tolerance = max(case.tolerance, PEERS_TOLERANCE * (name != OURS))
        if not np.linalg.norm(result - case.expected) <= tolerance * np.linalg.norm(case.expected):
            raise SystemExit(f"{name} is wrong on {case.name}")


def measure(case: Case, rounds: int, pause: float) -> Result:
    """The libraries take turns, and each keeps its shortest call."""
    check(case)
    best = dict.fromkeys(case.calls, math.inf)
    for _ in range(rounds):
        bar = OUT_OF_THE_RACE * min(best[name] for name in best if name != OURS)
        for name, call in case.calls.items():
            if name == OURS or best[name] <= bar:
                time.sleep(pause)
                best[name] = min(best[name], burst(call, case.turn))
    slowest_first = sorted(best, key=best.__getitem__, reverse=True)
    seconds = {name.partition(":")[0]: best[name] for name in slowest_first}
    return Result(case.name, seconds, case.work, case.unit)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; all by default"
    )
    for name, kind, word, meaning in (
        ("--layers", Path, "FOLDER", "pruned layers; else generated"),
        ("--graphs", Path, "FOLDER", "graphs; else generated"),
        ("--models", str, "NAME", "Hugging Face models or their folders; else five public ones"),
    ):
        parser.add_argument(name, type=kind, nargs="+", default=[], metavar=word, help=meaning)
    parser.add_argument("--only", default="", help="cases whose name holds this")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each library takes")
    parser.add_argument(
        "--pause",
        type=float,
        default=0.1,
        help="seconds between turns, for idle thread pools to stop spinning",
    )
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="keep the results there, for report.py to draw"
    )
    parser.add_argument("--machine", help="its name in that file; else the processor's")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def main() -> None:
    args, ran = parse_arguments(), False
    warnings.simplefilter("ignore")  # PyTorch's, on sparse tensors and on tracing
    source = Source(args.layers, args.graphs, args.models, args.only)
    for name in args.suites or SUITES:
        suite, start, cases = SUITES[name], time.perf_counter(), []
        for case in suite(source):
            if args.only in case.name:
                cases.append(r := measure(case, args.rounds, args.pause))
                ours = f"{1e3 * r.seconds[OURS]:8.3f} ms"
                print(f"{r.speedup:6.2f}x {r.peer:17} {ours}  {r.name}", flush=True)
        if not cases:
            continue
        ran, mean = True, statistics.geometric_mean(r.speedup for r in cases)
        print(f"{name}: {mean:.2f}x, in {time.perf_counter() - start:.0f} s\n", flush=True)
        if args.save:
            done = Suite((JOBS | KERNELS)[suite], "jobs" if suite in JOBS else "kernels", cases)
            results.save(args.save, results.machine(args.machine), name, done, list(SUITES))
    if not ran:
        raise SystemExit("no case was run")


if __name__ == "__main__":
    main()
