/* The kernel table. Each subfolder holds one operation's microkernels and their descriptors. Its
 * .c files are compiled once per instruction set and real type, and set.c gathers them into a set.
 *
 * A kernel does not validate, allocate or start threads. It touches no byte outside the operands
 * described to it. Strides count bytes, and the caller's arrays need no alignment. */
#ifndef TW_KERNEL_KERNEL_H
#define TW_KERNEL_KERNEL_H

#include "kernel/attention/attention.h"
#include "kernel/dense/dense.h"
#include "kernel/graph/graph.h"
#include "kernel/int8/int8.h"
#include "kernel/pack/pack.h"
#include "kernel/reduce/reduce.h"
#include "kernel/sddmm/sddmm.h"
#include "kernel/spmm/csr.h"
#include "kernel/spmm/spmm.h"

struct tw_kernel_set {
    tw_isa isa;
    tw_dtype dtype;
    const tw_kernel *const *spmm, *const *sddmm; /* lists end with NULL */
    const tw_fold_kernel *const *folds;
    const tw_attention_kernel *attention;
    const tw_dense_kernels *dense;
    const tw_graph_kernel *graph;
    tw_pack_kernel *pack;
    tw_patch_kernel *pack_patches;
    tw_finite_kernel *all_finite;
    tw_store_kernel *store;
    tw_norm_kernel *norm;
    tw_divide_kernel *divide;
    tw_log1p_kernel *log1p;
    tw_axpy_kernel *axpy;
    tw_csr_kernel *csr_gather, *csr_scatter;
    tw_indices_kernel *indices_within;
    tw_pointers_kernel *pointers_ascend;
};

const tw_kernel_set *tw_find_kernel_set(tw_isa isa, tw_dtype dtype);

typedef struct {
    tw_features features; /* that the CPU has */
    tw_dtype a, b;
    bool sddmm; /* or else SpMM */
} tw_kernel_query;

/* Walks the table: the i-th kernel that matches, or NULL. */
const tw_kernel *tw_kernel_at(const tw_kernel_query *query, int i);

/* The fastest int8 kernels for a CPU's features. */
const tw_int8_set *tw_best_int8_set(tw_features features);

/* Format, register tile, instruction set: "sparse-2x32-avx2", "dense-narrow-24x4-avx2". */
typedef struct {
    char text[40];
} tw_kernel_name;
tw_kernel_name tw_name_kernel(const tw_kernel *kernel);

static inline int tw_real_bytes(const tw_kernel_set *set) {
    return set->dtype == TW_F32 ? 4 : 8;
}

static inline int tw_lanes_of(const tw_kernel_set *set) {
    return tw_isa_vector_bytes(set->isa) / tw_real_bytes(set);
}

#endif
