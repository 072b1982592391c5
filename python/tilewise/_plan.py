"""What every operation's plans share: targets, threads, findings and reports."""

import json
import operator
import os
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from . import _core
from ._dense import Array

TargetLike: TypeAlias = str | os.PathLike[str]


def count_of(value: int, name: str, least: int = 0, bits: int = 63) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    count = operator.index(value)
    if not least <= count < 1 << bits:
        raise ValueError(f"{name} must be at least {least} and below 2^{bits}, not {count}")
    return count


def pin(value: int | None, name: str) -> int:
    """To the library, 0 is a choice left open."""
    return 0 if value is None else count_of(value, name, least=1)


def set_num_threads(threads: int) -> None:
    """Sets how many threads run plans, and how many later plans are made for. 0: the default."""
    _core.set_num_threads(count_of(threads, "threads", bits=31))


def get_num_threads() -> int:
    """How many threads run plans, and how many tiles the host has in new ones."""
    return _core.get_num_threads()


def open_target(target: TargetLike) -> "_core.Target":
    return _core.open_target(os.fsencode(target))


def describe_target(target: TargetLike = "host") -> dict[str, Any]:
    """The tiles, instruction set and memory levels of a target, as a target file holds them.

    `target` is "host", "ipu-mk2", "cluster" or the path of such a JSON file.
    """
    return dict(json.loads(_core.describe_target(open_target(target))))


def calibrate(path: str | os.PathLike[str], *, seconds: float = 30) -> None:
    """Times generated products for about `seconds`, and fits this machine's costs to them.

    It writes a target file, to be given as `target` or named in TILEWISE_CALIBRATION.
    """
    _core.check_destination(name := os.fsencode(path))
    _core.write_bytes(name, _core.describe_target(_core.calibrate(seconds)).encode())


def save_findings(path: str | os.PathLike[str]) -> None:
    """Writes which plans `effort="measure"` has found fastest, for `load_findings`."""
    _core.save_findings(os.fsencode(path))


def load_findings(path: str | os.PathLike[str]) -> None:
    """Adds a file's findings, for `effort="measure"` and `w @ b` to follow. Those of other
    machines are kept and unused. A damaged file raises ValueError, and changes nothing."""
    _core.load_findings(os.fsencode(path))


def clear_findings() -> None:
    """Forgets which plans `effort="measure"` has found fastest, and those that were loaded."""
    _core.clear_findings()


def planning_counts() -> dict[str, int]:
    """The schedules that were searched for, reused and measured so far, and the findings held."""
    return dict(
        zip(("searched", "reused", "measured", "findings"), _core.planning_counts(), strict=True)
    )


def run_checked(run: Callable[[Array], Any], tile_bytes: int | None) -> tuple[Any, dict[str, int]]:
    counts = np.array([pin(tile_bytes, "tile_bytes"), 0, 0], np.int64)  # a tw_check
    result = run(counts)
    return result, {"exchange_bytes": int(counts[1]), "peak_tile_bytes": int(counts[2])}


class Plan:
    """A problem cut over a target's tiles. It is immutable, and threads may share it."""

    def __init__(self, handle: "_core.Plan") -> None:
        self._handle = handle

    def _describe(self, notation: int) -> str:
        return _core.describe_plan(self._handle, notation)

    def report(self) -> dict[str, Any]:
        """The choices made and their predicted cost. `print(plan)` gives a summary."""
        return dict(json.loads(self._describe(_core.JSON)))

    def svg(self) -> str:
        """A picture of any pattern, and of the tiles' load at each stage."""
        return self._describe(_core.SVG)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a plan cannot be copied or pickled: keep what it was made from, and plan again"
        )

    def __str__(self) -> str:
        return self._describe(_core.TEXT).rstrip()
