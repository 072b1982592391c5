/* What every program made of commands does: which command, and how it fails. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { COMPLAINT_BYTES = 8192 }; /* two paths and a few words */

void fail(const char *format, ...) {
    char complaint[COMPLAINT_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(complaint, sizeof complaint, format, values);
    va_end(values);
    leave(EXIT_FAILURE, complaint);
}

void fail_usage(const command *which, const char *format, ...) {
    char cause[COMPLAINT_BYTES / 2], complaint[COMPLAINT_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    snprintf(complaint, sizeof complaint, "%s\nSee '%s %s%s--help'.", cause, this_program.name,
             which ? which->name : "", which ? " " : "");
    leave(EXIT_USAGE, complaint);
}

void check(tw_status status) {
    clear_progress();
    if (status != TW_OK)
        fail("%s", tw_last_error());
}

void succeed(void) {
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the output: %s", strerror(errno));
    leave(EXIT_SUCCESS, NULL);
}

static void print_help(void) {
    const char *name = this_program.name;
    printf("Usage: %s COMMAND [ARGUMENTS]\n\n%s\n\nCommands:\n", name, this_program.summary);
    for (const command *const *each = this_program.commands; *each; each++)
        printf("  %-10s %s\n", (*each)->name, (*each)->summary);
    printf("\n'%s COMMAND --help' describes a command, and '%s --version' the release.\n"
           "Exit status: 0 on success, 1 for bad input or a failure, 2 for a mistake in usage.\n",
           name, name);
}

static pthread_t main_thread;

/* The library blocks signals on the writing thread while it overwrites a file. Any other thread
 * must pass them on to that one, or it would end the program in the middle of the copy. */
static void end_on_main_thread(int number) {
    if (pthread_equal(pthread_self(), main_thread))
        signal(number, SIG_DFL);
    pthread_kill(main_thread, number);
}

static void handle_signals(void) {
    static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    const struct sigaction action = {.sa_handler = end_on_main_thread, .sa_flags = SA_RESTART};
    struct sigaction before;
    main_thread = pthread_self();
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (sigaction(endings[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(endings[i], &action, NULL);
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then a failed write, which is cleaned up */
}

void run_program(int count, char **words) {
    handle_signals();
    setvbuf(stdout, NULL, _IOLBF, 0); /* reports stay in order with -o /dev/stdout */
    if (count < 1)
        fail_usage(NULL, "no command given");
    const command *const *which = this_program.commands;
    while (*which && strcmp((*which)->name, words[0]) != 0)
        which++;
    if (*which) {
        arguments args = parse_arguments(*which, count, words);
        if (writes_outputs())
            check_outputs(&args);
        begin_progress(*which);
        (*which)->run(&args);
    } else if (!strcmp(words[0], "--help") || !strcmp(words[0], "-h") ||
               !strcmp(words[0], "help")) {
        print_help();
    } else if (!strcmp(words[0], "--version")) {
        printf("%s %s\n", this_program.name, tw_version());
    } else {
        fail_usage(NULL, "there is no command '%s'", words[0]);
    }
    succeed();
}
