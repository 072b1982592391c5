/* tilewise calibrate */
#include "cli.h"

enum { OUTPUT, SECONDS };

static void run(const arguments *args) {
    const char *path = args->values[OUTPUT];
    tw_target *target;
    char *text;
    check(tw_calibrate(real_option(args, SECONDS, 30), &target));
    check(tw_target_describe(target, TW_JSON, &text));
    tw_target_free(target);
    if (!path) {
        print_text(text);
        return;
    }
    check(tw_text_write(path, text));
    tw_text_free(text);
}

const command calibrate_command = {
    .name = "calibrate",
    .synopsis = "[-o FILE] [OPTIONS]",
    .summary = "Fit the cost model to this machine, and write it as a target file.",
    .details =
        "It times generated products, so run it on a quiet machine. Give the file to --target, or\n"
        "name it in TILEWISE_CALIBRATION, and every plan for the host then uses its costs.",
    .run = run,
    .options = {
        [OUTPUT] = {"output", 'o', "FILE", "where the JSON goes (standard output)", WRITTEN},
        [SECONDS] = {"seconds", 0, "X", "about how long to take (30)"}}};
