#include "ops/sddmm/task.h"

#include "kernel/bf16/widening.h"
#include "ops/reduce/combine.h"
#include "tensor/element.h"

static int64_t stride_of(const tw_tensor *t, int axis) {
    return t->shape[axis] > 1 ? t->strides[axis] : (int64_t)tw_dtype_size(t->dtype);
}

tw_sddmm_call tw_sddmm_call_for(const tw_tensor *b, const tw_tensor *x, double scale,
                                char *results) {
    const int row = b->rank - 2, depth = b->rank - 1;
    return (tw_sddmm_call){{.n = b->shape[depth],
                            .batch = 1,
                            .b = b,
                            .b_row = stride_of(b, row),
                            .b_column = stride_of(b, depth)},
                           x->data,
                           stride_of(x, row),
                           stride_of(x, depth),
                           scale,
                           results};
}

/* After a product's scratch, in which X's block takes the place of the accumulators: a row of zeros
 * that packing adds, the list of X's rows, and the results. */
static int64_t list_offset(const tw_config *config) {
    return tw_scratch_size((config->block_rows + 1) * config->panel * tw_element_bytes(config) +
                           TW_WINDOW_BYTES);
}

static int64_t results_offset(const tw_config *config) {
    return list_offset(config) + tw_scratch_size(config->block_rows * (int64_t)sizeof(int32_t));
}

int64_t tw_sddmm_scratch_bytes(const tw_config *config, int64_t band_rows, int64_t results) {
    return tw_packed_bytes(config, band_rows) + results_offset(config) +
           tw_scratch_size(tw_max(results, TW_RESULTS_AT_ONCE) * tw_accumulator_bytes(config) +
                           TW_SLACK);
}

/* Padding is written to a sink without a branch, which would mispredict. */
static inline void scatter(const char *from, size_t size, const void *origins, tw_dtype type,
                           bool padded, int64_t count, char *to) {
    double sink;
    const uintptr_t distance = (uintptr_t)to - (uintptr_t)&sink;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        const int64_t entry = tw_get_index(origins, type, i);
        const uintptr_t kept = padded ? ~(uintptr_t)(entry >> 63) : UINTPTR_MAX;
        const uintptr_t place = (uintptr_t)&sink + ((distance + (size_t)entry * size) & kept);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        memcpy((void *)place, from + (size_t)i * size, size);
    }
}

/* Rounds the results from the stream's place `first` on, and gives them to their entries. */
static void scatter_results(const tw_loop *p, const char *results, int64_t first, int64_t count) {
    enum { STAGED = 1024 };
    const tw_layout *layout = p->layout;
    const tw_kernel_set *set = layout->config.kernel->set;
    const tw_dtype dtype = p->s->key.problem.output, type = layout->place_type;
    const size_t size = tw_dtype_size(dtype);
    char *to = ((const tw_sddmm_call *)p->tile->call)->results;
    double staged[STAGED];
    for (int64_t done = 0; done < count; done += STAGED) {
        const int64_t some = tw_min(STAGED, count - done);
        const char *from = results + done * tw_real_bytes(set);
        if (dtype != set->dtype) {
            set->store(
                &(tw_store_args){from, 0, 1, some, (char *)staged, dtype, 0, (int64_t)size, NULL});
            from = (const char *)staged;
        }
        const char *origins =
            (const char *)layout->places + (size_t)(first + done) * tw_dtype_size(type);
        if (size == 2 && type == TW_I32 && !layout->filled)
            scatter(from, 2, origins, TW_I32, false, some, to);
        else if (size == 4 && type == TW_I32)
            scatter(from, 4, origins, TW_I32, true, some, to);
        else if (size == 8)
            scatter(from, 8, origins, type, true, some, to);
        else if (size == 2)
            scatter(from, 2, origins, type, true, some, to);
        else
            scatter(from, 4, origins, type, true, some, to);
    }
}

static char *partials_at(const tw_loop *p, int64_t slice, int64_t place) {
    return p->tile->shared + slice * p->s->slot_bytes + place * tw_partial_bytes(p);
}

