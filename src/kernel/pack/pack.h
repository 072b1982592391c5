/* Packing B's rows into contiguous strips, and the prices of moving data in and out of scratch. */
#ifndef TW_KERNEL_PACK_PACK_H
#define TW_KERNEL_PACK_PACK_H

#include <stdbool.h>

#include "tilewise.h"

/* Spare bytes after each packed strip and after the accumulators, so that whole vectors may be
 * moved where rows are narrower. A strip of one column is followed by a window's worth of zeros. */
enum { TW_SLACK = 64, TW_WINDOW_BYTES = 256 };

/* A convolution's geometry, and its images' strides. */
typedef struct {
    int64_t input[TW_MAX_IMAGE_AXES], output[TW_MAX_IMAGE_AXES], kernel[TW_MAX_IMAGE_AXES];
    int64_t stride[TW_MAX_IMAGE_AXES], dilation[TW_MAX_IMAGE_AXES], padding[TW_MAX_IMAGE_AXES];
    int64_t channel_stride, pixel_stride[TW_MAX_IMAGE_AXES];
} tw_patches;

/* Row i of strip s goes to `to` + s * to_strip, plus i rows of `strip` elements. A row of zeros
 * follows the last. Spare columns are left finite if B's are. */
typedef struct {
    const char *b;
    tw_dtype dtype; /* B's */
    int64_t b_row, b_column, b_rows;
    const int32_t *rows; /* ascending */
    int64_t count, columns, strip;
    char *to;
    int64_t to_strip;
    bool cold; /* B comes from memory */
} tw_pack_args;

typedef void tw_pack_kernel(const tw_pack_args *args);
/* `b` is an image, and B is its patches from that of `first_column` on. */
typedef void tw_patch_kernel(const tw_pack_args *args, const tw_patches *patches,
                             int64_t first_column);
typedef bool tw_finite_kernel(const void *packed, int64_t count); /* false on Inf or NaN */

/* clang-format off */
#define TW_PACK_COSTS(X)                                                                           \
    X(MOVED_ROW,         "moved_row",     8.5)                                                     \
    X(MOVED_VECTOR,      "moved_vector",  0.55)                                                    \
    X(TRANSPOSED_VECTOR, "turned_vector", 5.5)                                                     \
    X(LISTED_ROW,        "listed_row",    300) /* a row that is stored or combined on its own */
/* clang-format on */

#endif
