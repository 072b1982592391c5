/* The file formats. Readers allocate in step with what they have read, never on a header's word. */
#ifndef TW_IO_FORMATS_H
#define TW_IO_FORMATS_H

#include "io/sink.h"
#include "io/source.h"

/* What a file holds: one of the two. Its owner releases both, whether or not reading fails. */
typedef struct {
    tw_sparse *sparse;
    tw_tensor dense;
} tw_contents;

#define TW_NPY_MAGIC "\x93NUMPY"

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

/* From the name's ending. */
tw_status tw_kind_of_file(const char *path, tw_file_kind *kind);

static inline tw_status tw_check_empty_rows(const tw_source *source, int64_t rows,
                                            int64_t entries) {
    if (rows - TW_MAX_EMPTY_ROWS <= entries)
        return TW_OK;
    tw_set_source_error(
        source, "%" PRId64 " rows for %" PRId64 " entries is past the limit of %d empty rows", rows,
        entries, TW_MAX_EMPTY_ROWS);
    return TW_ERROR_LIMIT;
}

#endif
