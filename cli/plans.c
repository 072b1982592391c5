/* Targets and plans, as commands show them. */
#include "cli.h"

tw_target *open_target(const char *name) {
    tw_target *target;
    check(tw_target_open(name ? name : "host", &target));
    return target;
}

void print_text(char *text) {
    fputs(text, stdout);
    tw_text_free(text);
}

void explain(const tw_plan *plan, bool as_text, bool as_json, const char *svg_path) {
    char *text;
    if (svg_path) {
        check(tw_plan_describe(plan, TW_SVG, &text));
        check(tw_text_write(svg_path, text));
        tw_text_free(text);
    }
    if (as_text || as_json) {
        check(tw_plan_describe(plan, as_json ? TW_JSON : TW_TEXT, &text));
        print_text(text);
    }
}
