#include "target/isa.h"

#include <stdlib.h>
#include <strings.h>

static const struct {
    const char *name;
    int vector_bytes;
} isas[TW_ISA_COUNT] = {{"portable", 16}, {"neon", 16}, {"avx2", 32}, {"avx512", 64}};

const char *tw_isa_name(tw_isa isa) {
    return isas[isa].name;
}

int tw_isa_vector_bytes(tw_isa isa) {
    return isas[isa].vector_bytes;
}

bool tw_isa_runs_here(tw_isa isa) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == TW_ISA_avx512)
        return avx2 && __builtin_cpu_supports("avx512f");
    if (isa == TW_ISA_avx2)
        return avx2;
#elif defined(__aarch64__)
    if (isa == TW_ISA_neon)
        return true;
#endif
    return isa == TW_ISA_portable;
}

tw_status tw_host_isa(tw_isa *isa) {
    const char *cap = getenv("TILEWISE_ISA");
    int best = TW_ISA_COUNT - 1;
    while (cap && *cap && best >= 0 && strcasecmp(cap, isas[best].name) != 0)
        best--;
    if (best < 0)
        return TW_FAIL(TW_ERROR_VALUE,
                       "TILEWISE_ISA is \"%.40s\": use avx512, avx2, neon or portable", cap);
    while (!tw_isa_runs_here((tw_isa)best))
        best--;
    *isa = (tw_isa)best;
    return TW_OK;
}
