#include "ops/spmm/int8.h"

#include "tensor/element.h"

/* B is taken so many rows at a time. Unless it is in f32 with contiguous rows, they are first
 * converted into a buffer that stays in L1. */
enum { CHUNK_ROWS = 64 };

typedef struct {
    const tw_loop *p;
    int64_t column; /* in the panel */
    bool in_place;
    tw_float_strip floats;
    int32_t rows[CHUNK_ROWS];
    _Alignas(TW_CACHE_LINE) float staged[(CHUNK_ROWS + 1) * TW_MOST_INT8_STRIP + TW_SLACK];
} strip_reader;

static inline void stage_bytes(strip_reader *r, int64_t count, int64_t b_column) {
    const tw_loop *p = r->p;
    for (int64_t i = 0, columns = r->floats.columns; i < count; i++) {
        const uint8_t *restrict from =
            (const uint8_t *)p->b_origin + r->rows[i] * p->call->b_row + r->column * b_column;
        float *restrict to = &r->staged[i * p->layout->config.strip];
        for (int64_t j = 0; j < columns; j++)
            to[j] = from[j * b_column];
    }
}

/* Afterwards `rows` lists where the chunk's rows are in `floats`. */
static void fetch_chunk(strip_reader *r, int64_t count) {
    if (r->in_place)
        return;
    if (r->p->call->b->dtype != TW_U8)
        tw_pack_rows(r->p, r->rows, count, r->column, r->floats.columns, (char *)r->staged);
    else if (r->p->call->b_column == 1)
        stage_bytes(r, count, 1);
    else
        stage_bytes(r, count, r->p->call->b_column);
    for (int32_t i = 0; i < count; i++)
        r->rows[i] = i;
}

/* Over all of B's rows, so that no result depends on which of them a part uses. */
static void find_ranges(strip_reader *r, tw_column_ranges *ranges) {
    const tw_int8_set *set = r->p->layout->config.kernel->int8;
    const int64_t k = r->p->s->key.problem.k;
    if (r->in_place)
        set->extend_ranges(&r->floats, k, ranges);
    for (int64_t first = 0; !r->in_place && first < k; first += CHUNK_ROWS) {
        const int64_t count = tw_min(CHUNK_ROWS, k - first);
        for (int64_t i = 0; i < count; i++)
            r->rows[i] = (int32_t)(first + i);
        fetch_chunk(r, count);
        set->extend_ranges(&r->floats, count, ranges);
    }
}

/* The last four rows may reach past B's end. No entry meets those, so any row stands in for them.
 */
static void quantize_strip(strip_reader *r, const tw_column_ranges *ranges, char *to) {
    const tw_loop *p = r->p;
    const tw_kernel *kernel = p->layout->config.kernel;
    const int32_t *columns = tw_columns_of(p->layout, p->part);
    const int64_t at_once = CHUNK_ROWS / kernel->run, k = p->s->key.problem.k;
    for (int64_t first = 0; first < p->part->used; first += at_once) {
        int64_t count = 0;
        for (int64_t i = first; i < tw_min(first + at_once, p->part->used); i++) {
            const int64_t begin = (int64_t)columns[i] * kernel->run;
            for (int64_t row = begin; row < tw_min(begin + kernel->run, k); row++)
                r->rows[count++] = (int32_t)row;
        }
        fetch_chunk(r, count);
        for (; count % TW_DOT_TERMS; count++)
            r->rows[count] = r->rows[0];
        kernel->int8->quantize(&(tw_quantize_args){r->floats, r->rows, count, ranges, kernel->run,
                                                   to + first * p->b.row_stride, p->b.row_stride});
    }
}

