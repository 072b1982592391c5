/* The public calls for files: format detection, and conversion between sparse and dense. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "io/formats.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

static tw_status read_contents(tw_source *source, tw_contents *contents) {
    if (tw_take_prefix(source, TW_NPY_MAGIC))
        return tw_read_npy(source, contents);
    if (tw_take_prefix(source, "PK\3\4"))
        return TW_REFUSE(source,
                         "this is a zip archive, such as .npz: load it with NumPy or SciPy");
    tw_take_prefix(source, "\xef\xbb\xbf"); /* UTF-8's byte order mark */
    int first = tw_seek_word(source, false);
    if (first == '%')
        return tw_read_mtx(source, contents);
    if (isdigit(first))
        return tw_read_smtx(source, contents);
    if (first == EOF)
        return TW_REFUSE(source, "the file is empty");
    return TW_REFUSE(source,
                     "%s begins no Matrix Market, smtx or npy file; text must be ASCII or UTF-8",
                     tw_quote(tw_take_word(source)).text);
}

static tw_status densify(const tw_sparse *a, tw_tensor *dense) {
    int64_t shape[] = {tw_sparse_rows(a), tw_sparse_columns(a)};
    TW_TRY(tw_tensor_create(tw_sparse_dtype(a), 2, shape, dense));
    return tw_sparse_to_dense(a, dense);
}

static tw_status want_dense(const tw_source *source, tw_contents *contents) {
    const tw_sparse *a = contents->sparse;
    if (!a)
        return TW_OK;
    if (tw_sparse_rows(a) * tw_sparse_columns(a) - tw_sparse_entries(a) > TW_MAX_FILLED_ZEROS)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "%s: a sparse matrix of %" PRId64 " x %" PRId64
                       " is past the limit of %d zeros filled in for a dense one",
                       source->path, tw_sparse_rows(a), tw_sparse_columns(a), TW_MAX_FILLED_ZEROS);
    return densify(a, &contents->dense);
}

static tw_status want_sparse(const tw_source *source, tw_contents *contents) {
    tw_tensor *dense = &contents->dense;
    if (contents->sparse)
        return TW_OK;
    if (dense->rank != 1 && dense->rank != 2)
        return TW_REFUSE(source, "shape %s is not that of a matrix",
                         tw_show_shape(dense->rank, dense->shape).text);
    if (dense->rank == 1)
        *dense = tw_matrix_view(dense->data, dense->dtype, dense->shape[0], 1);
    TW_TRY(tw_check_empty_rows(source, dense->shape[0], tw_tensor_elements(dense)));
    if (tw_is_float(dense->dtype))
        return tw_sparse_from_dense(dense, &contents->sparse);
    const bool wide = dense->dtype == TW_I64 || dense->dtype == TW_U64;
    for (int64_t i = 0, count = wide ? tw_tensor_elements(dense) : 0; i < count; i++)
        TW_TRY(tw_check_exact(source, ((const int64_t *)dense->data)[i], dense->dtype == TW_I64));
    tw_tensor real;
    TW_TRY(tw_tensor_create(TW_F64, 2, dense->shape, &real));
    tw_status status = tw_tensor_copy(dense, &real);
    if (status == TW_OK)
        status = tw_sparse_from_dense(&real, &contents->sparse);
    tw_tensor_free(&real);
    return status;
}

/* Gives `sparse` or `dense`, whichever is not NULL. */
static tw_status read_file(const char *path, const tw_read_options *options, tw_sparse **sparse,
                           tw_tensor *dense) {
    tw_source source;
    tw_contents contents = {0};
    tw_status status = tw_open_source(path, options, &source);
    if (status == TW_OK)
        status = read_contents(&source, &contents);
    if (status == TW_OK && !source.failure)
        status = sparse ? want_sparse(&source, &contents) : want_dense(&source, &contents);
    status = tw_close_source(&source, status);
    if (status == TW_OK && sparse)
        *sparse = contents.sparse;
    else
        tw_sparse_free(contents.sparse);
    if (status == TW_OK && dense)
        *dense = contents.dense;
    else
        tw_tensor_free(&contents.dense);
    return status;
}

