/* A target as JSON, both ways, from one table of its numbers. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/document.h"
#include "base/memory.h"
#include "target/target.h"

enum { FORMAT_VERSION = 1, MOST_FILE_BYTES = 1 << 16 };

typedef struct {
    const char *key;
    size_t offset;
    enum { WHOLE = 1, OPTIONAL = 2 } traits; /* an optional one left out is a processor core's */
    double least, most;
} field;

#define AT(member) offsetof(tw_target, member)
static const field fields[] = {{"tiles", AT(tiles), WHOLE, 1, TW_MAX_TILES},
                               {"hertz", AT(hertz), 0, 1e3, 1e12},
                               {"exchange_rate", AT(exchange_rate), 0, 1e-3, 1e6},
                               {"barrier_cycles", AT(barrier_cycles), 0, 0, 1e9},
                               {"workers", AT(workers), WHOLE | OPTIONAL, 1, 1024},
                               {"vector_bytes", AT(vector_bytes), WHOLE | OPTIONAL, 8, 4096},
                               {"widest_type_bytes", AT(widest_type), WHOLE | OPTIONAL, 4, 8},
                               {"sum_setup_cycles", AT(sum.setup), OPTIONAL, 0, 1e6},
                               {"sum_term_cycles", AT(sum.term), OPTIONAL, 0, 1e3},
                               {"sum_vector_cycles", AT(sum.vector), OPTIONAL, 0, 1e3},
                               {"sum_vector_cycles_f16", AT(sum.vector_f16), OPTIONAL, 0, 1e3},
                               {"flops_f32", AT(flops_f32), OPTIONAL, 0, 1e9},
                               {"flops_f16", AT(flops_f16), OPTIONAL, 0, 1e9},
                               {"bus_tiles", AT(bus_tiles), WHOLE | OPTIONAL, 1, 64},
                               {"slice_bytes", AT(slice_bytes), WHOLE | OPTIONAL, 8, 4096},
                               {0}};
static const field level_fields[] = {{"bytes", offsetof(tw_level, bytes), WHOLE, 1024, 0x1p50},
                                     {"rate", offsetof(tw_level, rate), 0, 1e-3, 1e6},
                                     {0}};

#define FIGURE(member) #member, offsetof(tw_kernel_figures, member)
static const field kernel_fields[] = {{FIGURE(side), WHOLE, 1, 16},
                                      {FIGURE(setup), 0, 0, 1e6},
                                      {FIGURE(row), 0, 0, 1e6},
                                      {FIGURE(row_column), 0, 0, 1e6},
                                      {FIGURE(block), 0, 0, 1e6},
                                      {FIGURE(block_column), 0, 0, 1e6},
                                      {FIGURE(clear), OPTIONAL, 0, 1e6},
                                      {FIGURE(reach), WHOLE | OPTIONAL, 1024, 0x1p50},
                                      {0}};
#define CORE_FIELD(NAME, key, typical) {key, TW_##NAME * sizeof(double), OPTIONAL, 0, 1e6},
static const field core_fields[] = {TW_EACH_CORE_COST(CORE_FIELD){0}};

/* Gives NULL, and releases the object, when memory runs out. */
static json_t *with_numbers(json_t *object, const field *table, const void *from) {
    for (const field *f = table; f->key; f++) {
        const void *member = (const char *)from + f->offset;
        json_t *value = f->traits & WHOLE ? json_integer(*(const int64_t *)member)
                                          : json_real(*(const double *)member);
        tw_put(&object, f->key, value);
    }
    return object;
}

