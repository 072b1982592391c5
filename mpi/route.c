/* Rows move round a ring: in step s each rank sends to the one s places on, through two buffers of
 * a fixed size. That is for planning and redistribution. A plan's runs use exchange.h. */
#include "route.h"

#include "rows.h"

/* Long enough to hide a message's latency, and short enough to stay in a cache. */
enum { BUFFER_BYTES = 1 << 20 };

tw_status tw_make_route(const tw_group *group, tw_status status, const int32_t *destinations,
                        int64_t count, tw_route *route) {
    if (status == TW_OK) {
        route->to = tw_allocate_zeros(group->size + 1, sizeof *route->to);
        route->from = tw_allocate_zeros(group->size + 1, sizeof *route->from);
        route->order = tw_allocate(count, sizeof *route->order);
        status = tw_allocated(route->to && route->from && route->order);
    }
    TW_TRY(tw_agree(group, status));
    for (int64_t i = 0; i < count; i++)
        route->to[destinations[i] + 1]++;
    MPI_Alltoall(route->to + 1, 1, MPI_INT64_T, route->from + 1, 1, MPI_INT64_T, group->comm);
    tw_counts_to_cursors(route->to, group->size);
    for (int64_t i = 0; i < count; i++)
        route->order[route->to[destinations[i] + 1]++] = i;
    for (int rank = 0; rank < group->size; rank++)
        route->from[rank + 1] += route->from[rank];
    route->leaving = count;
    route->arriving = route->from[group->size];
    return TW_OK;
}

void tw_clear_route(tw_route *route) {
    free(route->to);
    free(route->from);
    free(route->order);
    *route = (tw_route){0};
}

/* One end of a move. */
typedef struct {
    const tw_tensor *tensor;
    const int64_t *order, *starts;
    tw_tensor buffer;
} terminal;

static tw_row_list rows_for(const terminal *end, int rank, int64_t done) {
    return (tw_row_list){end->tensor, end->order, end->starts[rank] + done};
}

static int64_t count_for(const terminal *end, int rank) {
    return end->starts[rank + 1] - end->starts[rank];
}

static void take_step(const tw_group *group, int step, const terminal *out, const terminal *in) {
    const int to = (group->rank + step) % group->size,
              from = (group->rank + group->size - step) % group->size;
    const int64_t capacity = out->buffer.shape[0], bytes = tw_row_bytes(&out->buffer);
    for (int64_t done = 0; done < tw_max(count_for(out, to), count_for(in, from));
         done += capacity) {
        const int64_t sent = tw_max(0, tw_min(capacity, count_for(out, to) - done)),
                      received = tw_max(0, tw_min(capacity, count_for(in, from) - done));
        tw_copy_rows(rows_for(out, to, done), (tw_row_list){&out->buffer, NULL, 0}, sent);
        tw_send_receive(group, to, out->buffer.data, sent * bytes, from, in->buffer.data,
                        received * bytes);
        tw_copy_rows((tw_row_list){&in->buffer, NULL, 0}, rows_for(in, from, done), received);
    }
}

tw_status tw_move_rows(const tw_group *group, tw_status status, const tw_route *route,
                       bool backwards, const tw_tensor *from, const tw_tensor *to) {
    terminal home = {backwards ? to : from, route->order, route->to, {0}},
             away = {backwards ? from : to, NULL, route->from, {0}};
    const terminal *out = backwards ? &away : &home, *in = backwards ? &home : &away;
    const int64_t capacity = tw_max(1, BUFFER_BYTES / tw_max(1, tw_row_bytes(from)));
    if (status == TW_OK)
        status = tw_create_rows(from, from->dtype, capacity, &home.buffer);
    if (status == TW_OK)
        status = tw_create_rows(from, from->dtype, capacity, &away.buffer);
    status = tw_agree(group, status);
    if (status == TW_OK)
        tw_copy_rows(rows_for(out, group->rank, 0), rows_for(in, group->rank, 0),
                     count_for(out, group->rank));
    for (int step = 1; status == TW_OK && step < group->size; step++)
        take_step(group, step, out, in);
    tw_tensor_free(&home.buffer);
    tw_tensor_free(&away.buffer);
    return status;
}

tw_status tw_route_ints(const tw_group *group, const tw_route *route, bool backwards,
                        const int32_t *numbers, int32_t **arrived) {
    const int64_t counts[] = {route->leaving, route->arriving};
    int32_t *list = tw_allocate(counts[!backwards], sizeof *list);
    const tw_tensor from = tw_tensor_view(numbers, TW_I32, 1, &counts[backwards]),
                    to = tw_tensor_view(list, TW_I32, 1, &counts[!backwards]);
    const tw_status status =
        tw_move_rows(group, tw_allocated(numbers && list), route, backwards, &from, &to);
    if (status != TW_OK)
        free(list);
    *arrived = status == TW_OK ? list : NULL;
    return status;
}
