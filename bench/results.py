"""The benchmark's results, and their file: a line of JSON for each case."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import tilewise as tw
from case import OURS


class Result(NamedTuple):
    name: str
    seconds: dict[str, float]  # by library
    work: float
    unit: str

    @property
    def peer(self) -> str:
        """The fastest."""
        return min(sorted(self.seconds.keys() - {OURS}), key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.seconds[self.peer] / self.seconds[OURS]


class Suite(NamedTuple):
    title: str
    chart: str  # "jobs" or "kernels"
    results: list[Result]


Machines = dict[str, dict[str, Suite]]


def machine(name: str | None = None) -> str:
    listed = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name, target = name or (listed[1] if listed else "Unnamed processor"), tw.describe_target()
    return f"{name}, {target['isa']}, {target['tiles']} threads"


def load(path: Path) -> Machines:
    machines: Machines = {}
    for record in map(json.loads, path.read_text().splitlines()):
        suites, name = machines.setdefault(record.pop("machine"), {}), record.pop("suite")
        suite = suites.setdefault(name, Suite(record.pop("title"), record.pop("chart"), []))
        suite.results.append(Result(**record))
    return machines


def save(path: Path, machine: str, name: str, suite: Suite, order: list[str]) -> None:
    """Replaces what the file has of this suite on this machine, and keeps the rest."""
    machines = load(path) if path.exists() else {}
    own = machines.get(machine, {}) | {name: suite}
    machines[machine] = {name: own[name] for name in order if name in own}
    records = (
        {"machine": machine, "suite": name, "title": title, "chart": chart}
        | r._asdict()
        | {"seconds": {library: float(f"{time:.4g}") for library, time in r.seconds.items()}}
        for machine, suites in machines.items()
        for name, (title, chart, results) in suites.items()
        for r in results
    )
    written = path.with_name(f"{path.name}.new")
    written.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    written.replace(path)
