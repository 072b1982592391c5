/* Operands from files, with a progress line where someone is watching. */
#include <unistd.h>

#include "cli.h"

enum { QUIET_REPORTS = 4 }; /* about a megabyte each: a shorter file shows nothing */

typedef struct {
    const char *path;
    int64_t reports;
    int percent; /* on the screen; -1: none */
} progress;

static void show_progress(void *context, double share) {
    progress *p = context;
    int percent = (int)(100 * share);
    if (++p->reports > QUIET_REPORTS && percent != p->percent) {
        fprintf(stderr, "\rreading %s: %d%%", p->path, percent);
        p->percent = percent;
    }
}

static void read_operand(const char *path, tw_file_share *share, tw_sparse **sparse,
                         tw_tensor *dense) {
    progress p = {path, 0, -1};
    tw_read_options options = TW_READ_OPTIONS_INIT;
    options.progress = isatty(STDERR_FILENO) ? show_progress : NULL;
    options.context = &p;
    options.share = share;
    tw_status status =
        sparse ? tw_sparse_read(path, &options, sparse) : tw_tensor_read(path, &options, dense);
    if (p.percent >= 0)
        fputs("\r\033[K", stderr);
    check(status);
}

tw_sparse *read_sparse_share(const char *path, tw_file_share *share) {
    tw_sparse *a;
    read_operand(path, share, &a, NULL);
    return a;
}

tw_tensor read_tensor_share(const char *path, tw_file_share *share) {
    tw_tensor tensor;
    read_operand(path, share, NULL, &tensor);
    return tensor;
}

tw_sparse *read_sparse(const char *path) {
    return read_sparse_share(path, NULL);
}

tw_tensor read_tensor(const char *path) {
    return read_tensor_share(path, NULL);
}

tw_dtype computed_in(tw_dtype dtype) {
    return dtype == TW_F32 || dtype == TW_F16 ? dtype : TW_F64;
}

void convert(tw_tensor *tensor, tw_dtype dtype) {
    if (tensor->dtype == dtype)
        return;
    tw_tensor converted;
    check(tw_tensor_create(dtype, tensor->rank, tensor->shape, &converted));
    check(tw_tensor_copy(tensor, &converted));
    tw_tensor_free(tensor);
    *tensor = converted;
}
