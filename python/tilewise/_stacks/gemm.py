"""Dense x dense, over stacks of matrices."""

from typing import Any

from .. import _core
from .._dense import Array, as_number, floats_alike, hand_back, is_tensor
from .._plan import Plan, TargetLike, open_target
from .operands import apart, broadcast, stack_in


def _product_in(out: Any, a: Array, b: Array, like: Any) -> Array:
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    return stack_in(out, batch + a.shape[-2:-1] + b.shape[1:][-1:], like, a, b)


def multiply_dense(
    a: Any, b: Any, out: Any, alpha: float, beta: float, plan: "_core.Plan | None" = None
) -> Any:
    alpha, beta = as_number(alpha, "alpha"), as_number(beta, "beta")
    if beta and out is None:
        raise ValueError("beta scales what out holds, so it needs out")
    left, right = floats_alike(a=a, b=b)
    like = None if left is a and right is b else b if is_tensor(b) else a
    c = _product_in(out, left, right, like)
    if out is not None:
        left, right = apart(left, c), apart(right, c)
    _core.gemm(left, right, c, alpha, beta, plan)
    result = hand_back(c, out, like)
    return result[()] if result is c and out is None and not c.ndim else result


class GemmPlan(Plan):
    """A product of dense stacks, for operands of fixed shapes, types and strides."""

    def __call__(
        self, a: Any, b: Any, *, out: Any = None, alpha: float = 1.0, beta: float = 0.0
    ) -> Any:
        """alpha * a @ b + beta * out, for operands like the planned ones."""
        return multiply_dense(a, b, out, alpha, beta, self._handle)


def plan_gemm(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    target: TargetLike = "host",
    strategy: str | None = None,
    trace: bool = False,
) -> GemmPlan:
    """Plans `matmul(a, b, out=out)` for dense operands like these, whose values are not read.

    `strategy` pins "lanes", "tiles", "dots" or "packed".
    """
    left, right = floats_alike(a=a, b=b)
    c = _product_in(out, left, right, None)
    return GemmPlan(_core.plan_gemm(left, right, c, open_target(target), strategy, trace))
