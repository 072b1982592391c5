#include "support.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tensor/element.h"

enum { MARK = 0xff }; /* as an element, a NaN */

void expect_status(tw_status got, tw_status wanted, const char *words, const char *file, int line) {
    if (got != wanted || (got != TW_OK && !strstr(tw_last_error(), words))) {
        print_error("%s:%d: status %d (%s), but wanted %d (%s)\n", file, line, got,
                    got == TW_OK ? "" : tw_last_error(), wanted, words);
        fail();
    }
}

void seed(long value) {
    srand48(value);
}

int64_t random_below(int64_t limit) {
    return lrand48() % limit;
}

double random_real(void) {
    return (double)random_below(1 << 24) / (1 << 23) - 1;
}

guarded guard(size_t bytes, bool at_end) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (bytes + page - 1) / page * page;
    char *mapping =
        mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(mapping != MAP_FAILED);
    assert_true(!inner || mprotect(mapping + page, inner, PROT_READ | PROT_WRITE) == 0);
    return (guarded){mapping + page + (at_end ? inner - bytes : 0), mapping, inner + 2 * page};
}

void unguard(guarded memory) {
    munmap(memory.mapping, memory.mapped);
}

static char *address_of(const tw_tensor *x, int64_t row, int64_t column) {
    return (char *)x->data + row * x->strides[0] + (x->rank > 1 ? column * x->strides[1] : 0);
}

double get(const tw_tensor *x, int64_t row, int64_t column) {
    return tw_get_number(address_of(x, row, column), x->dtype);
}

void put(const tw_tensor *x, int64_t row, int64_t column, double value) {
    if (tw_is_integer(x->dtype))
        tw_set_integer(address_of(x, row, column), x->dtype, (int64_t)value);
    else
        tw_set_numbers(address_of(x, row, column), x->dtype, 0, 1, &value);
}

matrix random_matrix(tw_dtype dtype, int64_t rows, int64_t columns, layout how) {
    const int64_t size = (int64_t)tw_dtype_size(dtype);
    const int64_t strides[LAYOUTS][2] = {[BY_ROWS] = {columns * size, size},
                                         [BY_COLUMNS] = {size, rows * size},
                                         [PADDED] = {(columns + 3) * size, size},
                                         [REVERSED] = {-2 * columns * size, -2 * size},
                                         [MISALIGNED] = {columns * size + 1, size}};
    const int64_t reach =
        rows && columns ? (rows - 1) * strides[how][0] + (columns - 1) * strides[how][1] : 0;
    matrix x = {.bytes = rows && columns ? (size_t)(llabs(reach) + size) : 0};
    x.memory = guard(x.bytes, random_below(2));
    memset(x.memory.data, MARK, x.bytes);
    x.tensor = tw_matrix_view(x.memory.data - tw_min(reach, 0), dtype, rows, columns);
    memcpy(x.tensor.strides, strides[how], sizeof strides[how]);
    for (int64_t i = 0; i < rows * columns; i++)
        put(&x.tensor, i / columns, i % columns, random_real());
    return x;
}

stack random_stack(tw_dtype dtype, int64_t items, int64_t rows, int64_t columns) {
    stack s = {.flat = random_matrix(dtype, items * rows, columns, (layout)random_below(LAYOUTS))};
    const tw_tensor *t = &s.flat.tensor;
    s.tensor = (tw_tensor){.data = t->data,
                           .dtype = dtype,
                           .rank = 3,
                           .shape = {items, rows, columns},
                           .strides = {rows * t->strides[0], t->strides[0], t->strides[1]}};
    return s;
}

void free_matrix(matrix *x) {
    for (int64_t row = 0; row < x->tensor.shape[0]; row++)
        for (int64_t column = 0; column < x->tensor.shape[1]; column++)
            memset(address_of(&x->tensor, row, column), MARK, tw_dtype_size(x->tensor.dtype));
    for (size_t i = 0; i < x->bytes; i++)
        if ((unsigned char)x->memory.data[i] != MARK)
            fail_msg("byte %zu, between a matrix's elements, was written", i);
    unguard(x->memory);
}

static double chance_of(pattern_kind kind, double density, double down, double across, int64_t row,
                        int64_t column) {
    switch (kind) {
    case BANDED: return fabs(down - across) < density / 2;
    case POWER_LAW: return density / (4 * sqrt(down * across) + 1e-3);
    case HOLES: return row % 5 == 1 || column % 7 == 3 || across > 0.9 ? 0 : density;
    default: return density;
    }
}

tw_sparse *random_sparse(int64_t rows, int64_t columns, double density, pattern_kind kind) {
    tw_tensor dense;
    OK(tw_tensor_create(TW_F64, 2, (int64_t[]){rows, columns}, &dense));
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            double chance = chance_of(kind, density, (double)row / (double)rows,
                                      (double)column / (double)columns, row, column);
            put(&dense, row, column, drand48() < chance ? random_real() : 0);
        }
    }
    tw_sparse *a = NULL;
    OK(tw_sparse_from_dense(&dense, &a));
    tw_tensor_free(&dense);
    return a;
}

tw_sparse *small_csr(int64_t rows, int64_t columns, const int32_t *pointers, const int32_t *indices,
                     const double *values) {
    tw_sparse *a = NULL;
    OK(tw_sparse_from_arrays(&(tw_sparse_arrays){TW_CSR, rows, columns, 0, 0, pointers[rows],
                                                 TW_I32, TW_F64, (void *)pointers, (void *)indices,
                                                 (void *)values},
                             NULL, &a));
    return a;
}
