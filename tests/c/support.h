/* Seeded random operands between guard pages, and the checks that the groups of tests share. */
#ifndef TW_TESTS_SUPPORT_H
#define TW_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/sizes.h"
#include "tilewise.h"

int test_base(void), test_sparse(void), test_files(void), test_kernels(void), test_int8(void),
    test_matmul(void), test_sampled(void), test_reduce(void), test_cholesky(void), test_gemm(void),
    test_graph(void), test_arrays(void), test_threads(void);

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define OK(call) expect_status(call, TW_OK, "", __FILE__, __LINE__)
#define REFUSED(call, status, words) expect_status(call, status, words, __FILE__, __LINE__)
void expect_status(tw_status got, tw_status wanted, const char *words, const char *file, int line);

void seed(long value);
int64_t random_below(int64_t limit);
double random_real(void); /* in [-1, 1), and exact in f32 */

/* Memory that begins, or ends, at a page that may not be touched. */
typedef struct {
    char *data, *mapping;
    size_t mapped;
} guarded;
guarded guard(size_t bytes, bool at_end);
void unguard(guarded memory);

typedef enum { BY_ROWS, BY_COLUMNS, PADDED, REVERSED, MISALIGNED, LAYOUTS } layout;

/* A matrix of random values. Bytes between its elements hold a mark that free_matrix checks. */
typedef struct {
    tw_tensor tensor;
    guarded memory;
    size_t bytes;
} matrix;
matrix random_matrix(tw_dtype dtype, int64_t rows, int64_t columns, layout how);
void free_matrix(matrix *x);

/* A stack of matrices that are the rows of one, and the same memory as [items, rows, columns]. */
typedef struct {
    matrix flat;
    tw_tensor tensor;
} stack;
stack random_stack(tw_dtype dtype, int64_t items, int64_t rows, int64_t columns);

double get(const tw_tensor *x, int64_t row, int64_t column);
void put(const tw_tensor *x, int64_t row, int64_t column, double value);

typedef enum { UNIFORM, BANDED, POWER_LAW, HOLES, PATTERNS } pattern_kind;
tw_sparse *random_sparse(int64_t rows, int64_t columns, double density, pattern_kind kind);

/* From 32-bit CSR arrays of f64. */
tw_sparse *small_csr(int64_t rows, int64_t columns, const int32_t *pointers, const int32_t *indices,
                     const double *values);

/* C = A B, through a plan with these options, checked against a plain loop in f64. With
 * TW_RIGHT the library is given the transposed problem. Returns false if no plan fits the options.
 */
bool check_product(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                   const tw_epilogue *epilogue, const tw_matmul_options *options);

#endif
