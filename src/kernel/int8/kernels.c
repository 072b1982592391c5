/* The int8 kernels of one instruction set and extension: their descriptors and their set. */
#include "kernel/int8/quantize.h"
#include "kernel/spmm/wide.h"

#define NAMED(prefix, name) prefix##name
#define SET_OF(name) NAMED(tw_int8_, name)
#define QUOTED(name) #name
#define NAME_OF(name) QUOTED(name)
extern const tw_int8_set SET_OF(TW_INT8_NAME);

#define INT8(name, packed, word, height, most, ...)                                                \
    WIDE_SWEEP(name, packed, height, most)                                                         \
    static const tw_kernel name = {.set = &TW_SYMBOL(tw_set),                                      \
                                   .int8 = &SET_OF(TW_INT8_NAME),                                  \
                                   .features = TW_INT8_NEEDS,                                      \
                                   .types = {TW_I8, TW_U8, TW_I32, TW_F32},                        \
                                   .format = TW_FORMAT_##packed,                                   \
                                   .family = (word),                                               \
                                   .rows = (height),                                               \
                                   .unit = LANES,                                                  \
                                   .units = (most),                                                \
                                   .index_bytes = WIDE_INDEX_BYTES(TW_FORMAT_##packed, height),    \
                                   .spmm = sweep_##name,                                           \
                                   __VA_ARGS__}

/* A run of four columns is one entry to these, as a word is one element of B. */
#define RUNS .run = TW_DOT_TERMS, .terms = 1, .index_unit = WIDE_INDEX_UNIT
INT8(sparse_2, paired, "sparse", 2, STRIP_VECTORS, RUNS);
INT8(sparse_4, sparse, "sparse", 4, 2, RUNS);
INT8(sparse_8, sparse, "sparse", 8, 1, RUNS);
INT8(dense_4, dense, "dense", 4, VECTOR_REGISTERS / 8, RUNS);

INT8(gathered_2, gathered, "gathered", 2, STRIP_VECTORS, .run = 1, .terms = TW_DOT_TERMS,
     .index_unit = VECTOR_BYTES);

const tw_int8_set SET_OF(TW_INT8_NAME) = {
    .name = NAME_OF(TW_INT8_NAME),
    .features = TW_INT8_NEEDS,
    .offset = DOT_OFFSET,
    .cost = DOT_COST,
    .complements = DOT_COMPLEMENTS,
    .spmm = (const tw_kernel *const[]){&sparse_2, &sparse_4, &sparse_8, &dense_4, &gathered_2,
                                       NULL},
    .extend_ranges = extend_ranges,
    .choose_scales = choose_scales,
    .quantize = quantize,
};
