/* This machine as a target. Sizes come from hwloc, since sysconf can be wrong tenfold under a
 * hypervisor. Where the system does not tell, a typical core's stand. */
#include <hwloc.h>
#include <pthread.h>
#include <string.h>

#include "base/sizes.h"
#include "base/threads.h"
#include "target/target.h"

static tw_level levels[TW_MOST_LEVELS];

static void share_out(hwloc_topology_t topology, hwloc_obj_t holder, uint64_t bytes,
                      tw_level *level) {
    int cores = hwloc_get_nbobjs_inside_cpuset_by_type(topology, holder->cpuset, HWLOC_OBJ_CORE);
    if (bytes)
        level->bytes = (int64_t)bytes / tw_max(cores, 1);
}

static void read_topology(void) {
    static const hwloc_obj_type_t caches[] = {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE,
                                              HWLOC_OBJ_L3CACHE};
    const tw_target typical = tw_cpu_target(TW_ISA_portable);
    memcpy(levels, typical.level, sizeof levels);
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
        hwloc_obj_t machine = hwloc_get_root_obj(topology);
        share_out(topology, machine, machine->total_memory, &levels[3]);
    }
    hwloc_topology_destroy(topology);
    for (int i = 1; i < typical.levels; i++)
        levels[i].bytes = tw_max(levels[i].bytes, levels[i - 1].bytes);
}

tw_status tw_host_target(tw_target *target) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TW_TRY(tw_check_thread_settings());
    pthread_once(&once, read_topology);
    tw_isa isa;
    TW_TRY(tw_host_isa(&isa));
    *target = tw_cpu_target(isa);
    memcpy(target->name, "host", sizeof "host");
    memcpy(target->level, levels, sizeof levels);
    target->tiles = tw_get_num_threads();
    return TW_OK;
}
