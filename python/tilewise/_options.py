"""The options that the planner takes for either product."""

from typing import Any, TypedDict

from numpy.typing import DTypeLike

from . import _core
from ._dense import CODES, as_flag, float_dtype
from ._partition import as_partition, strips_code
from ._plan import TargetLike, open_target, pin


class Options(TypedDict, total=False):
    """Those from `block_size` on pin a choice, under the name that a report gives it."""

    target: TargetLike
    effort: str
    partials: DTypeLike | None
    memory_proportion: float | None
    reorder: bool
    trace: bool
    partition: Any
    block_size: int | None
    strips: str | None
    kernel: str | None
    passes: int | None
    n_split: int | None
    k_split: int | None
    bands: int | None
    panel: int | None
    block_rows: int | None


_COUNTS = "block_size", "passes", "n_split", "k_split", "bands", "panel", "block_rows"
_EFFORTS = {"estimate": _core.ESTIMATE, "measure": _core.MEASURE}


def translate(options: Options) -> tuple[Any, ...]:
    """For `_core`."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"there is no option {min(unknown)!r}: use {', '.join(Options.__annotations__)}"
        )
    given: dict[str, Any] = dict(options)
    effort, share = given.get("effort", "estimate"), given.get("memory_proportion")
    if effort not in _EFFORTS:
        raise ValueError(f'effort must be "estimate" or "measure", not {effort!r}')
    if share is not None and not 0 < share <= 1:
        raise ValueError(f"memory_proportion is {share}: give a share above 0 and at most 1")
    partials, strips, partition = map(given.get, ("partials", "strips", "partition"))
    return (
        open_target(given.get("target", "host")),
        _EFFORTS[effort],
        0 if partials is None else CODES[float_dtype(partials, "partials")],
        share or 0.0,
        as_flag(given.get("reorder", True), "reorder"),
        as_flag(given.get("trace", False), "trace"),
        None if partition is None else as_partition(partition),
        0 if strips is None else strips_code(strips),
        given.get("kernel"),
        *(pin(given.get(name), name) for name in _COUNTS),
    )
