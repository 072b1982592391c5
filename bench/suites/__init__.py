"""A suite is a function that yields cases. Each is listed with the title of its row in a chart."""

from . import factors, models, networks, products, reductions, sampled, solvers

JOBS = {
    models.model: "Pruned models",
    models.model_int8: "Pruned models, int8",
    networks.gnn: "Graph network training",
    networks.edges: "Aggregation over new edges",
    solvers.solver: "Conjugate gradients, PageRank",
    products.oneshot: "One product from SciPy's arrays",
    solvers.kalman: "Stacks of Kalman filters",
}
KERNELS = {
    products.pruned: "Pruned layer, n = 256",
    products.linear: "Linear layer, 128 tokens",
    products.narrow: "Pruned layer, n = 1 to 49",
    products.block: "Blocks of 4 to 32",
    products.graph: "Graph, n = 32 to 128",
    products.spmv: "Graph times vector",
    sampled.sddmm: "SDDMM",
    sampled.attention: "Block-sparse attention",
    reductions.reduce: "Reductions",
    factors.gemm: "Dense products",
    factors.cholesky_stacks: "Cholesky, stacks",
    factors.cholesky: "Cholesky, one matrix",
    factors.trsv: "Triangular solve",
}
