/* Messages that are set up once and sent on every run: MPI's persistent requests, on buffers that
 * the plan keeps. What a rank sends to itself is copied, and is not counted. */
#ifndef TW_MPI_EXCHANGE_H
#define TW_MPI_EXCHANGE_H

#include "group.h"

/* Zero-initialise it, with the first two set. */
typedef struct {
    const tw_group *group;
    int64_t most_bytes;       /* in one message */
    tw_array receives, sends; /* MPI_Request */
    int64_t sent_bytes, received_bytes;
    const char *own_from;
    char *own_to;
    int64_t own_bytes;
} tw_exchange;

/* What goes to a rank, and what comes from it. Once for each. */
tw_status tw_add_peer(tw_exchange *x, int peer, const char *out, int64_t out_bytes, char *in,
                      int64_t in_bytes);
void tw_clear_exchange(tw_exchange *x);

void tw_start_exchange(const tw_exchange *x);
void tw_progress_exchange(
    const tw_exchange *x); /* most MPIs move messages only inside their calls */
void tw_wait_exchange(const tw_exchange *x);

#endif
