/* Zoltan's PHG behind the partitioner interface. Zoltan pulls the hypergraph through callbacks, a
 * rank's vertices at a time, and counts them and their pins in ints. */
#include <stdio.h>
#include <zoltan.h>

#include "group.h"

static int count_vertices(void *data, int *error) {
    *error = ZOLTAN_OK;
    return (int)((const tw_hypergraph *)data)->vertices;
}

static ZOLTAN_ID_TYPE id_of(const tw_hypergraph *h, int64_t v) {
    return (ZOLTAN_ID_TYPE)(h->ids ? h->ids[v] : v);
}

static void list_vertices(void *data, int id_words, int local_words, ZOLTAN_ID_PTR ids,
                          ZOLTAN_ID_PTR local_ids, int weight_words, float *weights, int *error) {
    (void)id_words, (void)local_words, (void)weight_words;
    const tw_hypergraph *h = data;
    for (int64_t v = 0; v < h->vertices; v++) {
        ids[v] = id_of(h, v);
        local_ids[v] = (ZOLTAN_ID_TYPE)v;
        weights[v] = h->weights ? (float)h->weights[v] : 1;
    }
    *error = ZOLTAN_OK;
}

static void count_pins(void *data, int *lists, int *pins, int *format, int *error) {
    const tw_hypergraph *h = data;
    *lists = (int)h->vertices;
    *pins = (int)h->pointers[h->vertices];
    *format = ZOLTAN_COMPRESSED_VERTEX;
    *error = ZOLTAN_OK;
}

static void list_pins(void *data, int id_words, int lists, int pins, int format, ZOLTAN_ID_PTR ids,
                      int *pointers, ZOLTAN_ID_PTR nets, int *error) {
    (void)id_words, (void)format;
    const tw_hypergraph *h = data;
    for (int v = 0; v < lists; v++) {
        ids[v] = id_of(h, v);
        pointers[v] = (int)h->pointers[v];
    }
    for (int pin = 0; pin < pins; pin++)
        nets[pin] = (ZOLTAN_ID_TYPE)h->pins[pin];
    *error = ZOLTAN_OK;
}

static void set_number(struct Zoltan_Struct *zoltan, const char *name, const char *format,
                       int64_t value) {
    char text[32];
    snprintf(text, sizeof text, format, value);
    Zoltan_Set_Param(zoltan, name, text);
}

static void configure(struct Zoltan_Struct *zoltan, const tw_hypergraph *hypergraph,
                      const tw_partition_goal *goal) {
    static const char *const settings[][2] = {
        {"DEBUG_LEVEL", "0"},
        {"LB_METHOD", "HYPERGRAPH"},
        {"HYPERGRAPH_PACKAGE", "PHG"},
        {"LB_APPROACH", "PARTITION"}, /* from scratch: a plan's runs repay any migration */
        {"PHG_CUT_OBJECTIVE", "CONNECTIVITY"},
        {"PHG_EDGE_SIZE_THRESHOLD", "1"}, /* a hub's row of B is sent like any other */
        {"OBJ_WEIGHT_DIM", "1"},
        {"RETURN_LISTS", "PARTS"}};
    for (int i = 0; i < TW_COUNT_OF(settings); i++)
        Zoltan_Set_Param(zoltan, settings[i][0], settings[i][1]);
    set_number(zoltan, "NUM_GLOBAL_PARTS", "%" PRId64, goal->parts);
    set_number(zoltan, "SEED", "%" PRId64, 1 + (int64_t)(goal->seed % INT32_MAX));
    /* Without a decimal point, which would depend on the locale. */
    set_number(zoltan, "IMBALANCE_TOL", "%" PRId64 "e-6", llround(1e6 * (1 + goal->imbalance)));
    void *data = (void *)hypergraph;
    Zoltan_Set_Num_Obj_Fn(zoltan, count_vertices, data);
    Zoltan_Set_Obj_List_Fn(zoltan, list_vertices, data);
    Zoltan_Set_HG_Size_CS_Fn(zoltan, count_pins, data);
    Zoltan_Set_HG_CS_Fn(zoltan, list_pins, data);
}

typedef struct {
    int count;
    ZOLTAN_ID_PTR ids, local_ids;
    int *ranks, *parts;
} vertex_list;

static tw_status partition(struct Zoltan_Struct *zoltan, int32_t *parts) {
    vertex_list in = {0}, out = {0};
    int changed, id_words, local_words;
    const int error = Zoltan_LB_Partition(zoltan, &changed, &id_words, &local_words, &in.count,
                                          &in.ids, &in.local_ids, &in.ranks, &in.parts, &out.count,
                                          &out.ids, &out.local_ids, &out.ranks, &out.parts);
    const bool done = error == ZOLTAN_OK || error == ZOLTAN_WARN;
    for (int i = 0; done && i < out.count; i++)
        parts[out.local_ids[i]] = out.parts[i];
    Zoltan_LB_Free_Part(&in.ids, &in.local_ids, &in.ranks, &in.parts);
    Zoltan_LB_Free_Part(&out.ids, &out.local_ids, &out.ranks, &out.parts);
    return done                     ? TW_OK
           : error == ZOLTAN_MEMERR ? TW_FAIL(TW_ERROR_MEMORY, "Zoltan ran out of memory")
                                    : TW_FAIL(TW_ERROR_VALUE, "Zoltan gave error %d", error);
}

static tw_status check_size(const tw_hypergraph *h) {
    if (tw_max(h->vertices, h->pointers[h->vertices]) > INT_MAX)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "Zoltan takes at most %d entries from a rank: use more ranks", INT_MAX);
    return TW_OK;
}

static tw_status run(void *context, const tw_hypergraph *hypergraph, const tw_partition_goal *goal,
                     int32_t *parts) {
    const MPI_Comm *comm = context;
    TW_REQUIRE(comm);
    tw_group *group;
    TW_TRY(tw_group_of(*comm, &group));
    TW_TRY(tw_agree(group, check_size(hypergraph)));
    int64_t first;
    if (tw_prefix_sum(group, hypergraph->vertices, &first) <
        group->size) { /* which Zoltan fails on */
        for (int64_t v = 0; v < hypergraph->vertices; v++)
            parts[v] = (int32_t)((first + v) % goal->parts);
        return TW_OK;
    }
    float version;
    struct Zoltan_Struct *zoltan =
        Zoltan_Initialize(0, NULL, &version) == ZOLTAN_OK ? Zoltan_Create(group->comm) : NULL;
    tw_status status =
        tw_agree(group, zoltan ? TW_OK : TW_FAIL(TW_ERROR_MEMORY, "Zoltan could not start"));
    if (status == TW_OK) {
        configure(zoltan, hypergraph, goal);
        status = tw_agree(group, partition(zoltan, parts));
    }
    Zoltan_Destroy(&zoltan);
    return status;
}

tw_partitioner tw_mpi_zoltan(const MPI_Comm *comm) {
    return (tw_partitioner){run, (void *)comm};
}
