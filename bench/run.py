"""Times tilewise against the fastest library at hand, and can write the manual's figures."""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import numpy as np

import factors
import networks
import products
import reductions
import report
import sampled
from case import OURS, Case, Result, burst
from matrices import generated, in_folder

SUITES = products.SUITES | sampled.SUITES | reductions.SUITES | factors.SUITES | networks.SUITES


def measure(case: Case, rounds: int, pause: float) -> Result:
    for name, call in case.calls.items():
        error = np.linalg.norm(np.asarray(call()) - case.expected)
        if not error <= (1e-5 if name == OURS else 1e-3) * np.linalg.norm(case.expected):
            raise SystemExit(f"{name} is wrong on {case.name}")
    best = dict.fromkeys(case.calls, 0.0)
    for _ in range(rounds):
        for name, call in case.calls.items():
            if name == OURS or best[name] <= 3 * min(t for n, t in best.items() if n != OURS):
                time.sleep(pause)
                best[name] = min(best[name] or np.inf, burst(call))
    ours = best.pop(OURS)
    peer = min(best, key=best.__getitem__)
    return Result(case.name, case.work / ours / 1e9, case.unit, peer, best[peer] / ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; all by default"
    )
    parser.add_argument(
        "--layers", type=Path, nargs="+", metavar="FOLDER", help="pruned layers; else generated"
    )
    parser.add_argument(
        "--graphs", type=Path, nargs="+", metavar="FOLDER", help="graphs; else generated"
    )
    parser.add_argument("--only", default="", help="cases whose name holds this")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each library takes")
    parser.add_argument(
        "--pause",
        type=float,
        default=0.1,
        help="seconds between turns, for idle thread pools to stop spinning",
    )
    parser.add_argument(
        "--write",
        type=Path,
        metavar="PAGE",
        help="put the table in this page, and the chart beside it",
    )
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}")
    warnings.simplefilter("ignore", UserWarning)  # PyTorch calls its sparse tensors beta

    def matrices(kind: str):
        folders = getattr(args, kind)
        return in_folder(folders) if folders else generated(kind)

    results: dict[str, list[Result]] = {}
    for suite in args.suites or SUITES:
        for case in SUITES[suite](matrices):
            if args.only in case.name:
                r = measure(case, args.rounds, args.pause)
                results.setdefault(suite, []).append(r)
                print(f"{r.speedup:6.2f}x {r.peer:13} {r.rate:6.1f} {r.unit}  {r.name}", flush=True)
        if suite in results:
            print(f"{suite}: {statistics.geometric_mean(r.speedup for r in results[suite]):.2f}x\n")
    if not results:
        raise SystemExit("no case was run")
    if args.write:
        report.write(args.write, results)


if __name__ == "__main__":
    main()
