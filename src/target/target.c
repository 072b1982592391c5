/* Targets by name. */
#include "target/target.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

/* Graphcore's Mk2 IPU, which is modelled and never run on. Its memory, exchange rate and barrier
 * are second-hand figures, and the costs of sums and kernels are linearised from PopLibs'
 * estimates. */
static const tw_target ipu_mk2 = {
    .name = "ipu-mk2",
    .isa = TW_ISA_portable,
    .tiles = 1472,
    .workers = 6,
    .vector_bytes = 16,
    .widest_type = 4,
    .hertz = 1.85e9,
    .levels = 1,
    .level = {{624 << 10, 8}},
    .exchange_rate = 4,
    .barrier_cycles = 130,
    .sum = {.setup = 16, .term = 1, .vector = 10, .vector_f16 = 13},
    .flops_f32 = 32,
    .flops_f16 = 128,
    .bus_tiles = 2,
    .slice_bytes = 8,
    /* Offsets have 16 bits, and count bytes at side 1 and 8 * side bytes otherwise. */
    .kernels = {{1, TW_F16, 198, 11, 1.375, 0, 0.375, 0, 1 << 16},
                {1, TW_F32, 186, 12, 1.75, 0, 0.75, 0, 1 << 16},
                {4, TW_F16, 132, 23, 0, 98, 1, 0, 32 << 16},
                {4, TW_F32, 108, 23, 0, 72, 4, 0, 32 << 16},
                {8, TW_F16, 108, 23, 0, 104, 2, 0, 64 << 16},
                {8, TW_F32, 108, 41, 0, 114, 8, 12, 64 << 16},
                {16, TW_F16, 108, 23, 0, 170, 4, 0, 128 << 16},
                {16, TW_F32, 126, 41, 0, 492, 16, 12, 128 << 16}},
    .core = {TW_EACH_CORE_COST(TW_TYPICAL_COST)}};

/* Rates are those of server cores; plans depend on their ratios, which differ little by make. */
tw_target tw_cpu_target(tw_isa isa) {
    return (tw_target){.isa = isa,
                       .workers = 1,
                       .vector_bytes = tw_isa_vector_bytes(isa),
                       .widest_type = 8,
                       .hertz = 3.0e9,
                       .levels = 4,
                       .level = {{32 << 10, 128}, {512 << 10, 42}, {2 << 20, 11}, {1 << 30, 3}},
                       .exchange_rate = 12,
                       .barrier_cycles = 4500, /* waking a spinning team, and waiting for it */
                       .sum = {.setup = 300, .term = 1, .vector = 4, .vector_f16 = 8},
                       .bus_tiles = 1,
                       .slice_bytes = 8,
                       .core = {TW_EACH_CORE_COST(TW_TYPICAL_COST)}};
}

/* Typical figures, never measured: a link of 100 Gb/s, and some hops of a few microseconds each for
 * all the nodes to agree. */
tw_target tw_cluster_target(void) {
    tw_target cluster = tw_cpu_target(TW_ISA_avx2);
    strcpy(cluster.name, "cluster");
    cluster.tiles = 64;
    cluster.exchange_rate = 12.5e9 / cluster.hertz;
    cluster.barrier_cycles = 15e-6 * cluster.hertz;
    return cluster;
}

tw_status tw_take_target(const tw_target *given, tw_target *target) {
    if (!given)
        return tw_host_target(target);
    *target = *given;
    target->isa = tw_runnable_isa(target->isa);
    target->features = tw_usable_features(target->isa);
    return TW_OK;
}

static tw_status read_named(const char *name, tw_target *target) {
    const tw_status status = tw_read_target(name, target);
    if (status == TW_ERROR_IO && errno == ENOENT && !strpbrk(name, "./"))
        return TW_FAIL(TW_ERROR_VALUE,
                       "there is no target \"%s\": use host, ipu-mk2, cluster or a JSON file",
                       name);
    return status;
}

tw_status tw_target_open(const char *name, tw_target **out) {
    TW_REQUIRE(name);
    TW_REQUIRE(out);
    tw_target target = ipu_mk2;
    if (strcasecmp(name, "host") == 0)
        TW_TRY(tw_host_target(&target));
    else if (strcasecmp(name, "cluster") == 0)
        target = tw_cluster_target();
    else if (strcasecmp(name, ipu_mk2.name) != 0)
        TW_TRY(read_named(name, &target));
    return tw_give_target(&target, out);
}

tw_status tw_give_target(const tw_target *target, tw_target **out) {
    tw_target *copy = tw_allocate(1, sizeof *copy);
    if (!copy)
        return TW_ERROR_MEMORY;
    *copy = *target;
    *out = copy;
    return TW_OK;
}

void tw_target_free(tw_target *target) {
    free(target);
}

const tw_kernel_figures *tw_find_figures(const tw_target *target, int64_t side, tw_dtype dtype) {
    for (int i = 0; i < TW_MOST_FIGURES && target->kernels[i].side; i++)
        if (target->kernels[i].side == side && target->kernels[i].dtype == dtype)
            return &target->kernels[i];
    return NULL;
}

tw_status tw_check_target_type(const tw_target *target, tw_dtype dtype) {
    if (dtype == TW_F64 && target->widest_type < 8)
        return TW_FAIL(TW_ERROR_TYPE, "the target %s has no f64", target->name);
    return TW_OK;
}
