/* One line on a terminal's standard error, which shows that a long command is at work. */
#include <time.h>
#include <unistd.h>

#include "cli.h"

enum { QUIET_REPORTS = 4 }; /* of a reader, about a megabyte each: a shorter file shows nothing */

static const double QUIET_SECONDS = 1, TICK_SECONDS = 0.2;

static bool watched, shown;
static const char *running;
static struct timespec start;
static int64_t reports;
static int percent;

/* The library polls this hook in every long call. A reader's own figure says more. */
static int show_seconds(__attribute__((unused)) void *context) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const double seconds =
        (double)(now.tv_sec - start.tv_sec) + 1e-9 * (double)(now.tv_nsec - start.tv_nsec);
    if (seconds >= QUIET_SECONDS && !reports) {
        fprintf(stderr, "\r%s: %d s", running, (int)seconds);
        shown = true;
    }
    return 0;
}

void begin_progress(const command *which) {
    watched = isatty(STDERR_FILENO);
    running = which->name;
    clock_gettime(CLOCK_MONOTONIC, &start);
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
