/* The ranks of a communicator, and collective error handling.
 *
 * No data is sent until every rank has reported that it is ready. A function that communicates
 * takes its rank's local status, reduces it over the ranks ("agrees"), and returns one status on
 * all. Every public call opens with this reduction, so a failing rank's matches whichever call the
 * others are in. */
#ifndef TW_MPI_GROUP_H
#define TW_MPI_GROUP_H

#include <string.h>

#include "base/memory.h"
#include "base/object.h"
#include "tilewise_mpi.h"

typedef struct {
    tw_object object;
    MPI_Comm comm; /* a private copy, on which every message has one tag */
    int rank, size;
    int64_t handles; /* made so far; a handle's number is the same on every rank */
} tw_group;

enum { TW_TAG = 0 };

/* Borrows the group that is cached on `comm` as an attribute. The first call is collective. */
tw_status tw_group_of(MPI_Comm comm, tw_group **group);

typedef enum {
    TW_ONLY_AGREEING,
    TW_DISTRIBUTING,
    TW_MOVING,
    TW_PLANNING_PRODUCT,
    TW_PLANNING_REDUCTION,
    TW_RUNNING,
    TW_WRITING,
    TW_CALLS
} tw_call;

tw_status tw_reduce_status(const tw_group *group, tw_status status, int64_t call);

/* Opens a public call on the handle of that number, or 0. Ranks that are in different ones fail. */
static inline tw_status tw_begin(const tw_group *group, tw_status status, tw_call call,
                                 int64_t handle) {
    const tw_status agreed = tw_reduce_status(group, status, call + TW_CALLS * handle);
    return agreed != TW_OK ? agreed : status; /* so that analysers see a failure stay one */
}

static inline tw_status tw_agree(const tw_group *group, tw_status status) {
    return tw_begin(group, status, TW_ONLY_AGREEING, 0);
}

static inline tw_status tw_allocated(bool all) {
    return all ? TW_OK : TW_ERROR_MEMORY;
}

/* An argument that must be equal on every rank. Error messages show its value, unless it is a code.
 */
typedef struct {
    const char *name;
    int64_t value;
    bool is_code;
} tw_uniform;

static inline int64_t tw_bits_of(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

enum { TW_MOST_UNIFORMS = TW_MAX_RANK + 2 };

tw_status tw_check_uniform(const tw_group *group, const tw_uniform *facts, int count);

/* The same for a tensor's type, and its shape but for one axis. */
tw_status tw_check_tensors_uniform(const tw_group *group, const tw_tensor *tensor, int free_axis,
                                   const char *name);

/* The sum of the ranks' counts and, unless it is NULL, that of the ranks before this one. */
int64_t tw_prefix_sum(const tw_group *group, int64_t count, int64_t *before);

/* Sends to one rank while receiving from another, in pieces that an int can count. */
void tw_send_receive(const tw_group *group, int to, const char *out, int64_t out_bytes, int from,
                     char *in, int64_t in_bytes);

#endif
