#include "sparse/product/constraints.h"

#include <stdio.h>
#include <string.h>

#include "tensor/tensor.h"

#include "partition/strips.h"

/* Of a scratchpad: the operands, and whatever else runs there, need the rest. */
static const double MEMORY_PROPORTION = 0.6;

static tw_status check_constraint(const char *name, int64_t value, int64_t most) {
    if (value < 0 || value > tw_max(most, 1))
        return TW_FAIL(TW_ERROR_VALUE, "%s is %" PRId64 ", but this product allows 1 to %" PRId64,
                       name, value, tw_max(most, 1));
    return TW_OK;
}

bool tw_allows_kernel(const tw_constraints *constraints, const tw_kernel *kernel) {
    const size_t length = strlen(constraints->kernel.text);
    if (!length)
        return true;
    const tw_kernel_name own = tw_name_kernel(kernel);
    return strncmp(own.text, constraints->kernel.text, length) == 0 &&
           strchr("-", own.text[length]);
}

static tw_status check_kernel(const tw_constraints *constraints, tw_isa isa,
                              tw_kernel_query query) {
    const tw_kernel *kernel;
    char names[TW_MESSAGE_BYTES] = "";
    for (int i = 0; (kernel = tw_kernel_at(&query, i)); i++) {
        if (tw_allows_kernel(constraints, kernel))
            return TW_OK;
        const size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                 tw_name_kernel(kernel).text);
    }
    return TW_FAIL(TW_ERROR_VALUE,
                   "there is no kernel \"%s\" for %s: use one of these, or its first words: %s",
                   constraints->kernel.text, tw_isa_name(isa), names);
}

static tw_status check_counts(const tw_constraints *constraints, const tw_target *target,
                              const tw_product_problem *p, bool sampled) {
    const int64_t grain = tw_slice_grain(target, p->input, 1);
    const int64_t columns = tw_ceil_div(p->n, grain) * p->batch;
    TW_TRY(check_constraint("n_split", constraints->n_split,
                            tw_min(columns, sampled ? target->tiles : UINT16_MAX)));
    TW_TRY(check_constraint("passes", constraints->passes, tw_min(columns, TW_MOST_PASSES)));
    TW_TRY(check_constraint("bands", constraints->bands, p->k));
    TW_TRY(check_constraint("k_split", constraints->k_split, tw_min(p->k, target->tiles)));
    TW_TRY(check_constraint("panel", constraints->panel, UINT16_MAX));
    TW_TRY(check_constraint("block_rows", constraints->block_rows, TW_MOST_BLOCK_ROWS));
    if (constraints->k_split && constraints->bands % constraints->k_split)
        return TW_FAIL(TW_ERROR_VALUE,
                       "k_split is %" PRId64 ", which does not divide bands, %" PRId64,
                       constraints->k_split, constraints->bands);
    if ((uint64_t)constraints->strips > TW_NO_STRIPS)
        return TW_FAIL(TW_ERROR_VALUE, "strips: %d is no tw_strips", (int)constraints->strips);
    if (tw_requires_strips(constraints) && constraints->k_split > 1)
        return TW_FAIL(TW_ERROR_VALUE, "strips and k_split are two ways to partition A: give one");
    return tw_check_block_size(constraints->side);
}

/* Rows stay whole, since partial results would be rounded. */
static tw_status check_int8(const tw_constraints *constraints, const tw_target *target) {
    if (!tw_prices_instructions(target) || !tw_has_caches(target))
        return TW_FAIL(TW_ERROR_VALUE,
                       "a quantized product is planned for processors with caches, which %s is not",
                       target->name);
    if (constraints->k_split > 1 || tw_requires_strips(constraints))
        return TW_FAIL(TW_ERROR_VALUE,
                       "a quantized product keeps its rows whole, and takes no k_split or strips");
    return TW_OK;
}

tw_status tw_take_constraints(const tw_matmul_options *options, bool sampled,
                              const tw_target *target, tw_product_problem *problem,
                              tw_constraints *constraints) {
    *constraints = (tw_constraints){
        .n_split = options->n_split,
        .k_split = options->k_split,
        .bands = options->bands,
        .passes = options->passes,
        .panel = options->panel,
        .block_rows = options->block_rows,
        .side = options->block_size,
        .keep_order = !options->reorder,
        .strips = options->partition && !options->strips ? TW_ROW_STRIPS : options->strips,
        .memory_proportion = options->memory_proportion + 0.0};
    if (options->kernel)
        snprintf(constraints->kernel.text, sizeof constraints->kernel.text, "%s", options->kernel);
    if (options->partials) {
        TW_TRY(tw_check_float(options->partials, "partials"));
        problem->partials = options->partials;
    }
    if (!(constraints->memory_proportion >= 0 && constraints->memory_proportion <= 1))
        return TW_FAIL(TW_ERROR_VALUE,
                       "memory_proportion is %g: give a share above 0 and at most 1",
                       constraints->memory_proportion);
    TW_TRY(tw_check_target_type(target, tw_working_type(problem)));
    TW_TRY(check_counts(constraints, target, problem, sampled));
    if (problem->int8)
        TW_TRY(check_int8(constraints, target));
    return check_kernel(constraints, target->isa, tw_kernels_for(target, problem, sampled));
}

double tw_most_bytes(const tw_constraints *constraints, const tw_target *target) {
    return constraints->memory_proportion > 0
               ? constraints->memory_proportion * (double)tw_tile_bytes(target)
               : MEMORY_PROPORTION * tw_memory_limit(target);
}

tw_status tw_refuse_constraints(const tw_constraints *constraints) {
    return TW_FAIL(
        TW_ERROR_VALUE,
        "no plan has kernel=%s, n_split=%" PRId64 ", passes=%" PRId64 ", bands=%" PRId64
        " and k_split=%" PRId64 " (0 is any): each slice of each pass needs a whole vector of "
        "columns and k_split tiles, and a packed band of B must be within the kernel's "
        "16-bit indices",
        *constraints->kernel.text ? constraints->kernel.text : "any", constraints->n_split,
        constraints->passes, constraints->bands, constraints->k_split);
}

tw_status tw_refuse_size(const tw_constraints *constraints, const tw_target *target, double bytes) {
    const double most = tw_most_bytes(constraints, target);
    char fixed[64];
    snprintf(fixed, sizeof fixed, "%s%s%s", constraints->passes ? "passes, " : "",
             constraints->n_split ? "n_split, " : "", constraints->bands ? "bands, " : "");
    if (bytes <= most)
        return TW_FAIL(TW_ERROR_LIMIT,
                       "no plan has few enough rows of B on a tile of %s for its kernel's offsets: "
                       "raise %sor the target's tiles",
                       target->name, *fixed ? fixed : "bands, ");
    if (bytes > (double)tw_tile_bytes(target))
        return TW_FAIL(TW_ERROR_LIMIT,
                       "no plan fits a tile of %s: the nearest needs %.0f bytes, in up to %d "
                       "passes, and the tile has %" PRId64
                       ". Cut the problem%s%sor raise the target's memory or tiles",
                       target->name, bytes, TW_MOST_PASSES, tw_tile_bytes(target),
                       *fixed ? ", raise " : ", ", fixed);
    return TW_FAIL(
        TW_ERROR_LIMIT,
        "no plan fits a tile of %s: the nearest needs %.0f bytes, and may have %.0f of the "
        "tile's %" PRId64 ". Raise %smemory_proportion, or raise the target's memory or tiles",
        target->name, bytes, floor(most), tw_tile_bytes(target), fixed);
}
