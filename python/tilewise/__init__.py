"""Planned linear algebra for the machine at hand.

>>> import numpy as np, tilewise as tw
>>> w = tw.SparseMatrix(np.array([[2.0, 0.0], [0.0, 3.0]]))
>>> w @ np.array([5.0, 7.0])
array([10., 21.])
"""

from . import _core
from ._attention import AttentionPlan, attention, attention_gradient, plan_attention
from ._core import LinAlgError
from ._epilogue import Norm
from ._graph import Graph, aggregate, graph_attention, graph_counts, set_graph_cache
from ._matmul import MatmulPlan, matmul, plan_matmul
from ._partition import PartitionScore, partition, score_partition, write_hypergraph
from ._plan import (
    Plan,
    calibrate,
    clear_findings,
    describe_target,
    get_num_threads,
    load_findings,
    planning_counts,
    save_findings,
    set_num_threads,
)
from ._reduce import (
    ReducePlan,
    balanced_reduction_cycles,
    plan_reduce,
    plan_reduce_many,
    reduce,
    reduce_many,
)
from ._reduction import Reduction
from ._sddmm import SddmmPlan, plan_sddmm, sddmm, softmax, softmax_gradient
from ._sparse import SparseMatrix, entry_positions, read, write
from ._stacks.cholesky import (
    CholeskyPlan,
    cho_inverse,
    cho_logdet,
    cho_solve,
    cholesky,
    cholesky_ex,
    inverse_positive,
    logdet,
    plan_cholesky,
    solve_positive,
    solve_triangular,
)
from ._stacks.gaussian import gaussian_logpdf, mahalanobis_squared
from ._stacks.gemm import GemmPlan, plan_gemm

__version__: str = _core.VERSION

__all__ = [
    "AttentionPlan",
    "CholeskyPlan",
    "GemmPlan",
    "Graph",
    "LinAlgError",
    "MatmulPlan",
    "Norm",
    "PartitionScore",
    "Plan",
    "ReducePlan",
    "Reduction",
    "SddmmPlan",
    "SparseMatrix",
    "aggregate",
    "attention",
    "attention_gradient",
    "balanced_reduction_cycles",
    "calibrate",
    "cho_inverse",
    "cho_logdet",
    "cho_solve",
    "cholesky",
    "cholesky_ex",
    "clear_findings",
    "describe_target",
    "entry_positions",
    "gaussian_logpdf",
    "get_num_threads",
    "graph_attention",
    "graph_counts",
    "inverse_positive",
    "load_findings",
    "logdet",
    "mahalanobis_squared",
    "matmul",
    "partition",
    "plan_attention",
    "plan_cholesky",
    "plan_gemm",
    "plan_matmul",
    "plan_reduce",
    "plan_reduce_many",
    "plan_sddmm",
    "planning_counts",
    "read",
    "reduce",
    "reduce_many",
    "save_findings",
    "score_partition",
    "sddmm",
    "set_graph_cache",
    "set_num_threads",
    "softmax",
    "softmax_gradient",
    "solve_positive",
    "solve_triangular",
    "write",
    "write_hypergraph",
]
