/* The one table of kernels: a set for each instruction set and type that the build compiles. */
#include <stdio.h>

#include "base/sizes.h"
#include "kernel/kernel.h"

#if defined(TW_X86_KERNELS)
#define EACH_ISA(X) X(avx512) X(avx2) X(portable)
#elif defined(TW_ARM_KERNELS)
#define EACH_ISA(X) X(neon) X(portable)
#else
#define EACH_ISA(X) X(portable)
#endif

#define DECLARE(isa) extern const tw_kernel_set tw_set_##isa##_f32, tw_set_##isa##_f64;
EACH_ISA(DECLARE)

#define LIST(isa) &tw_set_##isa##_f32, &tw_set_##isa##_f64,
static const tw_kernel_set *const sets[] = {EACH_ISA(LIST)};

/* Products narrower than an AVX-512 vector do as well or better on AVX2's kernels. */
static bool serves(const tw_kernel_set *set, tw_isa isa) {
    return set->isa == isa || (isa == TW_ISA_avx512 && set->isa == TW_ISA_avx2);
}

const tw_kernel *tw_kernel_at(tw_isa isa, tw_dtype dtype, bool samples, int i) {
    for (int s = 0; s < TW_COUNT_OF(sets); s++)
        if (sets[s]->dtype == dtype && serves(sets[s], isa))
            for (const tw_kernel *const *kernel = samples ? sets[s]->samplers : sets[s]->kernels;
                 *kernel; kernel++)
                if (i-- == 0)
                    return *kernel;
    return NULL;
}

const tw_kernel_set *tw_find_kernel_set(tw_isa isa, tw_dtype dtype) {
    int s = 0;
    while (sets[s]->isa != isa || sets[s]->dtype != dtype)
        s++;
    return sets[s];
}

const tw_fold_kernel *tw_find_fold_kernel(tw_isa isa, tw_dtype dtype, tw_reduce_op op) {
    for (int s = 0; s < TW_COUNT_OF(sets); s++)
        for (const tw_fold_kernel *const *fold = sets[s]->folds; sets[s]->isa == isa && *fold;
             fold++)
            if ((*fold)->dtype == dtype && (*fold)->op == op)
                return *fold;
    return NULL;
}

tw_kernel_name tw_name_kernel(const tw_kernel *kernel) {
    static const char *const families[TW_FAMILY_COUNT] = {"sparse", "dense", "direct", "window"};
    tw_kernel_name name;
    snprintf(name.text, sizeof name.text, "%s%s-%dx%d-%s", families[kernel->family],
             kernel->narrow && !kernel->window ? "-narrow" : "", kernel->rows,
             kernel->window ? kernel->window : kernel->unit * kernel->units,
             tw_isa_name(kernel->set->isa));
    return name;
}
