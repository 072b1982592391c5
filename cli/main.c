/* The program: which command, and how it ends. */
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static const command *const commands[] = {
    &mul_command,      &sddmm_command, &plan_command,  &partition_command, &reduce_command,
    &cholesky_command, &info_command,  &bench_command, &calibrate_command, NULL};

static void complain(const char *format, va_list values) {
    fputs("tilewise: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
}

/* Both leave through _Exit: what is still allocated is no leak, and half a report is no use. */
void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    complain(format, values);
    va_end(values);
    _Exit(EXIT_FAILURE);
}

void fail_usage(const command *which, const char *format, ...) {
    va_list values;
    va_start(values, format);
    complain(format, values);
    va_end(values);
    fprintf(stderr, "See 'tilewise %s%s--help'.\n", which ? which->name : "", which ? " " : "");
    _Exit(EXIT_USAGE);
}

void check(tw_status status) {
    if (status != TW_OK)
        fail("%s", tw_last_error());
}

static void print_help(void) {
    puts("Usage: tilewise COMMAND [ARGUMENTS]\n\n"
         "Plans linear algebra for this machine, and runs it.\n\nCommands:");
    for (const command *const *each = commands; *each; each++)
        printf("  %-10s %s\n", (*each)->name, (*each)->summary);
    puts("\n'tilewise COMMAND --help' describes a command, and 'tilewise --version' the release.\n"
         "Exit status: 0 on success, 1 for bad input or a failure, 2 for a mistake in usage.");
}

static void dispatch(int count, char **words) {
    if (count < 1)
        fail_usage(NULL, "no command given");
    const command *const *which = commands;
    while (*which && strcmp((*which)->name, words[0]) != 0)
        which++;
    if (*which) {
        arguments args = parse_arguments(*which, count, words);
        (*which)->run(&args);
    } else if (!strcmp(words[0], "--help") || !strcmp(words[0], "-h") ||
               !strcmp(words[0], "help")) {
        print_help();
    } else if (!strcmp(words[0], "--version")) {
        printf("tilewise %s\n", tw_version());
    } else {
        fail_usage(NULL, "there is no command '%s'", words[0]);
    }
}

int main(int count, char **words) {
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then a failed write, which is cleaned up */
    dispatch(count - 1, words + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the output: %s", strerror(errno));
    return EXIT_SUCCESS;
}
