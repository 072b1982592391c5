/* Writes Matrix Market, as `real general` or `integer general`. Threads format consecutive blocks
 * of lines, and the calling thread writes them in order. */
#include <errno.h>

#include "base/memory.h"
#include "format/sparse.h"
#include "io/decimal.h"
#include "io/formats.h"
#include "tensor/element.h"
#include "tensor/tensor.h"
#include "thread/threads.h"

enum { MIN_BLOCK_LINES = 1 << 9, MAX_BLOCK_LINES = 1 << 13, MAX_BLOCKS = 16 };
enum { LINE_BYTES = 3 * (TW_MAX_DECIMAL + 1) };

typedef struct {
    const tw_pattern *pattern; /* NULL for an array, whose lines have no indices */
    tw_dtype dtype;
    const char *values;
    int64_t stride, count;
    int64_t first, block_lines; /* of the blocks being formatted */
    int blocks;
    char *text, *ends[MAX_BLOCKS];
} lines;

/* It may write past the digits, up to TW_MAX_DECIMAL bytes in all. */
static inline char *print_integer(char *text, int64_t value, bool is_signed) {
    enum { MAX_DIGITS = 20 };
    const bool negative = is_signed && value < 0;
    char digits[2 * MAX_DIGITS] = "", *end = digits + MAX_DIGITS, *first = end;
    for (uint64_t size = negative ? -(uint64_t)value : (uint64_t)value; size || first == end;
         size /= 10)
        *--first = (char)('0' + size % 10);
    *text = '-';
    return (char *)memcpy(text + negative, first, MAX_DIGITS) + (end - first);
}

static int64_t row_of(const tw_pattern *pattern, int64_t entry) {
    int64_t low = 0;
    for (int64_t high = pattern->rows; high - low > 1;) {
        const int64_t middle = low + (high - low) / 2;
        *(pattern->pointers[middle] <= entry ? &low : &high) = middle;
    }
    return low;
}

static char *format_lines(const lines *l, int64_t first, int64_t end, char *text) {
    const tw_pattern *pattern = l->pattern;
    for (int64_t i = first, row = pattern ? row_of(pattern, first) : 0; i < end; i++) {
        if (pattern) {
            while (pattern->pointers[row] <= i) /* which leaves it counting from 1 */
                row++;
            text = print_integer(text, row, true);
            *text++ = ' ';
            text = print_integer(text, pattern->indices[i] + 1, true);
            *text++ = ' ';
        }
        const char *value = l->values + i * l->stride;
        text = tw_is_integer(l->dtype)
                   ? print_integer(text, tw_get_integer(value, l->dtype), l->dtype != TW_U64)
                   : tw_print_real(text, tw_get_real(value, l->dtype, 0));
        *text++ = '\n';
    }
    return text;
}

static char *block_text(const lines *l, int block) {
    return l->text + block * l->block_lines * LINE_BYTES;
}

static void format_blocks(void *context, int thread, int team) {
    lines *l = context;
    for (int block = thread; block < l->blocks; block += team) {
        const int64_t first = l->first + block * l->block_lines;
        l->ends[block] =
            format_lines(l, first, tw_min(first + l->block_lines, l->count), block_text(l, block));
    }
}

static void put_lines(tw_sink *sink, lines l) {
    const int threads = (int)tw_min(tw_get_num_threads(), MAX_BLOCKS);
    l.block_lines = tw_min(tw_max(tw_ceil_div(l.count, threads), MIN_BLOCK_LINES), MAX_BLOCK_LINES);
    l.text = tw_allocate(tw_min(l.count, threads * l.block_lines), LINE_BYTES);
    if (!l.text && !sink->error)
        sink->error = ENOMEM;
    for (; l.first < l.count && !sink->error; l.first += threads * l.block_lines) {
        l.blocks = (int)tw_min(threads, tw_ceil_div(l.count - l.first, l.block_lines));
        tw_team_run(l.blocks, format_blocks, &l);
        for (int block = 0; block < l.blocks; block++)
            tw_put_bytes(sink, block_text(&l, block),
                         (size_t)(l.ends[block] - block_text(&l, block)));
    }
    free(l.text);
}

tw_status tw_write_sparse_mtx(tw_sink *sink, const tw_sparse *a) {
    const tw_csr *csr = tw_sparse_by_rows(a, false);
    if (!csr)
        return tw_null_status();
    const tw_pattern *pattern = csr->pattern;
    tw_put_text(sink, "%%%%MatrixMarket matrix coordinate real general\n");
    tw_put_text(sink, "%" PRId64 " %" PRId64 " %" PRId64 "\n", pattern->rows, pattern->columns,
                pattern->entries);
    put_lines(sink, (lines){pattern, csr->dtype, csr->values, (int64_t)tw_dtype_size(csr->dtype),
                            .count = pattern->entries});
    return TW_OK;
}

tw_status tw_begin_dense_mtx(tw_sink *sink, const tw_tensor *tensor) {
    if (tensor->rank > 2)
        return TW_FAIL(TW_ERROR_VALUE, "%s: Matrix Market cannot hold shape %s; use .npy",
                       sink->path, tw_show_shape(tensor->rank, tensor->shape).text);
    tw_put_text(sink, "%%%%MatrixMarket matrix array %s general\n",
                tw_is_integer(tensor->dtype) ? "integer" : "real");
    tw_put_text(sink, "%" PRId64 " %" PRId64 "\n", tensor->rank ? tensor->shape[0] : 1,
                tensor->rank == 2 ? tensor->shape[1] : 1);
    return TW_OK;
}

void tw_put_dense_mtx(tw_sink *sink, tw_dtype dtype, const char *elements, int64_t stride,
                      int64_t count) {
    put_lines(sink, (lines){NULL, dtype, elements, stride, .count = count});
}