static void keep_partials(const tw_loop *p, const char *results, int64_t first, int64_t count) {
    static const tw_epilogue_args add = {.alpha = 1, .beta = 1, .min = -INFINITY, .max = INFINITY};
    const tw_config *config = &p->layout->config;
    char *to = partials_at(p, p->slice % config->n_split, first);
    const bool earliest = p->slice < config->n_split && p->columns == 0;
    config->kernel->set->store(&(tw_store_args){results, 0, 1, count, to,
                                                p->s->key.problem.partials, 0, tw_partial_bytes(p),
                                                earliest ? NULL : &add});
    if (p->columns == 0)
        tw_note_written(p->tile, to, count * tw_partial_bytes(p));
}

/* X is read in place if its rows are contiguous and of the kernel's type. */
static tw_sddmm_args arguments_for(const tw_loop *p, const tw_block *block) {
    const tw_sddmm_call *call = p->tile->call;
    const tw_config *config = &p->layout->config;
    const tw_kernel *kernel = config->kernel;
    const int64_t *listed = tw_destinations_of(p->layout, block),
                  rows = block[1].first_piece - block->first_piece;
    const tw_dtype dtype = p->call->b->dtype;
    const char *x = call->x + p->panel.column * call->x_column;
    tw_sddmm_args args = {
        .b = p->b,
        .x = x + (listed ? 0 : block->first_piece * call->x_row),
        .x_row = call->x_row,
        .row_map = listed,
        .scale = call->scale,
        .results = p->s->stores_in_place ? call->results : p->accumulators + results_offset(config),
        .prefetch = config->prefetch};
    tw_note_exchange(p->tile, rows * p->panel.columns * (int64_t)tw_dtype_size(dtype));
    if (dtype == kernel->types.a && call->x_column == tw_element_bytes(config))
        return args;
    int32_t *list = (int32_t *)(p->accumulators + list_offset(config));
    for (int64_t i = 0; i < rows; i++)
        list[i] = (int32_t)(listed ? listed[i] : block->first_piece + i);
    const int64_t width = tw_round_up(p->panel.columns, kernel->unit);
    kernel->set->pack(&(tw_pack_args){x, dtype, call->x_row, call->x_column, p->s->key.problem.m,
                                      list, rows, p->panel.columns, width, p->accumulators, 0,
                                      .cold = false});
    args.x = p->accumulators;
    args.x_row = width * tw_element_bytes(config);
    args.row_map = NULL;
    return args;
}

/* The reference path, for a B that is read in place but has other strides than were planned. */
static void sample_by_reference(const tw_sddmm_args *a, const tw_kernel *kernel) {
    const tw_dtype dtype = kernel->types.b;
    const uint32_t *index = a->stream.indices;
    for (int64_t group = 0, place = 0; group < a->stream.groups; group++) {
        const int64_t row = a->stream.rows[group];
        const char *x = a->x + (a->row_map ? a->row_map[row] : row) * a->x_row;
        place = a->starts ? a->starts[group] : place;
        for (const uint32_t *end = index + a->stream.steps[group]; index < end; index++) {
            const char *b = a->b.data + *index * a->b.row_stride;
            double sum = 0;
            for (int64_t j = 0; j < a->b.columns; j++)
                sum += tw_get_real(x, dtype, j) * tw_get_real(b + j * a->b.column_stride, dtype, 0);
            tw_set_real(a->results, kernel->types.c, place++, a->scale * sum);
        }
    }
}

static bool has_tiny_rows(const tw_widening_kernels *widening, const tw_sddmm_args *a,
                          int64_t rows) {
    if (!a->row_map)
        return widening->has_tiny(a->x, rows, a->x_row, a->b.columns);
    bool found = false;
    for (int64_t i = 0; i < rows; i++)
        found |= widening->has_tiny(a->x + a->row_map[i] * a->x_row, 1, 0, a->b.columns);
    return found;
}

