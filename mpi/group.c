#include "group.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

static void clear_group(void *self) {
    int finished;
    MPI_Finalized(&finished);
    if (!finished)
        MPI_Comm_free(&((tw_group *)self)->comm);
}

static int drop_group(MPI_Comm comm, int key, void *group, void *context) {
    (void)comm, (void)key, (void)context;
    tw_release(group);
    return MPI_SUCCESS;
}

static int group_key;

static void create_key(void) {
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, drop_group, &group_key, NULL);
}

static tw_status check_communicator(MPI_Comm comm) {
    int started, finished, is_inter;
    MPI_Initialized(&started);
    MPI_Finalized(&finished);
    if (!started || finished)
        return TW_FAIL(TW_ERROR_VALUE,
                       "MPI is not running: call between MPI_Init and MPI_Finalize");
    if (comm == MPI_COMM_NULL)
        return TW_FAIL(TW_ERROR_VALUE, "comm is MPI_COMM_NULL");
    MPI_Comm_test_inter(comm, &is_inter);
    return is_inter ? TW_FAIL(TW_ERROR_VALUE, "comm is an intercommunicator: merge it first")
                    : TW_OK;
}

tw_status tw_group_of(MPI_Comm comm, tw_group **group) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TW_TRY(check_communicator(comm));
    pthread_once(&once, create_key);
    int known;
    MPI_Comm_get_attr(comm, group_key, group, &known);
    if (known)
        return TW_OK;

    tw_group fresh = {0};
    MPI_Comm_rank(comm, &fresh.rank);
    MPI_Comm_size(comm, &fresh.size);
    if (fresh.size > TW_MAX_TILES)
        return TW_FAIL(TW_ERROR_LIMIT, "%d ranks are past the limit of %d", fresh.size,
                       TW_MAX_TILES);
    if (MPI_Comm_dup(comm, &fresh.comm) != MPI_SUCCESS)
        return TW_FAIL(TW_ERROR_LIMIT, "MPI cannot copy the communicator");
    MPI_Comm_set_errhandler(fresh.comm, MPI_ERRORS_ARE_FATAL);
    tw_group *made = tw_object_create(sizeof *made, clear_group);
    const tw_status status = tw_agree(&fresh, tw_allocated(made));
    if (status != TW_OK) {
        MPI_Comm_free(&fresh.comm);
        free(made);
        return status;
    }
    made->comm = fresh.comm;
    made->rank = fresh.rank;
    made->size = fresh.size;
    MPI_Comm_set_attr(comm, group_key, made);
    *group = made;
    return TW_OK;
}

/* The rank is named, unless all of them failed. */
static tw_status broadcast_failure(const tw_group *group, tw_status status, int cause, int culprit,
                                   bool everywhere) {
    struct {
        tw_status status;
        int cause;
        char message[TW_MESSAGE_BYTES];
    } failure = {status, cause, ""};
    snprintf(failure.message, sizeof failure.message, "%s", tw_last_error());
    MPI_Bcast(&failure, sizeof failure, MPI_BYTE, culprit, group->comm);
    errno = failure.cause;
    return everywhere ? TW_FAIL(failure.status, "%s", failure.message)
                      : TW_FAIL(failure.status, "rank %d: %s", culprit, failure.message);
}

tw_status tw_reduce_status(const tw_group *group, tw_status status, int64_t call) {
    enum { FIRST_TO_FAIL, ALL_FAILED, LEAST_CALL, LESS_MOST_CALL, VOTES };
    const int cause = errno;
    int64_t votes[VOTES] = {status != TW_OK ? group->rank : group->size, status != TW_OK, call,
                            -call};
    MPI_Allreduce(MPI_IN_PLACE, votes, VOTES, MPI_INT64_T, MPI_MIN, group->comm);
    if (votes[FIRST_TO_FAIL] < group->size)
        return broadcast_failure(group, status, cause, (int)votes[FIRST_TO_FAIL],
                                 votes[ALL_FAILED]);
    if (votes[LEAST_CALL] != -votes[LESS_MOST_CALL])
        return TW_FAIL(
            TW_ERROR_VALUE,
            "the ranks are making different calls, or using different matrices or plans");
    return TW_OK;
}

tw_status tw_mpi_agree(MPI_Comm comm, tw_status status, const char *message) {
    const int cause = errno;
    tw_group *group;
    TW_TRY(tw_group_of(comm, &group));
    if (status != TW_OK && message)
        tw_set_error("%s", message);
    errno = cause;
    return tw_agree(group, status);
}

/* One MPI_MIN gives the maxima too, as the complements of the complements' minima. */
tw_status tw_check_uniform(const tw_group *group, const tw_uniform *facts, int count) {
    int64_t bounds[TW_MOST_UNIFORMS][2];
    for (int i = 0; i < count; i++) {
        bounds[i][0] = facts[i].value;
        bounds[i][1] = ~facts[i].value;
    }
    MPI_Allreduce(MPI_IN_PLACE, bounds, 2 * count, MPI_INT64_T, MPI_MIN, group->comm);
    for (int i = 0; i < count; i++) {
        const int64_t least = bounds[i][0], most = ~bounds[i][1];
        if (least != most && facts[i].is_code)
            return TW_FAIL(TW_ERROR_VALUE, "the ranks disagree on %s", facts[i].name);
        if (least != most)
            return TW_FAIL(TW_ERROR_VALUE,
                           "the ranks disagree on %s: some have %" PRId64 " and some %" PRId64,
                           facts[i].name, least, most);
    }
    return TW_OK;
}

tw_status tw_check_tensors_uniform(const tw_group *group, const tw_tensor *tensor, int free_axis,
                                   const char *name) {
    tw_uniform facts[TW_MOST_UNIFORMS] = {{"the type", tensor->dtype, true},
                                          {"the number of axes", tensor->rank, false}};
    for (int axis = 0; axis < TW_MAX_RANK; axis++) {
        const bool shared = axis < tensor->rank && axis != free_axis;
        facts[2 + axis] =
            (tw_uniform){"the length of an axis", shared ? tensor->shape[axis] : 0, false};
    }
    const tw_status status = tw_check_uniform(group, facts, TW_MOST_UNIFORMS);
    return status == TW_OK ? TW_OK : TW_FAIL(status, "%s: %s", name, tw_last_error());
}

int64_t tw_prefix_sum(const tw_group *group, int64_t count, int64_t *before) {
    int64_t sum;
    if (before) {
        MPI_Scan(&count, &sum, 1, MPI_INT64_T, MPI_SUM, group->comm);
        *before = sum - count;
    }
    MPI_Allreduce(&count, &sum, 1, MPI_INT64_T, MPI_SUM, group->comm);
    return sum;
}

void tw_send_receive(const tw_group *group, int to, const char *out, int64_t out_bytes, int from,
                     char *in, int64_t in_bytes) {
    while (out_bytes || in_bytes) {
        const int sent = (int)tw_min(out_bytes, TW_MPI_MAX_MESSAGE_BYTES),
                  received = (int)tw_min(in_bytes, TW_MPI_MAX_MESSAGE_BYTES);
        MPI_Sendrecv(out, sent, MPI_BYTE, sent ? to : MPI_PROC_NULL, TW_TAG, in, received, MPI_BYTE,
                     received ? from : MPI_PROC_NULL, TW_TAG, group->comm, MPI_STATUS_IGNORE);
        out += sent;
        out_bytes -= sent;
        in += received;
        in_bytes -= received;
    }
}
