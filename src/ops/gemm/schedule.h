/* C = alpha A B + beta C over a broadcast batch: the canonical problem, and its schedule. */
#ifndef TW_OPS_GEMM_SCHEDULE_H
#define TW_OPS_GEMM_SCHEDULE_H

#include "kernel/bf16/widening.h"
#include "ops/gemm/compact.h"
#include "plan/schedule.h"

enum { TW_GEMM_A, TW_GEMM_B, TW_GEMM_C, TW_GEMM_OPERANDS };

/* What a schedule knows of an operand's type and strides, as bits. */
enum {
    TW_NATIVE = 1,      /* it has the arithmetic's type */
    TW_BY_ROWS = 2,     /* that, and each row is contiguous */
    TW_BY_COLUMNS = 4,  /* that, and each column is */
    TW_INTERLEAVED = 8, /* that, and the batch's inner loop is */
    TW_BROADCAST = 16,  /* along that loop */
    TW_IN_BF16 = 32,
    TW_SCATTERED = 64 /* few elements share a cache line */
};

/* It has no padding, so that it can be part of a key. */
typedef struct {
    int64_t m, n, k, items;
    tw_dtype dtype; /* the arithmetic's */
    int32_t layouts[TW_GEMM_OPERANDS];
} tw_gemm_problem;

typedef struct {
    tw_gemm_problem problem;
    tw_strided operands[TW_GEMM_OPERANDS];
    double alpha, beta;
    tw_nest items;
} tw_gemm_call;

/* A matrix in each lane; register tiles on operands in place; dot products; packed operands. */
typedef enum { TW_GEMM_LANES, TW_GEMM_TILES, TW_GEMM_DOTS, TW_GEMM_PACKED } tw_gemm_strategy;

/* A piece of work is one mc x nc block of C in each of `group` matrices. */
typedef struct {
    tw_gemm_strategy strategy;
    bool transposed; /* it computes C^T = B^T A^T, to which the sizes refer */
    int64_t mc, nc, kc, group;
} tw_gemm_config;

typedef struct {
    tw_schedule schedule;
    tw_gemm_problem problem; /* transposed, if the config says so */
    tw_gemm_config config;
    const tw_dense_kernels *kernels;
    /* What packs and multiplies A and B in slabs, and how many of their terms are in a lane. */
    const tw_dense_kernels *factors;
    int64_t terms;
    const tw_widening_kernels *widening; /* NULL, unless they are pairs */
    int64_t lanes, vector_bytes;
    int64_t row_blocks, column_blocks, grain;
} tw_gemm_schedule;

extern const tw_operation tw_gemm_operation;

tw_status tw_schedule_gemm(const tw_gemm_problem *problem, const tw_gemm_options *options,
                           tw_schedule **out);
void tw_run_gemm_task(tw_tile *tile, int64_t task);
int64_t tw_gemm_scratch_bytes(const tw_gemm_schedule *s);
tw_cycles tw_gemm_piece_cycles(const tw_gemm_schedule *s);

/* What a tile needs of one matrix's operands for a block of C. */
static inline int64_t tw_gemm_block_bytes(const tw_gemm_schedule *s, int64_t m, int64_t n) {
    return (s->problem.k * (m + n) + m * n) * (s->vector_bytes / s->lanes);
}

#endif
