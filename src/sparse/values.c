/* A matrix's values in a layout's order: zeros everywhere, and then each entry in its place. */
#include "format/arrays.h"
#include "kernel/bf16/widening.h"
#include "sparse/layout.h"
#include "tensor/element.h"
#include "thread/threads.h"

/* Fewer are placed before another thread would be awake. */
enum { ENTRIES_A_THREAD = 1 << 13 };

typedef struct {
    const tw_layout *layout;
    const void *from;
    tw_dtype dtype;
    const int64_t *origins;
    void *values;
} job;

static inline void scatter(const job j, tw_dtype place_type, tw_dtype given, tw_dtype wanted,
                           int thread, int team) {
    const void *places = j.layout->places;
    const int64_t count = tw_layout_places(j.layout), entries = j.layout->entries;
    if (count > entries) {
        for (int64_t i = tw_share(count, team, thread), end = tw_share(count, team, thread + 1);
             i < end; i++)
            tw_set_real(j.values, wanted, i, 0);
        tw_team_barrier(team);
    }
    for (int64_t i = tw_share(entries, team, thread), end = tw_share(entries, team, thread + 1);
         i < end; i++) {
        const double value = tw_get_real(j.from, given, j.origins ? j.origins[i] : i);
        tw_set_real(j.values, wanted, tw_get_index(places, place_type, i), value);
    }
}

static void pack_share(void *context, int thread, int team) {
    const job *j = context;
    const tw_dtype wanted = j->layout->config.kernel->types.a;
    if (j->layout->place_type == TW_I32 && j->dtype == TW_F32 && wanted == TW_F32)
        scatter(*j, TW_I32, TW_F32, TW_F32, thread, team);
    else if (j->layout->place_type == TW_I32 && j->dtype == TW_F64 && wanted == TW_F64)
        scatter(*j, TW_I32, TW_F64, TW_F64, thread, team);
    else
        scatter(*j, j->layout->place_type, j->dtype, wanted, thread, team);
}

bool tw_pack_values(const tw_layout *layout, const void *from, tw_dtype dtype,
                    const int64_t *origins, int threads, void *values) {
    const int64_t team = tw_min(threads, 1 + layout->entries / ENTRIES_A_THREAD);
    tw_team_run((int)team, pack_share, &(job){layout, from, dtype, origins, values});
    const tw_widening_kernels *widening = tw_widening_for(layout->config.kernel);
    return widening && widening->has_tiny(values, 1, 0, tw_layout_places(layout));
}

/* The layout's entries are the matrix's runs, in the same order. */
void tw_pack_int8(const tw_layout *layout, const tw_csr *csr, void *values) {
    const tw_kernel *kernel = layout->config.kernel;
    const tw_pattern *pattern = csr->pattern;
    const int run = kernel->run;
    int8_t *bytes = memset(values, 0, (size_t)(tw_layout_places(layout) * run));
    tw_int8_row *rows = tw_int8_rows_of(layout, values);
    for (int64_t row = 0, own = -1; row < pattern->rows; row++) {
        const int64_t first = pattern->pointers[row], end = pattern->pointers[row + 1];
        int32_t sum = 0, negative = 0;
        for (int64_t entry = first; entry < end; entry++) {
            const int8_t value = csr->quantized[entry];
            own += tw_begins_run(pattern, first, entry, run);
            bytes[tw_get_index(layout->places, layout->place_type, own) * run +
                  (pattern->indices[entry] & (run - 1))] = value;
            sum += value;
            negative += value < 0 ? value : 0;
        }
        rows[row] = (tw_int8_row){csr->scales[row], sum, kernel->int8->complements ? negative : 0};
    }
}
