/* This machine as a target. Sizes come from hwloc, since sysconf can be wrong tenfold under a
 * hypervisor. Where the system does not tell, a typical core's stand. */
#include <hwloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "target/target.h"
#include "thread/threads.h"

static tw_target found; /* its levels and costs */
static char processor[96] = "a processor";

static void share_out(hwloc_topology_t topology, hwloc_obj_t holder, uint64_t bytes,
                      tw_level *level) {
    int cores = hwloc_get_nbobjs_inside_cpuset_by_type(topology, holder->cpuset, HWLOC_OBJ_CORE);
    if (bytes)
        level->bytes = (int64_t)bytes / tw_max(cores, 1);
}

/* Where a family of cores differs from the typical one, as fitted to generated products. Zen 5 has
 * twice the rate from L3, and a scalar load takes a port from its 64-byte ones. Zen 3 overlaps
 * all its costs more than the model does, which a faster clock stands for. */
static const struct {
    const char *vendor, *number;
    tw_isa widest; /* which tells Zen 3 from Zen 4 */
    double hertz;
    double rates[TW_MOST_LEVELS], core[TW_CORE_COSTS]; /* 0: typical */
} families[] = {{"AuthenticAMD", "25", TW_ISA_avx2, .hertz = 4.4e9},
                {"AuthenticAMD",
                 "26",
                 TW_ISA_avx512,
                 3.4e9,
                 {0, 63, 24.5},
                 {[TW_FMA] = 0.45,
                  [TW_VECTOR_LOAD] = 0.55,
                  [TW_INDEX_LOAD] = 1.5,
                  [TW_HALF_VECTOR] = 0.8,
                  [TW_SPLIT_LOAD] = 0.67,
                  [TW_WIDE_ROW] = 1.75,
                  [TW_STREAMED] = 0.78,
                  [TW_RUN_START] = 67,
                  [TW_USABLE] = 0.69}}};

static void take_family(hwloc_obj_t package) {
    const char *vendor = hwloc_obj_get_info_by_name(package, "CPUVendor");
    const char *number = hwloc_obj_get_info_by_name(package, "CPUFamilyNumber");
    for (int f = 0; vendor && number && f < TW_COUNT_OF(families); f++) {
        if (strcmp(vendor, families[f].vendor) != 0 || strcmp(number, families[f].number) != 0 ||
            families[f].widest != tw_runnable_isa(TW_ISA_COUNT - 1))
            continue;
        found.hertz = families[f].hertz;
        for (int l = 0; l < TW_MOST_LEVELS; l++)
            if (families[f].rates[l] > 0)
                found.level[l].rate = families[f].rates[l];
        for (int i = 0; i < TW_CORE_COSTS; i++)
            if (families[f].core[i] > 0)
                found.core[i] = families[f].core[i];
    }
}

static void read_topology(void) {
    static const hwloc_obj_type_t caches[] = {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE,
                                              HWLOC_OBJ_L3CACHE};
    found = tw_cpu_target(TW_ISA_portable);
    tw_level *levels = found.level;
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return;
    /* Cores that this process may not use still share its caches. */
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                           HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(topology) == 0) {
        for (int i = 0; i < TW_COUNT_OF(caches); i++) {
            hwloc_obj_t cache = hwloc_get_obj_by_type(topology, caches[i], 0);
            if (cache)
                share_out(topology, cache, cache->attr->cache.size, &levels[i]);
        }
        hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
        const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
        if (model)
            snprintf(processor, sizeof processor, "%s", model);
        if (package)
            take_family(package);
        hwloc_obj_t machine = hwloc_get_root_obj(topology);
        share_out(topology, machine, machine->total_memory, &levels[3]);
    }
    hwloc_topology_destroy(topology);
    for (int i = 1; i < found.levels; i++)
        levels[i].bytes = tw_max(levels[i].bytes, levels[i - 1].bytes);
}

static struct {
    tw_status status;
    tw_target target; /* no levels: there is none */
    char message[TW_MESSAGE_BYTES];
} calibration;

static void look_around(void) {
    read_topology();
    const char *path = getenv("TILEWISE_CALIBRATION");
    if (path && *path)
        calibration.status = tw_read_target(path, &calibration.target);
    if (calibration.status != TW_OK)
        snprintf(calibration.message, sizeof calibration.message, "%s", tw_last_error());
}

/* Only costs are taken: sizes and the count of tiles stay this machine's. */
static tw_status take_calibration(tw_target *host) {
    const tw_target *fitted = &calibration.target;
    if (calibration.status != TW_OK)
        return TW_FAIL(TW_ERROR_VALUE, "TILEWISE_CALIBRATION: %s", calibration.message);
    if (!fitted->levels)
        return TW_OK;
    if (fitted->isa != host->isa || fitted->levels != host->levels ||
        !tw_prices_instructions(fitted))
        return TW_FAIL(TW_ERROR_VALUE,
                       "TILEWISE_CALIBRATION describes another machine than this %s one: run "
                       "'tilewise calibrate' here",
                       tw_isa_name(host->isa));
    host->hertz = fitted->hertz;
    host->exchange_rate = fitted->exchange_rate;
    host->barrier_cycles = fitted->barrier_cycles;
    memcpy(host->core, fitted->core, sizeof host->core);
    for (int i = 0; i < host->levels; i++)
        host->level[i].rate = fitted->level[i].rate;
    return TW_OK;
}

tw_status tw_detect_host(tw_target *target) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TW_TRY(tw_check_thread_settings());
    pthread_once(&once, look_around);
    tw_isa isa;
    TW_TRY(tw_host_isa(&isa));
    *target = tw_cpu_target(isa);
    memcpy(target->name, "host", sizeof "host");
    memcpy(target->level, found.level, sizeof found.level);
    target->hertz = found.hertz;
    memcpy(target->core, found.core, sizeof found.core);
    target->tiles = tw_get_num_threads();
    target->features = tw_usable_features(isa);
    return TW_OK;
}

tw_status tw_host_target(tw_target *target) {
    TW_TRY(tw_detect_host(target));
    return take_calibration(target);
}

tw_status tw_name_host(tw_machine_name *name) {
    tw_target host;
    TW_TRY(tw_detect_host(&host));
    snprintf(name->text, sizeof name->text, "%s, %s, caches of %" PRId64 " and %" PRId64 " bytes",
             processor, tw_isa_name(host.isa), host.level[0].bytes, host.level[1].bytes);
    return TW_OK;
}
