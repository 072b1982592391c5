"""Reductions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import _core
from ._dense import Array, as_tensor, is_tensor, name_of
from ._plan import Plan, TargetLike, count_of, open_target, run_checked
from ._reduction import (
    Axis,
    Bound,
    Reduction,
    bind,
    bind_layouts,
    op_code,
    reduced_input,
    result_of,
    type_code,
)
from ._sparse import SparseMatrix, reduce_sparse

_ENDINGS = {None: 0, "destination": 1, "spread": 2}
_SMALL = 1 << 14  # elements: copying such a result is quicker than preparing a tensor for it


def _listed(reductions: Iterable[Reduction]) -> list[Reduction]:
    listed = list(reductions)
    if not all(isinstance(r, Reduction) for r in listed):
        raise TypeError("a job is a list of tilewise.Reduction")
    return listed


def _bind_and_run(reductions: list[Reduction], run: Callable[[list[Bound]], None]) -> list[Any]:
    """If the library refuses the job, inputs that may overlap their own outputs are copied."""
    job = [bind(r, reduced_input(r.x)) for r in reductions]
    try:
        run(job)
    except ValueError:
        near = [i for i, b in enumerate(job) if np.may_share_memory(b.x, b.out)]
        if not near:
            raise
        for i in near:
            job[i] = job[i]._replace(x=job[i].x.copy("K"))
        run(job)
    return list(map(result_of, reductions, job))


def reduce(
    x: Any,
    op: str = "sum",
    axis: Axis = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    dtype: Any = None,
    partials: Any = None,
    scale: float | None = None,
    update: bool = False,
) -> Any:
    """Reduces some axes of a NumPy array or a PyTorch tensor, with NumPy's conventions, or of a
    SparseMatrix, whose absent entries are zeros.

    `op` is sum, sum_squares, mean, prod, min, max, logsumexp, all or any. `dtype` is the result's
    type, and `partials` the one that terms are combined in. `scale` multiplies the result, or is
    added to a logsumexp. With `update` the result is combined with what `out` holds.
    """
    plain = update is False and type(keepdims) is bool and type(axis) is not bool
    if plain and out is None and dtype is None and partials is None and scale is None:
        result = _core.reduce_plainly(x, op_code(op), axis, keepdims)
        if result is not None:
            return result
        if is_tensor(x) and 0 < x.numel() <= _SMALL:
            result = _core.reduce_plainly(reduced_input(x), op_code(op), axis, keepdims)
            if result is not None:
                return as_tensor(np.asarray(result)).clone()  # in PyTorch's own memory
    r = Reduction(
        x,
        op,
        axis,
        keepdims=keepdims,
        out=out,
        dtype=dtype,
        partials=partials,
        scale=scale,
        update=update,
    )
    return reduce_many([r])[0]


def reduce_many(reductions: Iterable[Reduction]) -> list[Any]:
    """Runs some reductions as one job, which shares the threads out among them."""
    listed = _listed(reductions)
    dense = [r for r in listed if not isinstance(r.x, SparseMatrix)]
    results = iter(_bind_and_run(dense, lambda job: _core.reduce(list(job))))
    return [reduce_sparse(r) if isinstance(r.x, SparseMatrix) else next(results) for r in listed]


def _layouts(job: list[Bound]) -> list[Any]:
    return [
        (array.shape, array.strides, array.dtype) for bound in job for array in (bound.x, bound.out)
    ]


class ReducePlan(Plan):
    """A job of reductions, for inputs of fixed shapes and types. Inputs or outputs with other
    strides than were planned are planned anew at each call."""

    def __init__(
        self, reductions: Iterable[Reduction], options: tuple[Any, int, int], single: bool
    ) -> None:
        self._options, self._single = options, single
        self._reductions, job = [], []
        for r in _listed(reductions):
            r, bound = bind_layouts(r)
            job.append(bound)
            self._reductions.append(
                replace(r, placement=bound.placement, out_placement=bound.out_placement)
            )
        self._layouts = _layouts(job)
        super().__init__(_core.plan_reduce(list(job), *options))

    def _run_bound(self, job: list[Bound], counts: Array | None) -> None:
        for (shape, _, dtype), (planned_shape, _, planned) in zip(
            _layouts(job), self._layouts, strict=True
        ):
            if shape != planned_shape:
                raise ValueError(f"x has shape {shape}, but the plan is for {planned_shape}")
            if dtype != planned:
                raise TypeError(f"the plan is for {name_of(planned)}, not {name_of(dtype)}")
        as_planned = _layouts(job) == self._layouts
        if counts is not None and not as_planned:
            raise ValueError("a checked run needs operands with the planned strides")
        handle = self._handle if as_planned else _core.plan_reduce(list(job), *self._options)
        _core.run_reduce(list(job), handle, counts)

    def _run(self, inputs: Sequence[Any], out: Any, counts: Array | None) -> Any:
        outs = [None] * len(inputs) if out is None else [out] if self._single else list(out)
        if not len(inputs) == len(outs) == len(self._reductions):
            raise TypeError(
                f"the plan has {len(self._reductions)} reductions, "
                f"but got {len(inputs)} inputs and {len(outs)} outputs"
            )
        reductions = [
            replace(r, x=x, out=o) for r, x, o in zip(self._reductions, inputs, outs, strict=True)
        ]
        results = _bind_and_run(reductions, lambda job: self._run_bound(job, counts))
        return results[0] if self._single else results

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """A plan of several reductions takes an input for each. Its result and `out` are lists."""
        return self._run(inputs, out, None)

    def check(
        self, *inputs: Any, out: Any = None, tile_bytes: int | None = None
    ) -> tuple[Any, dict[str, int]]:
        """Runs tile by tile, with each tile's memory capped at `tile_bytes` or else the target's.

        Returns the result, and the bytes that were moved and held, to compare with `report()`.
        """
        return run_checked(lambda counts: self._run(inputs, out, counts), tile_bytes)


def ending_code(ending: str | None) -> int:
    if ending not in _ENDINGS:
        raise ValueError(f'ending must be None, "destination" or "spread", not {ending!r}')
    return _ENDINGS[ending]


def _options(
    target: TargetLike, middle_stages: int | None, ending: str | None
) -> tuple[Any, int, int]:
    middle = -1 if middle_stages is None else count_of(middle_stages, "middle_stages", bits=31)
    return open_target(target), middle, ending_code(ending)


def plan_reduce(
    x: Any,
    op: str = "sum",
    axis: Axis = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    dtype: Any = None,
    partials: Any = None,
    scale: float | None = None,
    update: bool = False,
    placement: Any = None,
    out_placement: Any = None,
    target: TargetLike = "host",
    middle_stages: int | None = None,
    ending: str | None = None,
) -> ReducePlan:
    """Plans `reduce` for arrays like `x` and `out`, whose values it ignores.

    A tuple for `x` is the shape of a row-major array of `dtype`, or else of f32. `Reduction`
    explains placements. `middle_stages` and `ending` ("destination" or "spread") pin those choices.
    """
    r = Reduction(
        x,
        op,
        axis,
        keepdims=keepdims,
        out=out,
        dtype=dtype,
        partials=partials,
        scale=scale,
        update=update,
        placement=placement,
        out_placement=out_placement,
    )
    return ReducePlan([r], _options(target, middle_stages, ending), single=True)


def plan_reduce_many(
    reductions: Iterable[Reduction],
    *,
    target: TargetLike = "host",
    middle_stages: int | None = None,
    ending: str | None = None,
) -> ReducePlan:
    """Plans `reduce_many`, as `plan_reduce` does `reduce`."""
    return ReducePlan(reductions, _options(target, middle_stages, ending), single=False)


def balanced_reduction_cycles(
    tiles: int,
    values: int,
    op: str = "sum",
    *,
    partials: Any = "f32",
    update: bool = False,
    target: TargetLike = "host",
) -> dict[str, float]:
    """The modelled `exchange` and `compute` when `tiles` tiles each hold `values` partial results
    of the same outputs, and each takes an equal share of them."""
    exchange, compute = _core.balanced_reduction_cycles(
        open_target(target),
        op_code(op),
        type_code(partials, "partials"),
        count_of(tiles, "tiles"),
        count_of(values, "values"),
        update,
    )
    return {"exchange": exchange, "compute": compute}
