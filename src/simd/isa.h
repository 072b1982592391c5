/* Instruction sets, and the CPU features that kernels need. An instruction set is a vector width
 * with a header in this folder. Features are independent bits. */
#ifndef TW_SIMD_ISA_H
#define TW_SIMD_ISA_H

#include <stdbool.h>

#include "base/status.h"

typedef uint64_t tw_features;
enum {
    TW_CPU_NEON = 1 << 0,
    TW_CPU_AVX2 = 1 << 1,
    TW_CPU_FMA = 1 << 2,
    TW_CPU_F16C = 1 << 3,
    TW_CPU_AVX512F = 1 << 4,
    TW_CPU_AVX512BW = 1 << 5,
    TW_CPU_AVX512DQ = 1 << 6,
    TW_CPU_AVX512VNNI = 1 << 7,
    TW_CPU_AVXVNNI = 1 << 8,
    TW_CPU_DOTPROD = 1 << 9,
    TW_CPU_AVX512BF16 = 1 << 10,
};

/* In ascending order of preference. */
typedef enum { TW_ISA_portable, TW_ISA_neon, TW_ISA_avx2, TW_ISA_avx512, TW_ISA_COUNT } tw_isa;
#define TW_ISA_NAMES "avx512, avx2, neon or portable"

/* What code compiled for each needs: see the flags in cmake/kernels.cmake. */
enum {
    TW_NEEDS_portable = 0,
    TW_NEEDS_neon = TW_CPU_NEON,
    TW_NEEDS_avx2 = TW_CPU_AVX2 | TW_CPU_FMA | TW_CPU_F16C,
    TW_NEEDS_avx512 = TW_NEEDS_avx2 | TW_CPU_AVX512F | TW_CPU_AVX512BW | TW_CPU_AVX512DQ,
    /* Extensions that the int8 and bf16 kernels are compiled for. */
    TW_NEEDS_neondot = TW_NEEDS_neon | TW_CPU_DOTPROD,
    TW_NEEDS_avxvnni = TW_NEEDS_avx2 | TW_CPU_AVXVNNI,
    TW_NEEDS_avx512vnni = TW_NEEDS_avx512 | TW_CPU_AVX512VNNI,
    TW_NEEDS_avx512bf16 = TW_NEEDS_avx512 | TW_CPU_AVX512BF16,
};

const char *tw_isa_name(tw_isa isa);
int tw_isa_vector_bytes(tw_isa isa);

/* False if `name` is NULL, or none of TW_ISA_NAMES. */
bool tw_find_isa(const char *name, tw_isa *isa);

/* This CPU's features that kernels may use when capped at `isa`. */
tw_features tw_usable_features(tw_isa isa);

/* The best instruction set that runs here, up to `cap`; and up to what TILEWISE_ISA names. */
tw_isa tw_runnable_isa(tw_isa cap);
tw_status tw_host_isa(tw_isa *isa);

#endif
