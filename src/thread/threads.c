/* The one file that mentions OpenMP. Using it, and no pool of our own, shares PyTorch's threads. */
#include "thread/threads.h"

#include <fenv.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/interrupt.h"
#include "base/sizes.h"
#include "base/status.h"
#include "thread/cgroup.h"

static atomic_int chosen; /* by tw_set_num_threads; 0: the default */

/* GNU OpenMP's pool does not survive a fork, and a child that asks for a team waits for ever. Any
 * library may have started the pool, so the watch begins when this one is loaded. */
static bool forked;

static void note_fork(void) {
    forked = true;
}

/* A child may load the library after the fork. Linux marks a process that has forked and not called
 * exec since, in the ninth field of its status. */
static bool forked_already(void) {
    enum { PF_FORKNOEXEC = 0x40, SPACES_AFTER_NAME = 7 };
    char line[512] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    const char *field = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    for (int i = 0; field && i < SPACES_AFTER_NAME; i++)
        field = strchr(field + 1, ' ');
    if (file)
        fclose(file);
    return field && strtoul(field, NULL, 10) & PF_FORKNOEXEC;
}

__attribute__((constructor)) static void watch_forks(void) {
    forked = forked_already();
    pthread_atfork(NULL, NULL, note_fork);
}

static pthread_once_t settings_once = PTHREAD_ONCE_INIT;
static int from_environment; /* TILEWISE_NUM_THREADS; 0: unset; -1: not a count */
static int most_by_default = TW_MAX_THREADS;

static void read_settings(void) {
    const char *text = getenv("TILEWISE_NUM_THREADS");
    if (text && *text) {
        char *end;
        long count = strtol(text, &end, 10);
        from_environment = !*end && count >= 1 && count <= TW_MAX_THREADS ? (int)count : -1;
    }
    /* OpenMP's default follows the affinity mask but knows nothing of quotas. */
    if (!getenv("OMP_NUM_THREADS"))
        most_by_default = tw_cgroup_processors("/proc/self/cgroup", "/sys/fs/cgroup");
}

tw_status tw_check_thread_settings(void) {
    pthread_once(&settings_once, read_settings);
    if (from_environment < 0)
        return TW_FAIL(TW_ERROR_VALUE, "TILEWISE_NUM_THREADS must be a whole number from 1 to %d",
                       TW_MAX_THREADS);
    return TW_OK;
}

tw_status tw_set_num_threads(int threads) {
    if (threads < 0 || threads > TW_MAX_THREADS)
        return TW_FAIL(TW_ERROR_VALUE, "threads is %d: give 1 to %d, or 0 for the default", threads,
                       TW_MAX_THREADS);
    chosen = threads;
    return TW_OK;
}

int tw_get_num_threads(void) {
    int threads = chosen;
    if (threads)
        return threads;
    pthread_once(&settings_once, read_settings);
    if (from_environment > 0)
        return from_environment;
    return (int)tw_min(omp_get_max_threads(), most_by_default);
}

/* Rounding and flush-to-zero are per-thread state (MXCSR, FPCR). Workers take the caller's, so that
 * no result depends on which thread computes it, and get their own back, as they serve other
 * libraries too. */
static void run_in_parallel(int threads, void (*work)(void *context, int thread, int team),
                            void *context, atomic_bool *stopped) {
    femode_t callers_mode;
    fegetmode(&callers_mode);
#pragma omp parallel num_threads(threads)
    if (omp_get_thread_num() == 0) {
        work(context, 0, omp_get_num_threads());
    } else {
        femode_t own_mode;
        fegetmode(&own_mode);
        fesetmode(&callers_mode);
        *tw_team_stop_flag() = stopped;
        work(context, omp_get_thread_num(), omp_get_num_threads());
        *tw_team_stop_flag() = NULL;
        fesetmode(&own_mode);
    }
}

tw_status tw_team_run(int threads, void (*work)(void *context, int thread, int team),
                      void *context) {
    /* Every worker reads the flag, so it shares no cache line with this thread's stack frames. */
    struct {
        _Alignas(TW_CACHE_LINE) atomic_bool stopped;
    } own = {false};
    atomic_bool **flag = tw_team_stop_flag(), *outer = *flag;
    atomic_bool *stopped = *flag = outer ? outer : &own.stopped;
    if (threads == 1 || forked)
        work(context, 0, 1);
    else
        run_in_parallel(threads, work, context, stopped);
    *flag = outer;
    return atomic_load_explicit(stopped, memory_order_relaxed) ? tw_interrupted() : TW_OK;
}

void tw_team_barrier(int team) {
    /* A team of one may be a thread of the caller's own team, whose barrier is not ours to join. */
    if (team > 1) {
#pragma omp barrier
    }
}

/* LLVM's and Intel's workers spin for 200 ms. GNU's stop within a few, and have no such call. The
 * setting lasts until the next team, which takes its caller's. */
#pragma weak kmp_set_blocktime
void kmp_set_blocktime(int milliseconds); /* NOLINT(readability-redundant-declaration) */

void tw_sleep_when_idle(void) {
    if (kmp_set_blocktime)
        kmp_set_blocktime(0);
}
