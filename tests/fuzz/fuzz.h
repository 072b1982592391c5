/* libFuzzer targets. Each takes any bytes, and aborts unless the library either refuses them with a
 * message or makes of them something that holds together. */
#ifndef TW_TESTS_FUZZ_H
#define TW_TESTS_FUZZ_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tilewise.h"

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, tw_last_error());  \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

typedef struct {
    const uint8_t *bytes;
    size_t count;
} input;

void fuzz_matrix(input in), fuzz_target(input in), fuzz_findings(input in),
    fuzz_partition(input in), fuzz_arrays(input in), fuzz_blocks(input in), fuzz_edges(input in),
    fuzz_layers(input in), fuzz_stacks(input in);

/* 0 once the input has run out. */
int64_t next_byte(input *in);

/* Mostly small, sometimes negative, and sometimes near a power of two of any size. */
int64_t next_number(input *in);

/* Whether a call succeeded. A failure must have a message. */
bool accepted(tw_status status);

/* That the arrays are canonical and, for a small matrix, that a product with it is right. */
void check_matrix(const tw_sparse *a, const tw_matmul_options *options);

#endif
