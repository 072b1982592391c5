#include "sddmm/task.h"

#include "format/arrays.h"
#include "matmul/room.h"
#include "reduce/sums.h"

/* A kernel writes whole tiles: 8 steps of 2 vectors at most. */
enum { SPARE_RESULT_BYTES = 1024 };

/* After a product's scratch, in which X's block takes the place of the sums: a row of zeros that
 * packing adds, the list of X's rows, and the results. */
static int64_t list_offset(const tw_choice *choice) {
    return tw_scratch_size((choice->block_rows + 1) * choice->panel * tw_element_bytes(choice) +
                           TW_WINDOW_BYTES);
}

static int64_t results_offset(const tw_choice *choice) {
    return list_offset(choice) + tw_scratch_size(choice->block_rows * (int64_t)sizeof(int32_t));
}

int64_t tw_sampling_scratch_bytes(const tw_choice *choice, int64_t band_rows, int64_t results) {
    return tw_packed_bytes(choice, band_rows) + results_offset(choice) +
           tw_scratch_size(tw_max(results, TW_RESULTS_AT_ONCE) * tw_element_bytes(choice)) +
           SPARE_RESULT_BYTES;
}

int64_t tw_collecting_scratch_bytes(const tw_choice *choice) {
    return tw_summer_bytes(choice->kernel->set, TW_RESULTS_AT_ONCE, choice->n_split);
}

/* A group's results go row by row, as its rows often lie a power of two apart. Padding goes to a
 * sink, by arithmetic: a branch on it would be a toss of a coin. */
static inline void scatter(const char *from, size_t size, const void *origins, tw_dtype type,
                           bool padded, int64_t count, int64_t height, char *to) {
    double sink;
    const uintptr_t distance = (uintptr_t)to - (uintptr_t)&sink;
    for (int64_t r = 0; r < height; r++) {
#pragma GCC unroll 4
        for (int64_t i = r; i < count; i += height) {
            const int64_t entry = tw_get_index(origins, type, i);
            const uintptr_t kept = padded ? ~(uintptr_t)(entry >> 63) : UINTPTR_MAX;
            const uintptr_t place = (uintptr_t)&sink + ((distance + (size_t)entry * size) & kept);
            /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            memcpy((void *)place, from + (size_t)i * size, size);
        }
    }
}

/* Scales and rounds the results from the stream's place `first` on, and gives them to their
 * entries. */
static void hand_over(const tw_progress *p, const char *results, int64_t first, int64_t count) {
    enum { STAGED = 1024 };
    const tw_layout *layout = p->layout;
    const tw_kernel_set *set = layout->choice.kernel->set;
    const tw_dtype dtype = p->s->key.problem.output, type = layout->place_type;
    const size_t size = tw_dtype_size(dtype);
    const int64_t height = layout->choice.kernel->rows;
    double staged[STAGED];
    for (int64_t done = 0; done < count; done += STAGED) {
        const int64_t some = tw_min(STAGED, count - done);
        const char *from = results + done * tw_element_bytes(&layout->choice);
        if (dtype != set->dtype || !p->call->plain) {
            set->store(&(tw_storing){from, 0, 1, some, (char *)staged, dtype, 0, (int64_t)size,
                                     p->call->plain ? NULL : &p->call->finish});
            from = (const char *)staged;
        }
        const char *origins =
            (const char *)layout->places + (size_t)(first + done) * tw_dtype_size(type);
        if (size == 4 && type == TW_I32 && !tw_is_padded(layout))
            scatter(from, 4, origins, TW_I32, false, some, height, p->call->values);
        else if (size == 4 && type == TW_I32)
            scatter(from, 4, origins, TW_I32, true, some, height, p->call->values);
        else if (size == 2)
            scatter(from, 2, origins, type, true, some, height, p->call->values);
        else
            scatter(from, size, origins, type, true, some, height, p->call->values);
    }
}

static char *partials_at(const tw_progress *p, int64_t slice, int64_t place) {
    return p->tile->shared + slice * p->s->slot_bytes + place * tw_partial_bytes(p);
}

static void keep_partials(const tw_progress *p, const char *results, int64_t first, int64_t count) {
    static const tw_finish adding = {1, 1, -INFINITY, INFINITY, NULL, 0};
    const tw_choice *choice = &p->layout->choice;
    char *to = partials_at(p, p->slice % choice->n_split, first);
    const bool earliest = p->slice < choice->n_split && p->columns == 0;
    choice->kernel->set->store(&(tw_storing){results, 0, 1, count, to, p->s->key.problem.partials,
                                             0, tw_partial_bytes(p), earliest ? NULL : &adding});
    if (p->columns == 0)
        tw_note_written(p->tile, to, count * tw_partial_bytes(p));
}