tw_status tw_sparse_read(const char *path, const tw_read_options *options, tw_sparse **out) {
    TW_REQUIRE(out);
    return read_file(path, options, out, NULL);
}

tw_status tw_tensor_read(const char *path, const tw_read_options *options, tw_tensor *out) {
    TW_REQUIRE(out);
    return read_file(path, options, NULL, out);
}

static bool drop_ending(const char *path, size_t *length, const char *ending) {
    size_t count = strlen(ending);
    bool found = *length >= count && strncasecmp(path + *length - count, ending, count) == 0;
    *length -= found ? count : 0;
    return found;
}

tw_status tw_kind_of_file(const char *path, int rank, tw_file_kind *kind) {
    TW_REQUIRE(path);
    size_t length = strlen(path);
    const bool gzipped = drop_ending(path, &length, ".gz");
    const bool npy = drop_ending(path, &length, ".npy");
    const bool mtx = !npy && drop_ending(path, &length, ".mtx");
    const bool stream = !npy && !mtx && tw_is_stream(path);
    if (npy || (stream && rank > 2))
        *kind = (tw_file_kind){tw_begin_npy, tw_put_npy, false, gzipped};
    else if (mtx || stream)
        *kind = (tw_file_kind){tw_begin_dense_mtx, tw_put_dense_mtx, true, gzipped};
    else
        return TW_FAIL(TW_ERROR_VALUE,
                       "cannot tell which format to write to %s: end its name "
                       "with .npy or .mtx, and then .gz if you like",
                       path);
    return TW_OK;
}

static tw_status write_dense(tw_sink *sink, const tw_file_kind *kind, const tw_tensor *tensor) {
    TW_TRY(kind->begin(sink, tensor));
    const tw_tensor ordered = kind->by_columns ? tw_tensor_transpose(tensor) : *tensor;
    const tw_lines lines = tw_lines_of(&ordered);
    for (int64_t line = 0; line < lines.count && !sink->error; line++)
        kind->put(sink, ordered.dtype, tw_line_at(&ordered, line), lines.stride, lines.length);
    return TW_OK;
}

/* Writes `sparse` or `dense`, whichever is not NULL. */
static tw_status write_file(const char *path, const tw_sparse *sparse, const tw_tensor *dense) {
    tw_file_kind kind;
    TW_TRY(tw_kind_of_file(path, dense ? dense->rank : 2, &kind));
    tw_tensor filled = {0};
    if (sparse && kind.begin == tw_begin_npy) {
        TW_TRY(densify(sparse, &filled));
        dense = &filled;
    }
    tw_sink sink = tw_open_sink(path, kind.gzipped);
    tw_status status =
        dense ? write_dense(&sink, &kind, dense) : tw_write_sparse_mtx(&sink, sparse);
    tw_tensor_free(&filled);
    return tw_close_sink(&sink, status);
}

tw_status tw_sparse_write(const char *path, const tw_sparse *a) {
    TW_REQUIRE(a);
    return write_file(path, a, NULL);
}

tw_status tw_tensor_write(const char *path, const tw_tensor *tensor) {
    TW_TRY(tw_check_input(tensor, "tensor"));
    return write_file(path, NULL, tensor);
}

tw_status tw_bytes_write(const char *path, const void *bytes, size_t count) {
    TW_REQUIRE(path);
    TW_REQUIRE(bytes);
    tw_sink sink = tw_open_sink(path, false);
    tw_put_bytes(&sink, bytes, count);
    return tw_close_sink(&sink, TW_OK);
}

tw_status tw_text_write(const char *path, const char *text) {
    TW_REQUIRE(text);
    return tw_bytes_write(path, text, strlen(text));
}
