/* Operands from files. */
#include "cli.h"

static void read_operand(const char *path, tw_file_share *share, tw_sparse **sparse,
                         tw_tensor *dense) {
    const tw_read_options options = {sizeof options, show_reading, (void *)path, share};
    check(sparse ? tw_sparse_read(path, &options, sparse) : tw_tensor_read(path, &options, dense));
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
