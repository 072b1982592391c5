#include "exchange.h"

#include <string.h>

static tw_status add_pieces(tw_exchange *x, tw_array *requests, int peer, char *data,
                            int64_t bytes) {
    if (tw_ceil_div(bytes, x->most_bytes) > INT32_MAX - requests->count)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "message_bytes is %" PRId64 ", which makes over 2^31 messages",
                       x->most_bytes);
    for (int64_t done = 0; done < bytes; done += x->most_bytes) {
        MPI_Request *request = tw_array_extend(requests, 1, sizeof(MPI_Request));
        if (!request)
            return TW_ERROR_MEMORY;
        const int count = (int)tw_min(bytes - done, x->most_bytes);
        if (requests == &x->sends)
            MPI_Send_init(data + done, count, MPI_BYTE, peer, TW_TAG, x->group->comm, request);
        else
            MPI_Recv_init(data + done, count, MPI_BYTE, peer, TW_TAG, x->group->comm, request);
    }
    return TW_OK;
}

tw_status tw_add_peer(tw_exchange *x, int peer, const char *out, int64_t out_bytes, char *in,
                      int64_t in_bytes) {
    if (peer == x->group->rank) {
        x->own_from = out;
        x->own_to = in;
        x->own_bytes = in_bytes;
        return TW_OK;
    }
    x->sent_bytes += out_bytes;
    x->received_bytes += in_bytes;
    TW_TRY(add_pieces(x, &x->receives, peer, in, in_bytes));
    return add_pieces(x, &x->sends, peer, (char *)out, out_bytes);
}

static void for_each(const tw_array *requests, int (*act)(MPI_Request *request)) {
    for (int64_t i = 0; i < requests->count; i++)
        act((MPI_Request *)requests->items + i);
}

void tw_clear_exchange(tw_exchange *x) {
    int finished;
    MPI_Finalized(&finished);
    if (!finished) {
        for_each(&x->receives, MPI_Request_free);
        for_each(&x->sends, MPI_Request_free);
    }
    free(x->receives.items);
    free(x->sends.items);
}

/* One by one, because a message's pieces match in order and MPI_Startall promises none. */
void tw_start_exchange(const tw_exchange *x) {
    for_each(&x->receives, MPI_Start);
    for_each(&x->sends, MPI_Start);
    if (x->own_bytes && x->own_to != x->own_from)
        memcpy(x->own_to, x->own_from, (size_t)x->own_bytes);
}

void tw_progress_exchange(const tw_exchange *x) {
    int done;
    MPI_Testall((int)x->receives.count, x->receives.items, &done, MPI_STATUSES_IGNORE);
    MPI_Testall((int)x->sends.count, x->sends.items, &done, MPI_STATUSES_IGNORE);
}

void tw_wait_exchange(const tw_exchange *x) {
    MPI_Waitall((int)x->receives.count, x->receives.items, MPI_STATUSES_IGNORE);
    MPI_Waitall((int)x->sends.count, x->sends.items, MPI_STATUSES_IGNORE);
}
