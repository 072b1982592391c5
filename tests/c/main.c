/* Runs one group of tests. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simd/isa.h"
#include "support.h"

enum { SKIPPED = 77 };

static const struct {
    const char *name;
    int (*run)(void);
} groups[] = {{"base", test_base},       {"sparse", test_sparse},     {"files", test_files},
              {"kernels", test_kernels}, {"matmul", test_matmul},     {"sampled", test_sampled},
              {"reduce", test_reduce},   {"cholesky", test_cholesky}, {"gemm", test_gemm},
              {"graph", test_graph},     {"arrays", test_arrays},     {"threads", test_threads},
              {"int8", test_int8}};

int main(int count, char **words) {
    const char *wanted = getenv("TILEWISE_ISA");
    tw_isa isa;
    if (wanted && tw_host_isa(&isa) == TW_OK && strcmp(wanted, tw_isa_name(isa)) != 0) {
        printf("skipped: this processor has no %s\n", wanted);
        return SKIPPED;
    }
    for (int i = 0; count == 2 && i < TW_COUNT_OF(groups); i++)
        if (strcmp(words[1], groups[i].name) == 0)
            return groups[i].run() != 0;
    fprintf(stderr, "usage: %s GROUP\n", words[0]);
    return EXIT_FAILURE;
}