/* X is read where it lies if the kernel can read whole vectors of it, or else needs none. */
static void find_x(tw_progress *p, const tw_block *block) {
    const tw_choice *choice = &p->layout->choice;
    const tw_kernel *kernel = choice->kernel;
    const tw_matmul_call *call = p->call;
    const int64_t *listed = tw_destinations_of(p->layout, block),
                  rows = block[1].first_piece - block->first_piece;
    const tw_dtype dtype = call->c->dtype;
    tw_sweep *sweep = &p->sweep;
    tw_note_exchange(p->tile, rows * p->panel.columns * (int64_t)tw_dtype_size(dtype));
    if (dtype == kernel->set->dtype && call->c_column == tw_element_bytes(choice) &&
        (kernel->family == TW_DIRECT || p->panel.columns % kernel->unit == 0)) {
        sweep->from = p->panel.c + (listed ? 0 : block->first_piece * call->c_row);
        sweep->from_row = call->c_row;
        sweep->row_map = listed;
        return;
    }
    int32_t *list = (int32_t *)(p->sums + list_offset(choice));
    for (int64_t i = 0; i < rows; i++)
        list[i] = (int32_t)(listed ? listed[i] : block->first_piece + i);
    const int64_t width = tw_round_up(p->panel.columns, kernel->unit);
    kernel->set->pack(&(tw_packing){p->panel.c, dtype, call->c_row, call->c_column,
                                    p->s->key.problem.m, list, rows, p->panel.columns, width,
                                    p->sums, 0});
    sweep->from = p->sums;
    sweep->from_row = width * tw_element_bytes(choice);
    sweep->row_map = NULL;
}

static void sample_block(tw_progress *p, const tw_block *block) {
    const tw_choice *choice = &p->layout->choice;
    const tw_kernel *kernel = choice->kernel;
    find_x(p, block);
    p->sweep.to = p->sums + results_offset(choice);
    p->sweep.prefetch = choice->prefetch;
    for (int64_t i = block->first_sweep; i < block[1].first_sweep; i++) {
        const tw_band_sweep *whole = tw_sweep_at(p->layout, i);
        tw_enter_sweep(p, whole);
        const uint32_t *steps = p->layout->steps.items;
        for (tw_band_sweep at[2] = {*whole, *whole}; at->first_group < whole[1].first_group;
             at[0] = at[1]) {
            do
                at[1].first_step += steps[at[1].first_group++];
            while (at[1].first_group < whole[1].first_group &&
                   (at[1].first_step + steps[at[1].first_group] - at->first_step) * kernel->rows <=
                       TW_RESULTS_AT_ONCE);
            p->sweep.stream = tw_stream_of(p->layout, at, NULL);
            if (p->careful)
                kernel->set->careful(kernel, &p->sweep);
            else
                kernel->sweep(&p->sweep);
            (p->s->adds ? keep_partials
                        : hand_over)(p, p->sweep.to, at->first_step * kernel->rows,
                                     (at[1].first_step - at->first_step) * kernel->rows);
        }
    }
}

static int64_t first_place(const tw_progress *p, const tw_part *part) {
    const tw_block *block = tw_block_at(p->layout, part->first_block);
    return tw_sweep_at(p->layout, block->first_sweep)->first_step * p->layout->choice.kernel->rows;
}

/* What a checked run does not see move: see operation.c. */
static void note_room(const tw_progress *p) {
    const tw_choice *choice = &p->layout->choice;
    const int64_t band = tw_widest_band(p->part->used, choice->bands);
    if (tw_has_caches(&p->s->schedule.target)) {
        tw_note_cached_room(p, band);
        return;
    }
    const tw_hand *hand = &p->part->hand;
    const int64_t row = p->columns * (int64_t)tw_dtype_size(p->s->key.problem.input);
    const int64_t results = p->s->adds ? 0 : first_place(p, p->part + 1) - first_place(p, p->part);
    tw_note_held(p->tile, (int64_t)tw_offset_bytes((double)hand->block_rows, (double)hand->blocks) +
                              (p->part[1].hand.first_piece - hand->first_piece) * row +
                              results * tw_partial_bytes(p));
    tw_note_scratch(p->tile, band * row);
}

void tw_sample_part(tw_progress *p) {
    tw_take_blocks(p, sample_block);
    if (p->tile->ledger && p->columns)
        note_room(p);
}

/* The tiles that sampled a part share out its results. */
void tw_collect_part(tw_progress *p) {
    const tw_choice *choice = &p->layout->choice;
    const int64_t slice = p->slice % choice->n_split, first = first_place(p, p->part);
    const int64_t all = first_place(p, p->part + 1) - first,
                  end = first + tw_share(all, choice->n_split, slice + 1);
    int64_t place = first + tw_share(all, choice->n_split, slice);
    if (place == end)
        return;
    tw_folder summer =
        tw_open_summer(p->tile, choice->kernel->set, TW_RESULTS_AT_ONCE, choice->n_split);
    for (int64_t count; place < end; place += count) {
        count = tw_min(TW_RESULTS_AT_ONCE, end - place);
        const tw_partial_rows rows = {partials_at(p, 0, place), p->s->key.problem.partials,
                                      choice->n_split, p->s->slot_bytes};
        hand_over(p, tw_sum_rows(p->tile, &summer, &rows, count), place, count);
        tw_note_held(p->tile, count * (int64_t)tw_dtype_size(p->s->key.problem.output));
    }
}
