/* Cholesky factors of a stack by LAPACK, with the matrices shared out over threads. The routines
 * come from the caller, so that one build serves every library and both precisions. */
#include <stdlib.h>
#include <string.h>

enum { COLUMN_MAJOR = 102, LOWER = 122, VECTOR_BYTES = 64 };

typedef struct {
    char *from, *to;
    long count;
    int order, element_bytes;
} stack;

static size_t matrix_bytes(const stack *s) {
    return (size_t)s->order * (size_t)s->order * (size_t)s->element_bytes;
}

/* A single matrix gets the library's own threads. */
void factor_each(const stack *s, char triangle,
                 void (*potrf)(char *, const int *, void *, const int *, int *, size_t)) {
#pragma omp parallel for schedule(static) if (s->count > 1)
    for (long i = 0; i < s->count; i++) {
        const size_t at = (size_t)i * matrix_bytes(s);
        int info;
        potrf(&triangle, &s->order, memcpy(s->to + at, s->from + at, matrix_bytes(s)), &s->order,
              &info, 1);
    }
}

typedef void repack(int layout, int rows, int columns, void *matrices, int step, void *compact,
                    int compact_step, int format, int count);

/* MKL's compact routines interleave the matrices. Small groups keep that copy in the cache. */
void factor_compactly(const stack *s, int format, repack *pack,
                      void (*potrf)(int, int, int, void *, int, int *, int, int), repack *unpack) {
    const int n = s->order, group = VECTOR_BYTES / s->element_bytes;
#pragma omp parallel
    {
        void *compact = aligned_alloc(VECTOR_BYTES, (size_t)group * matrix_bytes(s));
#pragma omp for schedule(static)
        for (long first = 0; first < s->count; first += group) {
            char *matrices[2][VECTOR_BYTES];
            int size = 0, info;
            for (; size < group && first + size < s->count; size++) {
                matrices[0][size] = s->from + (size_t)(first + size) * matrix_bytes(s);
                matrices[1][size] = s->to + (matrices[0][size] - s->from);
            }
            pack(COLUMN_MAJOR, n, n, matrices[0], n, compact, n, format, size);
            potrf(COLUMN_MAJOR, LOWER, n, compact, n, &info, format, size);
            unpack(COLUMN_MAJOR, n, n, matrices[1], n, compact, n, format, size);
        }
        free(compact);
    }
}
