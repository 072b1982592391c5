/* One line on a terminal's standard error, which shows that a long command is at work. */
#include <time.h>
#include <unistd.h>

#include "cli.h"

enum { QUIET_REPORTS = 4 }; /* of a reader, about a megabyte each: a shorter file shows nothing */

static const double QUIET_SECONDS = 1, TICK_SECONDS = 0.2;

static bool watched, shown;
static const char *running;
static double start;
static int64_t reports;
static int percent;

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The library polls this hook in every long call. A reader's own figure says more. */
static int show_seconds(__attribute__((unused)) void *context) {
    const double seconds = seconds_now() - start;
    if (seconds >= QUIET_SECONDS && !reports) {
        fprintf(stderr, "\r%s: %d s", running, (int)seconds);
        shown = true;
    }
    return 0;
}

void begin_progress(const command *which) {
    watched = isatty(STDERR_FILENO);
    running = which->name;
    start = seconds_now();
    if (watched)
        tw_set_interrupt_hook(show_seconds, NULL, TICK_SECONDS);
}

void show_reading(void *path, double share) {
    if (watched && ++reports > QUIET_REPORTS && (!shown || percent != (int)(100 * share))) {
        percent = (int)(100 * share);
        fprintf(stderr, "\rreading %s: %d%%", (const char *)path, percent);
        shown = true;
    }
}

void clear_progress(void) {
    if (shown)
        fputs("\r\033[K", stderr);
    shown = false;
    reports = 0;
}