tw_status tw_target_describe(const tw_target *target, tw_notation notation, char **out) {
    TW_REQUIRE(target);
    json_t *levels = json_array();
    for (int i = 0; i < target->levels; i++)
        tw_append(&levels, with_numbers(json_object(), level_fields, &target->level[i]));
    json_t *document = json_pack("{si ss ss so}", "version", FORMAT_VERSION, "name", target->name,
                                 "isa", tw_isa_name(target->isa), "memory", levels);
    json_t *kernels = json_array();
    for (int i = 0; i < TW_MOST_FIGURES && target->kernels[i].side; i++) {
        json_t *type =
            json_pack("{ss}", "dtype", tw_dtype_name((tw_dtype)target->kernels[i].dtype));
        tw_append(&kernels, with_numbers(type, kernel_fields, &target->kernels[i]));
    }
    document = with_numbers(document, fields, target);
    if (target->kernels[0].side)
        tw_put(&document, "kernels", json_incref(kernels));
    if (tw_prices_instructions(target))
        tw_put(&document, "core", with_numbers(json_object(), core_fields, target->core));
    json_decref(kernels);
    return tw_write_document(document, notation, out);
}

static tw_status take_number(const json_t *value, const field *f, const char *within, void *into) {
    void *member = (char *)into + f->offset;
    if (!value && f->traits & OPTIONAL)
        return TW_OK;
    if (!value)
        return TW_FAIL(TW_ERROR_FORMAT, "the field \"%s%s\" is missing", within, f->key);
    const double x = json_number_value(value);
    if (!json_is_number(value) || x < f->least || x > f->most ||
        (f->traits & WHOLE && x != floor(x)))
        return TW_FAIL(TW_ERROR_FORMAT, "the field \"%s%s\" must be a %snumber from %.16g to %.16g",
                       within, f->key, f->traits & WHOLE ? "whole " : "", f->least, f->most);
    if (f->traits & WHOLE)
        *(int64_t *)member = (int64_t)x;
    else
        *(double *)member = x;
    return TW_OK;
}

/* The object holds nothing else. A misspelt field is named before the one that it leaves missing.
 */
static tw_status take_numbers(json_t *object, const field *table, const char *within, void *into) {
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const field *f = table;
        while (f->key && strcmp(f->key, key) != 0)
            f++;
        if (!f->key)
            return TW_FAIL(TW_ERROR_FORMAT, "there is no field \"%s%.60s\" in a target", within,
                           key);
    }
    for (const field *f = table; f->key; f++)
        TW_TRY(take_number(json_object_get(object, f->key), f, within, into));
    return TW_OK;
}

static tw_status take_levels(const json_t *list, tw_target *target) {
    if (json_array_size(list) < 1 || json_array_size(list) > TW_MOST_LEVELS)
        return TW_FAIL(TW_ERROR_FORMAT, "the field \"memory\" must be a list of 1 to %d levels",
                       TW_MOST_LEVELS);
    memset(target->level, 0, sizeof target->level);
    target->levels = (int)json_array_size(list);
    for (int i = 0; i < target->levels; i++) {
        char within[32];
        tw_level *level = &target->level[i];
        snprintf(within, sizeof within, "memory[%d].", i);
        TW_TRY(take_numbers(json_array_get(list, (size_t)i), level_fields, within, level));
        if (i > 0 && (level->bytes < level[-1].bytes || level->rate > level[-1].rate))
            return TW_FAIL(TW_ERROR_FORMAT,
                           "the field \"%s%s\" is out of order: each level is at least as "
                           "large and as slow as the one before",
                           within, level->rate > level[-1].rate ? "rate" : "bytes");
    }
    return TW_OK;
}

