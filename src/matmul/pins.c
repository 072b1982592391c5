#include "matmul/pins.h"

#include <stdio.h>
#include <string.h>

#include "format/tensor.h"
#include "matmul/choice.h"
#include "partition/strips.h"

/* Of a tile without caches: the operands, and whatever else runs there, need the rest. */
static const double MEMORY_PROPORTION = 0.6;

static tw_status check_pin(const char *name, int64_t value, int64_t most) {
    if (value < 0 || value > tw_max(most, 1))
        return TW_FAIL(TW_ERROR_VALUE, "%s is %" PRId64 ", but this product allows 1 to %" PRId64,
                       name, value, tw_max(most, 1));
    return TW_OK;
}

bool tw_is_pinned_kernel(const tw_pins *pins, const tw_kernel *kernel) {
    const size_t length = strlen(pins->kernel.text);
    if (!length)
        return true;
    const tw_kernel_name own = tw_name_kernel(kernel);
    return strncmp(own.text, pins->kernel.text, length) == 0 && strchr("-", own.text[length]);
}

static tw_status check_kernel(const tw_pins *pins, tw_isa isa, tw_dtype dtype, bool sampled) {
    const tw_kernel *kernel;
    char names[TW_MESSAGE_BYTES] = "";
    for (int i = 0; (kernel = tw_kernel_at(isa, dtype, sampled, i)); i++) {
        if (tw_is_pinned_kernel(pins, kernel))
            return TW_OK;
        const size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                 tw_name_kernel(kernel).text);
    }
    return TW_FAIL(TW_ERROR_VALUE,
                   "there is no kernel \"%s\" for %s: use one of these, or its first words: %s",
                   pins->kernel.text, tw_isa_name(isa), names);
}

static tw_status check_counts(const tw_pins *pins, const tw_target *target,
                              const tw_matmul_problem *p, bool sampled) {
    const int64_t grain =
        tw_has_caches(target) ? 1 : target->slice_bytes / (int64_t)tw_dtype_size(p->input);
    const int64_t columns = tw_ceil_div(p->n, grain) * p->batch;
    TW_TRY(
        check_pin("n_split", pins->n_split, tw_min(columns, sampled ? target->tiles : UINT16_MAX)));
    TW_TRY(check_pin("passes", pins->passes, tw_min(columns, TW_MOST_PASSES)));
    TW_TRY(check_pin("bands", pins->bands, p->k));
    TW_TRY(check_pin("k_split", pins->k_split, tw_min(p->k, target->tiles)));
    TW_TRY(check_pin("panel", pins->panel, UINT16_MAX));
    TW_TRY(check_pin("block_rows", pins->block_rows, TW_MOST_BLOCK_ROWS));
    if (pins->k_split && pins->bands % pins->k_split)
        return TW_FAIL(TW_ERROR_VALUE,
                       "k_split is %" PRId64 ", which does not divide bands, %" PRId64,
                       pins->k_split, pins->bands);
    if ((uint64_t)pins->strips > TW_NO_STRIPS)
        return TW_FAIL(TW_ERROR_VALUE, "strips: %d is no tw_strips", (int)pins->strips);
    if (tw_pins_strips(pins) && pins->k_split > 1)
        return TW_FAIL(TW_ERROR_VALUE, "strips and k_split are two ways to deal A: give one");
    return tw_check_block_size(pins->side);
}

tw_status tw_take_pins(const tw_matmul_options *options, bool sampled, const tw_target *target,
                       tw_matmul_problem *problem, tw_pins *pins) {
    *pins = (tw_pins){.n_split = options->n_split,
                      .k_split = options->k_split,
                      .bands = options->bands,
                      .passes = options->passes,
                      .panel = options->panel,
                      .block_rows = options->block_rows,
                      .side = options->block_size,
                      .keep_order = !options->reorder,
                      .strips =
                          options->partition && !options->strips ? TW_ROW_STRIPS : options->strips,
                      .memory_proportion = options->memory_proportion + 0.0};
    if (options->kernel)
        snprintf(pins->kernel.text, sizeof pins->kernel.text, "%s", options->kernel);
    if (options->partials) {
        TW_TRY(tw_check_float(options->partials, "partials"));
        problem->partials = options->partials;
    }
    if (!(pins->memory_proportion >= 0 && pins->memory_proportion <= 1))
        return TW_FAIL(TW_ERROR_VALUE,
                       "memory_proportion is %g: give a share above 0 and at most 1",
                       pins->memory_proportion);
    TW_TRY(tw_check_target_type(target, tw_working_type(problem)));
    TW_TRY(check_counts(pins, target, problem, sampled));
    return check_kernel(pins, target->isa, tw_working_type(problem), sampled);
}

double tw_most_bytes(const tw_pins *pins, const tw_target *target) {
    const double usual = tw_has_caches(target) ? INFINITY : MEMORY_PROPORTION;
    return (pins->memory_proportion > 0 ? pins->memory_proportion : usual) *
           (double)tw_tile_bytes(target);
}

tw_status tw_refuse_pins(const tw_pins *pins) {
    return TW_FAIL(TW_ERROR_VALUE,
                   "no plan has kernel=%s, n_split=%" PRId64 ", passes=%" PRId64 ", bands=%" PRId64
                   " and k_split=%" PRId64
                   " (0 is any): each slice of each pass needs a whole vector of "
                   "columns and k_split tiles, and a packed band of B must be within the kernel's "
                   "16-bit indices",
                   *pins->kernel.text ? pins->kernel.text : "any", pins->n_split, pins->passes,
                   pins->bands, pins->k_split);
}

tw_status tw_refuse_size(const tw_pins *pins, const tw_target *target, double bytes) {
    const double most = tw_most_bytes(pins, target);
    char pinned[64];
    snprintf(pinned, sizeof pinned, "%s%s%s", pins->passes ? "passes, " : "",
             pins->n_split ? "n_split, " : "", pins->bands ? "bands, " : "");
    if (bytes <= most)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "no plan has few enough rows of B on a tile of %s for its kernel's offsets: "
                       "raise %sor the target's tiles",
                       target->name, *pinned ? pinned : "bands, ");
    if (bytes > (double)tw_tile_bytes(target))
        return TW_FAIL(TW_ERROR_LIMIT,
                       "no plan fits a tile of %s: the nearest needs %.0f bytes, in up to %d "
                       "passes, and the tile has %" PRId64
                       ". Cut the problem%s%sor raise the target's memory or tiles",
                       target->name, bytes, TW_MOST_PASSES, tw_tile_bytes(target),
                       *pinned ? ", raise " : ", ", pinned);
    return TW_FAIL(
        TW_ERROR_LIMIT,
        "no plan fits a tile of %s: the nearest needs %.0f bytes, and may have %.0f of the "
        "tile's %" PRId64 ". Raise %smemory_proportion, or raise the target's memory or tiles",
        target->name, bytes, floor(most), tw_tile_bytes(target), pinned);
}
