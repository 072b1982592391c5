/* Targets and plans, as commands show them. */
#include <errno.h>

#include "cli.h"

tw_target *open_target(const char *name) {
    tw_target *target;
    check(tw_target_open(name ? name : "host", &target));
    return target;
}

bool load_findings(const char *path, bool may_be_absent) {
    const tw_status status = path ? tw_findings_load(path) : TW_OK;
    if (status == TW_OK || (status == TW_ERROR_IO && errno == ENOENT && may_be_absent))
        return true;
    if (status != TW_ERROR_FORMAT && status != TW_ERROR_LIMIT)
        check(status);
    fprintf(stderr, "tilewise: %s; the file is left alone\n", tw_last_error());
    return false;
}

void print_text(char *text) {
    fputs(text, stdout);
    tw_text_free(text);
}

void explain_with(describer *describe, const void *plan, bool as_text, bool as_json,
                  const char *svg_path) {
    char *text;
    if (svg_path) {
        check(describe(plan, TW_SVG, &text));
        check(tw_text_write(svg_path, text));
        tw_text_free(text);
    }
    if (as_text || as_json) {
        check(describe(plan, as_json ? TW_JSON : TW_TEXT, &text));
        print_text(text);
    }
}

static tw_status describe_plan(const void *plan, tw_notation notation, char **out) {
    return tw_plan_describe(plan, notation, out);
}

void explain(const tw_plan *plan, bool as_text, bool as_json, const char *svg_path) {
    explain_with(describe_plan, plan, as_text, as_json, svg_path);
}
