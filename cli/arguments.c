/* From a command's table of options to getopt's, and to its help. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static const command_option threads = {"threads", 't', "N", "run on N threads"};
static const command_option help = {"help", 'h', NULL, "show this text"};

enum { ALL_OPTIONS = MOST_OPTIONS + 2, FIRST_LONG_CODE = 256 };

static void print_help(const command *which, const command_option *const *options) {
    printf("Usage: %s %s %s\n\n%s\n%s\n\nOptions:\n", this_program.name, which->name,
           which->synopsis, which->summary, which->details);
    for (const command_option *option; (option = *options); options++) {
        char spelling[64];
        snprintf(spelling, sizeof spelling, "--%s %s", option->name,
                 option->value ? option->value : "");
        if (option->letter)
            printf("  -%c, %-26s %s\n", option->letter, spelling, option->help);
        else
            printf("      %-26s %s\n", spelling, option->help);
    }
}

static int64_t parse_integer(const command *which, const char *name, const char *text,
                             int64_t least, int64_t most) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno || value < least || value > most)
        fail_usage(which, "--%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                   name, least, most, text);
    return value;
}

arguments parse_arguments(const command *which, int count, char **words) {
    const command_option *options[ALL_OPTIONS + 1] = {0};
    int total = 0;
    for (; which->options[total].name; total++)
        options[total] = &which->options[total];
    options[total++] = &threads;
    options[total++] = &help;

    struct option spellings[ALL_OPTIONS + 1] = {0};
    char letters[2 * ALL_OPTIONS + 2] = ":", *end = letters + 1;
    for (int i = 0; i < total; i++) {
        const command_option *option = options[i];
        spellings[i] =
            (struct option){option->name, option->value ? required_argument : no_argument, NULL,
                            option->letter ? option->letter : FIRST_LONG_CODE + i};
        if (option->letter)
            *end++ = option->letter;
        if (option->letter && option->value)
            *end++ = ':';
    }

    arguments args = {.command = which};
    for (int code; (code = getopt_long(count, words, letters, spellings, NULL)) != -1;) {
        int i = 0;
        while (i < total && spellings[i].val != code)
            i++;
        if (code == '?' && optopt && optopt < FIRST_LONG_CODE && words[optind - 1][1] != '-')
            fail_usage(which, "there is no option '-%c'", optopt);
        if (i == total)
            fail_usage(which,
                       code == ':' ? "'%s' needs a value"
                       : optopt    ? "'%s' takes no value"
                                   : "'%s' is no option, or the start of several",
                       words[optind - 1]);
        if (options[i] == &help) {
            print_help(which, options);
            succeed();
        }
        if (options[i] != &threads && args.values[i])
            fail_usage(which, "--%s is given twice", options[i]->name);
        const char *value = options[i]->value && optarg ? optarg : "";
        if (options[i] == &threads)
            check(
                tw_set_num_threads((int)parse_integer(which, "threads", value, 1, TW_MAX_THREADS)));
        else
            args.values[i] = value;
    }
    args.files = words + optind;
    args.file_count = count - optind;
    if (args.file_count < which->fewest_files || args.file_count > which->most_files)
        fail_usage(which, "too %s files: the usage is '%s %s %s'",
                   args.file_count < which->fewest_files ? "few" : "many", this_program.name,
                   which->name, which->synopsis);
    return args;
}

int64_t integer_option(const arguments *args, int option, int64_t least, int64_t most,
                       int64_t otherwise) {
    const char *text = args->values[option], *name = args->command->options[option].name;
    return text ? parse_integer(args->command, name, text, least, most) : otherwise;
}

double real_option(const arguments *args, int option, double otherwise) {
    const char *text = args->values[option];
    if (!text)
        return otherwise;
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !isfinite(value))
        fail_usage(args->command, "--%s takes a number, not '%s'",
                   args->command->options[option].name, text);
    return value;
}

tw_dtype dtype_option(const arguments *args, int option) {
    static const char *const in_full[] = {
        [TW_F32] = "float32", [TW_F64] = "float64", [TW_F16] = "float16", [TW_BF16] = "bfloat16"};
    const char *text = args->values[option];
    for (tw_dtype dtype = TW_F32; text && tw_dtype_size(dtype); dtype++)
        if (strcmp(text, tw_dtype_name(dtype)) == 0 ||
            (dtype < sizeof in_full / sizeof *in_full && strcmp(text, in_full[dtype]) == 0))
            return dtype;
    if (text)
        fail_usage(args->command, "--%s takes a type such as f32 or f64, not '%s'",
                   args->command->options[option].name, text);
    return 0;
}

tw_strips strips_option(const arguments *args, int option) {
    static const char *const names[] = {
        [TW_ROW_STRIPS] = "rows", [TW_COLUMN_STRIPS] = "columns", [TW_NO_STRIPS] = "none"};
    const char *text = args->values[option];
    for (tw_strips strips = TW_ROW_STRIPS; text && strips <= TW_NO_STRIPS; strips++)
        if (strcmp(text, names[strips]) == 0)
            return strips;
    if (text)
        fail_usage(args->command, "--strips takes rows, columns or none, not '%s'", text);
    return 0;
}
