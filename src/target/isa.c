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

static bool runs_here(tw_isa isa) {
#if defined(TW_X86_KERNELS)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); /* and so F16C */
    if (isa == TW_ISA_avx512)
        return avx2 && __builtin_cpu_supports("avx512f");
    if (isa == TW_ISA_avx2)
        return avx2;
#elif defined(TW_ARM_KERNELS)
    if (isa == TW_ISA_neon)
        return true;
#endif
    return isa == TW_ISA_portable;
}

bool tw_find_isa(const char *name, tw_isa *isa) {
    for (*isa = 0; name && *isa < TW_ISA_COUNT; ++*isa)
        if (strcasecmp(name, isas[*isa].name) == 0)
            return true;
    return false;
}

tw_isa tw_runnable_isa(tw_isa cap) {
    while (!runs_here(cap))
        cap--;
    return cap;
}

tw_status tw_host_isa(tw_isa *isa) {
    const char *name = getenv("TILEWISE_ISA");
    tw_isa cap = TW_ISA_COUNT - 1;
    if (name && *name && !tw_find_isa(name, &cap))
        return TW_FAIL(TW_ERROR_VALUE, "TILEWISE_ISA is \"%.40s\": use " TW_ISA_NAMES, name);
    *isa = tw_runnable_isa(cap);
    return TW_OK;
}
