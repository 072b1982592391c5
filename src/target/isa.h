/* Instruction sets: which exist, and which this processor may run. */
#ifndef TW_TARGET_ISA_H
#define TW_TARGET_ISA_H

#include <stdbool.h>

#include "base/status.h"

typedef enum { TW_ISA_portable, TW_ISA_neon, TW_ISA_avx2, TW_ISA_avx512, TW_ISA_COUNT } tw_isa;

const char *tw_isa_name(tw_isa isa);
int tw_isa_vector_bytes(tw_isa isa);

#define TW_ISA_NAMES "avx512, avx2, neon or portable"

/* False if `name` is NULL, or none of those. */
bool tw_find_isa(const char *name, tw_isa *isa);

/* The best that the processor and the system support, up to `cap`. */
tw_isa tw_runnable_isa(tw_isa cap);

/* The best that runs here and that TILEWISE_ISA allows. */
tw_status tw_host_isa(tw_isa *isa);

#endif
