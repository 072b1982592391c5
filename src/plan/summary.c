#include <string.h>

#include "plan/report.h"

/* The report's keys that the summary words for itself. Any other is one of the operation's
 * `config_keys`, or describes the problem. */
static const char WORDED[] =
    "operation target chosen_by predicted_seconds priced_by cycles breakdown tiles_used reorder "
    "peak_tile_bytes exchange_bytes plan_bytes scratch_bytes shared_bytes stages children "
    "runners_up products";

static bool is_among(const char *key, const char *keys) {
    const size_t length = strlen(key);
    for (const char *at = keys; at && (at = strstr(at, key)); at += length)
        if ((at == keys || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

/* The configuration keys of `object` whose values differ from `other`'s. If that is NULL, those
 * whose values are not 0, 1, false or "none". */
static json_t *config_of(json_t *object, const json_t *other, const char *keys) {
    json_t *config = json_object(), *value;
    const char *key;
    json_object_foreach (object, key, value) {
        const bool plain = json_is_false(value) || strcmp(text_at(object, key), "none") == 0 ||
                           (json_is_integer(value) && json_integer_value(value) <= 1);
        const json_t *theirs = json_object_get(other, key);
        if (is_among(key, keys) && (other ? theirs && !json_equal(value, theirs) : !plain))
            tw_put(&config, key, json_incref(value));
    }
    return config;
}

typedef struct {
    char text[32];
} quantity;

/* Three digits, with the prefix that suits, from nano to tera. */
static quantity in_units(double x, const char *unit) {
    static const char *const prefixes[] = {"n", "u", "m", "", "k", "M", "G", "T"};
    const int power =
        x > 0 ? (int)fmax(-3, fmin(*unit == 's' ? 0 : 4, floor(log10(x / 0.9995) / 3))) : 0;
    quantity q;
    snprintf(q.text, sizeof q.text, "%.3g %s%s", x / pow(1000, power), prefixes[power + 3], unit);
    return q;
}

static json_t *reason_for(const json_t *report) {
    const char *by = text_at(report, "chosen_by");
    return json_string(
        strcmp(by, "measurement") == 0 ? "it was the fastest of the candidates that were timed"
        : strcmp(by, "findings") == 0  ? "an earlier measurement found it the fastest"
                                       : "the cost model finds it the cheapest that fits");
}

/* Names the two largest shares of the predicted time. */
static json_t *bound_of(const json_t *report) {
    static const char *const causes[][2] = {{"kernel", "the kernel"},
                                            {"fetch_b", "fetching B"},
                                            {"fetch_values", "reading A"},
                                            {"place", "storing results"},
                                            {"clear", "clearing partials"},
                                            {"exchange_partials", "exchanging partials"},
                                            {"add_partials", "adding partials"},
                                            {"barriers", "barriers"},
                                            {"compute", "computing"},
                                            {"exchange", "moving data, and barriers"},
                                            {"reduce", "adding partials"}};
    const json_t *cycles = json_object_get(report, "cycles"),
                 *parts = json_object_get(report, "breakdown");
    const char *names[2] = {"nothing", NULL};
    double shares[2] = {0, 0};
    for (int i = 0; i < TW_COUNT_OF(causes); i++) {
        const double share = 100 * number_at(parts ? parts : cycles, causes[i][0]) /
                             fmax(number_at(cycles, "total"), 1);
        if (share > shares[0]) {
            names[1] = names[0];
            shares[1] = shares[0];
            names[0] = causes[i][1];
            shares[0] = share;
        } else if (share > shares[1]) {
            names[1] = causes[i][1];
            shares[1] = share;
        }
    }
    return shares[1] > 0 ? json_sprintf("%s (%.0f%% of the time), then %s (%.0f%%)", names[0],
                                        shares[0], names[1], shares[1])
                         : json_string(names[0]);
}

json_t *tw_summarise(json_t *report, const tw_operation *operation) {
    json_t *problem = json_object(), *lists = json_object(), *others = json_array(), *value;
    const char *key;
    size_t i;
    json_object_foreach (report, key, value)
        if (!is_among(key, operation->config_keys) && !is_among(key, WORDED))
            tw_put(json_is_object(json_array_get(value, 0)) ? &lists : &problem, key,
                   json_incref(value));
    json_array_foreach (json_object_get(report, "runners_up"), i, value) {
        json_t *line = json_pack(
            "{so}", "time", json_sprintf("%+.0f%%", 100 * number_at(value, "relative_time") - 100));
        tw_merge(&line, config_of(value, report, operation->config_keys));
        tw_append(&others, line);
    }
    const double tiles = number_at(report, "tiles_used");
    json_t *summary = report ? json_object() : NULL;
    tw_put(&summary, "plan",
           json_sprintf("%s on %s", text_at(report, "operation"), text_at(report, "target")));
    if (!problem || json_object_size(problem))
        tw_put(&summary, "problem", json_incref(problem));
    tw_put(&summary, "chosen", config_of(report, NULL, operation->config_keys));
    tw_put(&summary, "why", reason_for(report));
    tw_put(&summary, "predicted time",
           json_sprintf("%s on %.0f tile%s, priced by %s",
                        in_units(number_at(report, "predicted_seconds"), "s").text, tiles,
                        tiles == 1 ? "" : "s", text_at(report, "priced_by")));
    tw_put(&summary, "bound by", bound_of(report));
    tw_put(&summary, "memory",
           json_sprintf("%s for the plan, and at most %s on a tile",
                        in_units(number_at(report, "plan_bytes"), "B").text,
                        in_units(number_at(report, "peak_tile_bytes"), "B").text));
    tw_put(&summary, "runners-up",
           !others || json_array_size(others) ? json_incref(others)
                                              : json_string("none came near"));
    tw_merge(&summary, lists);
    json_decref(problem);
    json_decref(others);
    json_decref(report);
    return summary;
}
