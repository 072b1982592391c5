/* The public calls on a distributed matrix, once it is made. */
#include "matrix.h"

#include <string.h>

#include "rows.h"
#include "tensor/tensor.h"

void tw_mpi_matrix_free(tw_mpi_matrix *a) {
    if (!a)
        return;
    for (int axis = 0; axis < TW_COUNT_OF(a->axis); axis++) {
        free((void *)a->axis[axis].share.ids);
        tw_clear_route(&a->axis[axis].route);
    }
    tw_sparse_free(a->own);
    tw_sparse_free(a->off_diagonal);
    free(a->halo_ids);
    free(a->halo_owners);
    tw_clear_route(&a->halo);
    free(a->send_list);
    tw_release(a->group);
    free(a);
}

static bool is_axis(tw_mpi_axis axis) {
    return axis == TW_MPI_ROWS || axis == TW_MPI_COLUMNS;
}

tw_mpi_share tw_mpi_share_of(const tw_mpi_matrix *a, tw_mpi_axis axis) {
    return a && is_axis(axis) ? a->axis[axis].share : (tw_mpi_share){0};
}

static tw_status check_move(const tw_mpi_matrix *a, tw_mpi_axis axis, bool backwards,
                            const tw_tensor *from, const tw_tensor *to) {
    if (!is_axis(axis))
        return TW_FAIL(TW_ERROR_VALUE, "axis: %d is no tw_mpi_axis", (int)axis);
    const int64_t counts[] = {a->axis[axis].share.given, a->axis[axis].share.held};
    TW_TRY(tw_check_rows(from, counts[backwards], "the dense operand"));
    TW_TRY(tw_check_rows(to, counts[!backwards], "the output"));
    TW_TRY(tw_check_input(from, "the dense operand"));
    TW_TRY(tw_check_output(to, "the output"));
    if (from->dtype != to->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "cannot move rows of %s into an output of %s",
                       tw_dtype_name(from->dtype), tw_dtype_name(to->dtype));
    if (from->rank != to->rank ||
        memcmp(from->shape + 1, to->shape + 1, (size_t)(to->rank - 1) * sizeof *to->shape) != 0)
        return TW_FAIL(TW_ERROR_VALUE, "cannot move rows of shape %s into shape %s",
                       tw_show_shape(from->rank, from->shape).text,
                       tw_show_shape(to->rank, to->shape).text);
    return tw_check_apart(to, "the output", from, "the dense operand");
}

static tw_status move(const tw_mpi_matrix *a, tw_mpi_axis axis, bool backwards,
                      const tw_tensor *from, const tw_tensor *to) {
    TW_REQUIRE(a);
    TW_TRY(tw_begin(a->group, check_move(a, axis, backwards, from, to), TW_MOVING, a->number));
    const tw_uniform facts[] = {{"the axis", axis, true}, {"which way rows move", backwards, true}};
    TW_TRY(tw_check_uniform(a->group, facts, TW_COUNT_OF(facts)));
    TW_TRY(tw_check_tensors_uniform(a->group, from, 0, "the dense operand"));
    return tw_move_rows(a->group, TW_OK, &a->axis[axis].route, backwards, from, to);
}

tw_status tw_mpi_to_plan(const tw_mpi_matrix *a, tw_mpi_axis axis, const tw_tensor *given,
                         const tw_tensor *held) {
    return move(a, axis, false, given, held);
}

tw_status tw_mpi_from_plan(const tw_mpi_matrix *a, tw_mpi_axis axis, const tw_tensor *held,
                           const tw_tensor *given) {
    return move(a, axis, true, held, given);
}
