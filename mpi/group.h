/* The ranks of a communicator, and how they stay in step.
 *
 * Nothing is sent until every rank has said that it is ready. So a function that communicates takes
 * the status of what its rank has done alone, agrees on it, and gives all ranks one status. Every
 * public call opens with such an agreement, which is why a failing rank can stand in for any. */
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

/* Lends the group that `comm` carries as an attribute. The first call is collective. */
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

tw_status tw_poll_ranks(const tw_group *group, tw_status status, int64_t call);

/* Opens a public call on the handle of that number, or 0. Ranks that are in different ones fail. */
static inline tw_status tw_begin(const tw_group *group, tw_status status, tw_call call,
                                 int64_t handle) {
    const tw_status agreed = tw_poll_ranks(group, status, call + TW_CALLS * handle);
    return agreed != TW_OK ? agreed : status; /* so that analysers see a failure stay one */
}

static inline tw_status tw_agree(const tw_group *group, tw_status status) {
    return tw_begin(group, status, TW_ONLY_AGREEING, 0);
}

static inline tw_status tw_allocated(bool all) {
    return all ? TW_OK : TW_ERROR_MEMORY;
}

/* Something that must be the same on every rank. Messages give its value, unless it is a code. */
typedef struct {
    const char *name;
    int64_t value;
    bool is_code;
} tw_fact;

static inline int64_t tw_bits_of(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

enum { TW_MOST_FACTS = TW_MAX_RANK + 2 };

tw_status tw_check_alike(const tw_group *group, const tw_fact *facts, int count);

/* The same for a tensor's type, and its shape but for one axis. */
tw_status tw_check_tensors_alike(const tw_group *group, const tw_tensor *tensor, int free_axis,
                                 const char *name);

/* The sum of the ranks' counts and, unless it is NULL, that of the ranks before this one. */
int64_t tw_count_up(const tw_group *group, int64_t count, int64_t *before);

/* Sends to one rank while receiving from another, in pieces that an int can count. */
void tw_swap(const tw_group *group, int to, const char *out, int64_t out_bytes, int from, char *in,
             int64_t in_bytes);

#endif