/* A B of bytes is its own quantization: the range of 0 to 255 gives a scale of 1. */
static void quantize_panel(const tw_loop *p, float *scales, int32_t *zeros) {
    const tw_config *config = &p->layout->config;
    const tw_dtype dtype = p->call->b->dtype;
    strip_reader r;
    r.p = p;
    r.in_place = tw_has_float_rows(p);
    for (r.column = 0; r.column < p->panel.columns; r.column += config->strip) {
        const int64_t columns = tw_min(config->strip, p->panel.columns - r.column);
        r.floats = r.in_place
                       ? (tw_float_strip){p->b_origin + r.column * 4, p->call->b_row, columns}
                       : (tw_float_strip){(char *)r.staged, config->strip * 4, columns};
        tw_column_ranges ranges = {0};
        for (int64_t j = 0; dtype == TW_U8 && j < columns; j++)
            ranges.high[j] = UINT8_MAX;
        if (dtype != TW_U8)
            find_ranges(&r, &ranges);
        config->kernel->int8->choose_scales(&ranges, columns, scales + r.column, zeros + r.column);
        quantize_strip(&r, &ranges,
                       p->tile->scratch + r.column / config->strip * p->b.strip_stride);
    }
    tw_note_exchange(p->tile, p->part->used * config->kernel->run * p->panel.columns *
                                  (int64_t)tw_dtype_size(dtype));
}

static int64_t sums_in(const tw_loop *p, const tw_block *block) {
    return (block[1].first_piece - block->first_piece) * p->layout->config.panel;
}

static int64_t *totals_of(const tw_loop *p) {
    const tw_config *config = &p->layout->config;
    return (int64_t *)(p->accumulators +
                       config->block_rows * config->panel * tw_accumulator_bytes(config));
}

tw_rescale tw_begin_int8_block(tw_loop *p, const tw_block *block, const char *values) {
    const tw_config *config = &p->layout->config;
    float *scales = (float *)(p->accumulators - tw_column_scale_bytes(config));
    int32_t *zeros = (int32_t *)(scales + config->panel);
    if (p->packed_band < 0)
        quantize_panel(p, scales, zeros);
    p->packed_band = 0;
    if (config->long_sums)
        memset(totals_of(p), 0, (size_t)sums_in(p, block) * sizeof(int64_t));
    return (tw_rescale){tw_int8_rows_of(p->layout, values) + block->first_piece, scales, zeros};
}

void tw_carry_sums(const tw_loop *p, const tw_block *block, const tw_band_sweep *next) {
    const int64_t bands =
        TW_MOST_INT32_TERMS / (p->layout->widest_band * p->layout->config.kernel->run);
    if (next->band == 0 || next->band / bands == next[-1].band / bands)
        return;
    int32_t *sums = (int32_t *)p->accumulators;
    int64_t *totals = totals_of(p);
    for (int64_t i = 0, count = sums_in(p, block); i < count; i++) {
        totals[i] += sums[i];
        sums[i] = 0;
    }
}

static inline int64_t exact_sum(const tw_loop *p, const tw_rescale *by, int64_t i, int64_t j) {
    const int64_t at = i * p->layout->config.panel + j;
    return (p->layout->config.long_sums ? totals_of(p)[at] : 0) +
           ((const int32_t *)p->accumulators)[at] - by->rows[i].excess -
           (int64_t)by->zeros[j] * by->rows[i].sum;
}

void tw_rescale_long_sums(const tw_loop *p, const tw_block *block, const tw_rescale *by) {
    for (int64_t i = 0; i < block[1].first_piece - block->first_piece; i++)
        for (int64_t j = 0; j < p->panel.columns; j++)
            tw_set_real(p->accumulators, TW_F32, i * p->layout->config.panel + j,
                        (float)exact_sum(p, by, i, j) * by->rows[i].scale * by->scales[j]);
}

/* Every column has the same zero point. The compiler vectorises the usual case. */
void tw_store_exact_sums(const tw_loop *p, const tw_block *block, const tw_rescale *by, char *c,
                         int64_t c_row, int64_t c_column) {
    const tw_dtype dtype = p->s->key.problem.output;
    const int64_t columns = p->panel.columns;
    const bool usual = dtype == TW_I32 && c_column == sizeof(int32_t);
    for (int64_t i = 0; i < block[1].first_piece - block->first_piece; i++, c += c_row) {
        const uint32_t *sums = (const uint32_t *)p->accumulators + i * p->layout->config.panel;
        const uint32_t correction = (uint32_t)exact_sum(p, by, i, 0) - sums[0];
        for (int64_t j = 0; usual && j < columns; j++)
            memcpy(c + j * 4, &(uint32_t){sums[j] + correction}, 4);
        for (int64_t j = 0; !usual && j < columns; j++)
            tw_set_integer(c + j * c_column, dtype, exact_sum(p, by, i, j));
    }
}