static tw_status take_kernels(json_t *list, tw_target *target) {
    if (list && (!json_is_array(list) || json_array_size(list) > TW_MOST_FIGURES))
        return TW_FAIL(TW_ERROR_FORMAT, "the field \"kernels\" must be a list of at most %d",
                       TW_MOST_FIGURES);
    for (size_t i = 0; i < json_array_size(list); i++) {
        char within[32];
        snprintf(within, sizeof within, "kernels[%d].", (int)i);
        json_t *item = json_array_get(list, i);
        const char *name = json_string_value(json_object_get(item, "dtype"));
        tw_kernel_figures figures = {.dtype = TW_F32, .reach = INT64_C(1) << 50};
        while (name && figures.dtype <= TW_BF16 &&
               strcasecmp(name, tw_dtype_name((tw_dtype)figures.dtype)) != 0)
            figures.dtype++;
        if (!name || figures.dtype > TW_BF16)
            return TW_FAIL(TW_ERROR_FORMAT, "the field \"%sdtype\" must be f32, f64, f16 or bf16",
                           within);
        json_object_del(item, "dtype");
        TW_TRY(take_numbers(item, kernel_fields, within, &figures));
        if (figures.side == 2 || figures.side & (figures.side - 1) ||
            tw_find_figures(target, figures.side, (tw_dtype)figures.dtype))
            return TW_FAIL(TW_ERROR_FORMAT,
                           "the field \"%sside\" must be 1, 4, 8 or 16, and once for each type",
                           within);
        target->kernels[i] = figures;
    }
    return TW_OK;
}

static tw_status take_core(json_t *object, tw_target *target) {
    if (object && !json_is_object(object))
        return TW_FAIL(TW_ERROR_FORMAT, "the field \"core\" must be an object of costs");
    return take_numbers(object, core_fields, "core.", target->core);
}

/* XML has no place for control characters, U+FFFE or U+FFFF. */
static tw_status take_name(const char *name, tw_target *target) {
    bool printable =
        name && *name && !strstr(name, "\xef\xbf\xbe") && !strstr(name, "\xef\xbf\xbf");
    for (const char *c = name; printable && *c; c++)
        printable = (unsigned char)*c >= ' ';
    if (!printable || strlen(name) >= sizeof target->name)
        return TW_FAIL(TW_ERROR_FORMAT,
                       "the field \"name\" must be printable text of 1 to %d bytes",
                       TW_TARGET_NAME_BYTES - 1);
    memcpy(target->name, name, strlen(name) + 1);
    return TW_OK;
}

static tw_status take_document(json_t *document, tw_target *target) {
    static const char *const others[] = {"version", "isa", "name", "memory", "kernels", "core"};
    if (!json_is_object(document))
        return TW_FAIL(TW_ERROR_FORMAT,
                       "a target is a JSON object, as 'tilewise info --json' writes");
    const json_t *version = json_object_get(document, "version");
    if (version && json_number_value(version) != FORMAT_VERSION)
        return TW_FAIL(TW_ERROR_FORMAT, "the field \"version\" must be %d for this release",
                       FORMAT_VERSION);
    tw_isa isa;
    if (!tw_find_isa(json_string_value(json_object_get(document, "isa")), &isa))
        return TW_FAIL(TW_ERROR_FORMAT, "the field \"isa\" must be " TW_ISA_NAMES);
    *target = tw_cpu_target(isa);
    TW_TRY(take_name(json_string_value(json_object_get(document, "name")), target));
    TW_TRY(take_levels(json_object_get(document, "memory"), target));
    TW_TRY(take_kernels(json_object_get(document, "kernels"), target));
    TW_TRY(take_core(json_object_get(document, "core"), target));
    for (int i = 0; i < TW_COUNT_OF(others); i++)
        json_object_del(document, others[i]);
    TW_TRY(take_numbers(document, fields, "", target));
    if (target->kernels[0].side && tw_prices_instructions(target))
        return TW_FAIL(TW_ERROR_FORMAT,
                       "the field \"kernels\" needs \"flops_f32\": a core is priced by \"core\"");
    const double fewer = fmin(target->flops_f32, target->flops_f16);
    if (fewer < 1 && target->flops_f32 + target->flops_f16 > 0)
        return TW_FAIL(
            TW_ERROR_FORMAT,
            "the fields \"flops_f32\" and \"flops_f16\" must both be 0, or both at least 1");
    return TW_OK;
}

tw_status tw_read_target(const char *path, tw_target *target) {
    json_t *document;
    TW_TRY(tw_read_document(path, MOST_FILE_BYTES, &document));
    const tw_status status = take_document(document, target);
    json_decref(document);
    return status == TW_OK ? TW_OK : TW_FAIL(status, "%s: %s", path, tw_last_error());
}
