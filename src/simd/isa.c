#include "simd/isa.h"

#include <stdlib.h>
#include <strings.h>

#if defined(TW_X86_KERNELS)
#include <cpuid.h>
#elif defined(TW_ARM_KERNELS)
#include <sys/auxv.h>
#endif

static const struct {
    const char *name;
    int vector_bytes;
    tw_features needs, extensions; /* single kernels may ask for the latter */
} isas[TW_ISA_COUNT] = {
    {"portable", 16, TW_NEEDS_portable, 0},
    {"neon", 16, TW_NEEDS_neon, TW_NEEDS_neondot},
    {"avx2", 32, TW_NEEDS_avx2, TW_NEEDS_avxvnni},
    {"avx512", 64, TW_NEEDS_avx512, TW_NEEDS_avx512vnni | TW_NEEDS_avxvnni | TW_NEEDS_avx512bf16}};

static tw_features cpu_features; /* that this build has kernels for */

/* Once, because CPUID traps under a hypervisor. The builtin also asks the operating system. */
__attribute__((constructor)) static void detect_features(void) {
#if defined(TW_X86_KERNELS)
    unsigned eax, ebx, ecx = 0, edx, extended = 0;
    __get_cpuid_count(7, 1, &extended, &ebx, &ecx, &edx);
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    __builtin_cpu_init();
    /* The bf16 kernels are priced at one dot product for each FMA, which is known only for Zen. */
    const bool bf16_pays = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
    cpu_features =
        (__builtin_cpu_supports("avx2") ? TW_CPU_AVX2 : 0) |
        (__builtin_cpu_supports("fma") ? TW_CPU_FMA : 0) | (ecx & bit_F16C ? TW_CPU_F16C : 0) |
        (__builtin_cpu_supports("avx512f") ? TW_CPU_AVX512F : 0) |
        (__builtin_cpu_supports("avx512bw") ? TW_CPU_AVX512BW : 0) |
        (__builtin_cpu_supports("avx512dq") ? TW_CPU_AVX512DQ : 0) |
        (__builtin_cpu_supports("avx512vnni") ? TW_CPU_AVX512VNNI : 0) |
        (bf16_pays ? TW_CPU_AVX512BF16 : 0) | (extended & bit_AVXVNNI ? TW_CPU_AVXVNNI : 0);
#elif defined(TW_ARM_KERNELS)
    cpu_features = TW_CPU_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? TW_CPU_DOTPROD : 0);
#endif
}

const char *tw_isa_name(tw_isa isa) {
    return isas[isa].name;
}

int tw_isa_vector_bytes(tw_isa isa) {
    return isas[isa].vector_bytes;
}

tw_features tw_usable_features(tw_isa isa) {
    return cpu_features & (isas[isa].needs | isas[isa].extensions);
}

bool tw_find_isa(const char *name, tw_isa *isa) {
    for (*isa = 0; name && *isa < TW_ISA_COUNT; ++*isa)
        if (strcasecmp(name, isas[*isa].name) == 0)
            return true;
    return false;
}

tw_isa tw_runnable_isa(tw_isa cap) {
    while (isas[cap].needs & ~cpu_features)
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