static void sample_block(tw_loop *p, const tw_block *block) {
    const tw_kernel *kernel = p->layout->config.kernel;
    const uint32_t *steps = p->layout->steps.items;
    tw_sddmm_args args = arguments_for(p, block);
    /* A B that stays in place is not searched, as few of its rows may be needed. */
    const tw_widening_kernels *widening = tw_widening_for(kernel);
    const bool widens =
        widening && (!p->layout->config.packed ||
                     has_tiny_rows(widening, &args, block[1].first_piece - block->first_piece));
    for (int64_t i = block->first_sweep; i < block[1].first_sweep; i++) {
        const tw_band_sweep *whole = tw_sweep_at(p->layout, i);
        tw_enter_sweep(p, whole);
        for (tw_band_sweep at[2] = {*whole, *whole}; at->first_group < whole[1].first_group;
             at[0] = at[1]) {
            do
                at[1].first_step += steps[at[1].first_group++];
            while (at[1].first_group < whole[1].first_group &&
                   (at[1].first_step + steps[at[1].first_group] - at->first_step) * kernel->rows <=
                       TW_RESULTS_AT_ONCE);
            const int64_t first = at->first_step * kernel->rows;
            args.stream = tw_stream_of(p->layout, at, NULL);
            if (p->s->stores_in_place) {
                args.filled = p->layout->filled;
                args.first_place = first;
                args.starts = (const int32_t *)p->layout->places + at->first_group * kernel->rows;
            }
            if (p->reference)
                sample_by_reference(&args, kernel);
            else if (widening && (widens || p->has_tiny))
                widening->sddmm(kernel, &args);
            else
                kernel->sddmm(&args);
            if (!p->s->stores_in_place)
                (p->s->combines ? keep_partials : scatter_results)(
                    p, args.results, first, at[1].first_step * kernel->rows - first);
        }
    }
}

static int64_t first_place(const tw_loop *p, const tw_part *part) {
    const tw_block *block = tw_block_at(p->layout, part->first_block);
    return tw_sweep_at(p->layout, block->first_sweep)->first_step * p->layout->config.kernel->rows;
}

/* Tells a checked run what a scratchpad would hold: the offsets, the rows of X and the results. */
static void note_footprint(const tw_loop *p) {
    const tw_extent *extent = &p->part->extent;
    const int64_t row = p->columns * (int64_t)tw_dtype_size(p->s->key.problem.input);
    const int64_t results =
        p->s->combines ? 0 : first_place(p, p->part + 1) - first_place(p, p->part);
    tw_note_footprint(p,
                      (int64_t)tw_offset_bytes((double)extent->block_rows, (double)extent->blocks) +
                          (p->part[1].extent.first_piece - extent->first_piece) * row +
                          results * tw_partial_bytes(p));
}

/* In the combine stage, the tiles that sampled a part share out its results. */
typedef struct {
    const tw_loop *p;
    int64_t place, end;
} result_range;

static bool next_results(void *context, tw_partial_rows *rows) {
    const result_range *at = context;
    *rows = (tw_partial_rows){partials_at(at->p, 0, at->place), at->p->s->key.problem.partials,
                              at->p->layout->config.n_split, at->p->s->slot_bytes,
                              tw_min(TW_RESULTS_AT_ONCE, at->end - at->place)};
    return rows->columns > 0;
}

static void store_results(void *context, const char *sums, int64_t count) {
    result_range *at = context;
    scatter_results(at->p, sums, at->place, count);
    tw_note_held(at->p->tile, count * (int64_t)tw_dtype_size(at->p->s->key.problem.output));
    at->place += count;
}

void tw_run_sddmm_task(tw_tile *tile, int64_t task) {
    tw_loop p = tw_begin_task(tile, task);
    if (!p.combining) {
        tw_for_each_block(&p, sample_block);
        if (tile->audit && p.columns)
            note_footprint(&p);
        return;
    }
    const int64_t slices = p.layout->config.n_split, slice = p.slice % slices;
    const int64_t first = first_place(&p, p.part), all = first_place(&p, p.part + 1) - first;
    result_range own = {&p, first + tw_share(all, slices, slice),
                        first + tw_share(all, slices, slice + 1)};
    if (own.place < own.end)
        tw_combine(tile, &(tw_combine_call){next_results, store_results, &own});
}
