/* One instruction set's kernels for one real type, gathered from the subfolders. */
#include "kernel/kernel.h"
#include "simd/simd.h"

extern const tw_kernel *const TW_SYMBOL(tw_spmm)[], *const TW_SYMBOL(tw_sddmm)[];
extern const tw_fold_kernel *const TW_SYMBOL(tw_folds)[];
extern const tw_attention_kernel TW_SYMBOL(tw_attention);
extern const tw_dense_kernels TW_SYMBOL(tw_dense);
extern const tw_graph_kernel TW_SYMBOL(tw_graph);
tw_pack_kernel TW_SYMBOL(tw_pack);
tw_patch_kernel TW_SYMBOL(tw_pack_patches);
tw_finite_kernel TW_SYMBOL(tw_all_finite);
tw_store_kernel TW_SYMBOL(tw_store);
tw_norm_kernel TW_SYMBOL(tw_norm);
tw_divide_kernel TW_SYMBOL(tw_divide);
tw_log1p_kernel TW_SYMBOL(tw_log1p);
tw_axpy_kernel TW_SYMBOL(tw_axpy);
tw_csr_kernel TW_SYMBOL(tw_csr_gather), TW_SYMBOL(tw_csr_scatter);
tw_indices_kernel TW_SYMBOL(tw_indices_within);
tw_pointers_kernel TW_SYMBOL(tw_pointers_ascend);

const tw_kernel_set TW_SYMBOL(tw_set) = {
    .isa = TW_SIMD_ISA,
    .dtype = REAL_DTYPE,
    .spmm = TW_SYMBOL(tw_spmm),
    .sddmm = TW_SYMBOL(tw_sddmm),
    .folds = TW_SYMBOL(tw_folds),
    .attention = &TW_SYMBOL(tw_attention),
    .dense = &TW_SYMBOL(tw_dense),
    .graph = &TW_SYMBOL(tw_graph),
    .pack = TW_SYMBOL(tw_pack),
    .pack_patches = TW_SYMBOL(tw_pack_patches),
    .all_finite = TW_SYMBOL(tw_all_finite),
    .store = TW_SYMBOL(tw_store),
    .norm = TW_SYMBOL(tw_norm),
    .divide = TW_SYMBOL(tw_divide),
    .log1p = TW_SYMBOL(tw_log1p),
    .axpy = TW_SYMBOL(tw_axpy),
    .csr_gather = TW_SYMBOL(tw_csr_gather),
    .csr_scatter = TW_SYMBOL(tw_csr_scatter),
    .indices_within = TW_SYMBOL(tw_indices_within),
    .pointers_ascend = TW_SYMBOL(tw_pointers_ascend),
};
