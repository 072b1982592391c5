/* Checks on a command's outputs. */
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli.h"

static bool same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* By any name. Pipes and terminals store nothing, so they may be both read and written. */
static bool same_file(const char *first, const char *second) {
    struct stat a, b;
    return second && stat(first, &a) == 0 && stat(second, &b) == 0 && same_inode(&a, &b) &&
           (S_ISREG(a.st_mode) || S_ISBLK(a.st_mode));
}

/* The same name in the same folder, whether or not the file exists yet. */
static bool same_name(const char *first, const char *second) {
    char paths[4][PATH_MAX];
    for (int i = 0; i < 4; i++)
        snprintf(paths[i], PATH_MAX, "%s", i % 2 ? second : first);
    struct stat a, b;
    return strcmp(basename(paths[0]), basename(paths[1])) == 0 &&
           stat(dirname(paths[2]), &a) == 0 && stat(dirname(paths[3]), &b) == 0 &&
           same_inode(&a, &b);
}

bool is_stream(const char *path) {
    int stream = 0;
    if (path)
        check(tw_check_destination(path, &stream));
    return stream;
}

static void check_output(const arguments *args, int option) {
    const command_option *options = args->command->options;
    const char *path = args->values[option], *name = options[option].name;
    const char *input = NULL, *calibration = getenv("TILEWISE_CALIBRATION");
    if (strcmp(args->command->name, "calibrate") != 0 && same_file(path, calibration))
        input = calibration;
    for (int i = 0; i < args->file_count; i++)
        input = same_file(path, args->files[i]) ? args->files[i] : input;
    for (int i = 0; options[i].name; i++)
        input =
            options[i].file == READ && same_file(path, args->values[i]) ? args->values[i] : input;
    if (input)
        fail("--%s %s would overwrite the input %s", name, path, input);
    const bool stream = is_stream(path);
    for (int i = 0; i < option; i++) {
        const char *other = options[i].file == WRITTEN ? args->values[i] : NULL;
        if (other && (same_file(path, other) || same_name(path, other)) &&
            !(stream && is_stream(other)))
            fail("--%s and --%s name the same file, %s", options[i].name, name, path);
    }
}

void check_outputs(const arguments *args) {
    for (int i = 0; args->command->options[i].name; i++)
        if (args->values[i] && args->command->options[i].file == WRITTEN)
            check_output(args, i);
}

const char *output_option(const arguments *args, int option) {
    const char *path = args->values[option], *name = args->command->options[option].name;
    if (!path)
        fail_usage(args->command, "--%s FILE is missing", name);
    if (fnmatch("*.@(npy|mtx)?(.gz)", path, FNM_EXTMATCH | FNM_CASEFOLD) != 0 && writes_outputs() &&
        !is_stream(path))
        fail_usage(args->command,
                   "--%s must end with .npy or .mtx, and then .gz if you like, not '%s'", name,
                   path);
    return path;
}
