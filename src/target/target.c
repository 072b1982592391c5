/* Targets by name, and their descriptions. */
#include "target/target.h"

#include <string.h>

#include "base/document.h"
#include "base/memory.h"

tw_status tw_target_open(const char *name, tw_target **out) {
    TW_REQUIRE(name);
    TW_REQUIRE(out);
    if (strcmp(name, "host") != 0)
        return TW_FAIL(TW_ERROR_VALUE, "there is no target \"%s\": use host", name);
    tw_target target;
    TW_TRY(tw_host_target(&target));
    tw_target *copy = tw_allocate(1, sizeof *copy);
    if (!copy)
        return TW_ERROR_MEMORY;
    *copy = target;
    *out = copy;
    return TW_OK;
}

void tw_target_free(tw_target *target) {
    free(target);
}

tw_status tw_target_describe(const tw_target *target, tw_notation notation, char **out) {
    TW_REQUIRE(target);
    json_t *levels = json_array();
    for (const tw_level *level = target->level; level < target->level + target->levels; level++)
        tw_append(&levels,
                  json_pack("{sI sf}", "bytes", (json_int_t)level->bytes, "rate", level->rate));
    return tw_write_document(
        json_pack("{ss si ss sf so sf sf}", "name", target->name, "tiles", target->tiles, "isa",
                  tw_isa_name(target->isa), "hertz", target->hertz, "memory", levels,
                  "exchange_rate", target->exchange_rate, "barrier_cycles", target->barrier_cycles),
        notation, out);
}
