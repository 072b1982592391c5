/* An irregular all-to-all pattern: each of a rank's items goes to some rank. Items arrive ordered
 * by sender, and then as they were listed, so ids that were held in runs arrive ascending. A route
 * can also be run in reverse. Every function here that returns a status is collective. */
#ifndef TW_MPI_ROUTE_H
#define TW_MPI_ROUTE_H

#include "group.h"

typedef struct {
    int64_t leaving, arriving;
    int64_t *to, *from; /* where each rank's items begin among those, and where the last end */
    int64_t *order;     /* the leaving items, by destination */
} tw_route;

/* `route` starts zero-initialised. Clear it whether or not this fails. */
tw_status tw_make_route(const tw_group *group, tw_status status, const int32_t *destinations,
                        int64_t count, tw_route *route);
void tw_clear_route(tw_route *route);

/* The items are rows of checked tensors, which have one type. `backwards`, `from` has a row for
 * each that arrived, and it goes to where that one came from. */
tw_status tw_move_rows(const tw_group *group, tw_status status, const tw_route *route,
                       bool backwards, const tw_tensor *from, const tw_tensor *to);

/* The same for an array of numbers, which arrive in a new one. NULL stands for one that there was
 * no memory for. `*arrived` is NULL after a failure. */
tw_status tw_route_ints(const tw_group *group, const tw_route *route, bool backwards,
                        const int32_t *numbers, int32_t **arrived);

#endif
