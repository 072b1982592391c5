/* The one table of kernels: a set for each instruction set and type that the build compiles. */
#include <stdio.h>

#include "base/sizes.h"
#include "kernel/bf16/widening.h"
#include "kernel/kernel.h"

#if defined(TW_X86_KERNELS)
#define EACH_ISA(X) X(avx512) X(avx2) X(portable)
#define EACH_INT8(X) X(avx512vnni) X(avxvnni) X(avx512) X(avx2) X(portable)
#elif defined(TW_ARM_KERNELS)
#define EACH_ISA(X) X(neon) X(portable)
#define EACH_INT8(X) X(neondot) X(neon) X(portable)
#else
#define EACH_ISA(X) X(portable)
#define EACH_INT8(X) X(portable)
#endif

#define DECLARE(isa) extern const tw_kernel_set tw_set_##isa##_f32, tw_set_##isa##_f64;
EACH_ISA(DECLARE)

#define LIST(isa) &tw_set_##isa##_f32, &tw_set_##isa##_f64,
static const tw_kernel_set *const sets[] = {EACH_ISA(LIST)};

#define DECLARE_INT8(name) extern const tw_int8_set tw_int8_##name;
EACH_INT8(DECLARE_INT8)

#define LIST_INT8(name) &tw_int8_##name,
static const tw_int8_set *const int8_sets[] = {EACH_INT8(LIST_INT8)}; /* the fastest first */

#if defined(TW_X86_KERNELS)
extern const tw_kernel_set tw_set_bf16_spmm, tw_set_bf16_sddmm;
extern const tw_widening_kernels tw_widening_bf16;
#endif

const tw_widening_kernels *tw_widening_for(__attribute__((unused)) const tw_kernel *kernel) {
#if defined(TW_X86_KERNELS)
    return kernel->types.b == TW_BF16 ? &tw_widening_bf16 : NULL;
#else
    return NULL;
#endif
}

/* NULL, or the kernels that take bf16 as it is. */
static const tw_kernel *const *bf16_kernels(__attribute__((unused)) bool sddmm) {
#if defined(TW_X86_KERNELS)
    return sddmm ? tw_set_bf16_sddmm.sddmm : tw_set_bf16_spmm.spmm;
#else
    return NULL;
#endif
}

/* Every kernel whose features the CPU has: AVX2's often beat AVX-512's on narrow products. Portable
 * kernels serve only where there are no others. */
static bool matches(const tw_kernel *kernel, const tw_kernel_query *query) {
    return kernel->types.a == query->a && kernel->types.b == query->b &&
           !(kernel->features & ~query->features) && !kernel->features == !query->features;
}

/* The f32 kernels serve bf16 too, as packing widens it. */
const tw_kernel *tw_kernel_at(const tw_kernel_query *query, int i) {
    const tw_kernel_query widened = {query->features, TW_F32, TW_F32, query->sddmm};
    if (query->a == TW_BF16) {
        for (const tw_kernel *const *k = bf16_kernels(query->sddmm); k && *k; k++)
            if (matches(*k, query) && i-- == 0)
                return *k;
        query = &widened;
    }
    const bool int8 = query->a == TW_I8;
    for (int s = 0; s < (int8 ? TW_COUNT_OF(int8_sets) : TW_COUNT_OF(sets)); s++) {
        const tw_kernel *const *k = int8           ? int8_sets[s]->spmm
                                    : query->sddmm ? sets[s]->sddmm
                                                   : sets[s]->spmm;
        for (; *k; k++)
            if (matches(*k, query) && i-- == 0)
                return *k;
    }
    return NULL;
}

const tw_int8_set *tw_best_int8_set(tw_features features) {
    return tw_kernel_at(&(tw_kernel_query){features, TW_I8, TW_U8, false}, 0)->int8;
}

const tw_kernel_set *tw_find_kernel_set(tw_isa isa, tw_dtype dtype) {
    int s = 0;
    while (sets[s]->isa != isa || sets[s]->dtype != dtype)
        s++;
    return sets[s];
}

const tw_fold_kernel *tw_find_fold_kernel(tw_isa isa, tw_dtype dtype, tw_reduce_op op) {
    if (dtype == TW_U64 && op != TW_MIN && op != TW_MAX) /* the same bits, as they wrap round */
        dtype = TW_I64;
    for (int s = 0; s < TW_COUNT_OF(sets); s++)
        for (const tw_fold_kernel *const *fold = sets[s]->folds; sets[s]->isa == isa && *fold;
             fold++)
            if ((*fold)->dtype == dtype && (*fold)->op == op)
                return *fold;
    return NULL;
}

tw_kernel_name tw_name_kernel(const tw_kernel *kernel) {
    tw_kernel_name name;
    snprintf(name.text, sizeof name.text, "%s-%dx%d-%s%s", kernel->family, kernel->rows,
             kernel->format == TW_FORMAT_window ? kernel->window : kernel->unit * kernel->units,
             kernel->int8 ? kernel->int8->name : tw_isa_name(kernel->set->isa),
             kernel->types.b == TW_BF16 ? "bf16" : "");
    return name;
}
