/* The file formats. Readers allocate as they read, and never trust a header's sizes. */
#ifndef TW_IO_FORMATS_H
#define TW_IO_FORMATS_H

#include <float.h>

#include "io/sink.h"
#include "io/source.h"

/* A file holds one of the two. The caller releases both, even if reading fails. */
typedef struct {
    tw_sparse *sparse;
    tw_tensor dense;
} tw_contents;

#define TW_NPY_MAGIC "\x93NUMPY"
#define TW_NO_BANNER                                                                               \
    "the banner is missing: Matrix Market begins with a line such as "                             \
    "\"%%%%MatrixMarket matrix coordinate real general\""

tw_status tw_read_mtx(tw_source *source, tw_contents *contents);
tw_status tw_read_smtx(tw_source *source, tw_contents *contents);
tw_status tw_read_npy(tw_source *source, tw_contents *contents); /* after the magic */

tw_status tw_write_sparse_mtx(tw_sink *sink, const tw_sparse *a);

/* A dense file is a header for a tensor's type and shape, and then its elements in any runs. */
typedef tw_status tw_begin_dense(tw_sink *sink, const tw_tensor *tensor);
typedef void tw_put_dense(tw_sink *sink, tw_dtype dtype, const char *elements, int64_t stride,
                          int64_t count);
tw_begin_dense tw_begin_npy, tw_begin_dense_mtx;
tw_put_dense tw_put_npy, tw_put_dense_mtx;

typedef struct {
    tw_begin_dense *begin;
    tw_put_dense *put;
    bool by_columns; /* the elements are in the order of the transpose */
    bool gzipped;
} tw_file_kind;

/* From the name's ending or, for a stream that has none, from the tensor's rank. */
tw_status tw_kind_of_file(const char *path, int rank, tw_file_kind *kind);

static inline tw_status tw_check_empty_rows(const tw_source *source, int64_t rows,
                                            int64_t entries) {
    if (rows - TW_MAX_EMPTY_ROWS <= entries)
        return TW_OK;
    tw_set_source_error(
        source, "%" PRId64 " rows for %" PRId64 " entries is past the limit of %d empty rows", rows,
        entries, TW_MAX_EMPTY_ROWS);
    return TW_ERROR_LIMIT;
}

static inline tw_status tw_check_exact(const tw_source *source, int64_t whole, bool is_signed) {
    const bool negative = is_signed && whole < 0;
    const uint64_t size = negative ? -(uint64_t)whole : (uint64_t)whole;
    if (size >> DBL_MANT_DIG == 0 || size >> __builtin_ctzll(size) >> DBL_MANT_DIG == 0)
        return TW_OK;
    return TW_REFUSE(source,
                     "f64 cannot hold the integer %s%" PRIu64 "; save it as a real to round it",
                     negative ? "-" : "", size);
}

#endif
