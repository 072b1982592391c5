/* The foundations: quotas, caches, options that grow, and teams. */
#include <fenv.h>
#include <float.h>
#include <omp.h>
#include <sys/stat.h>

#include "base/cache.h"
#include "base/clock.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/object.h"
#include "base/status.h"
#include "folder.h"
#include "support.h"
#include "thread/cgroup.h"
#include "thread/contention.h"
#include "thread/threads.h"

TEST(the_tightest_quota_counts) {
    assert_int_equal(mkdir("outer", 0700) | mkdir("outer/inner", 0700), 0);
    write_text("membership", "0::/outer/inner\n");
    write_text("outer/inner/cpu.max", "max 100000\n");
    assert_int_equal(tw_cgroup_processors("membership", "."), TW_MAX_THREADS);
    write_text("outer/cpu.max", "250000 100000\n");
    assert_int_equal(tw_cgroup_processors("membership", "."), 3);

    assert_int_equal(mkdir("cpu", 0700), 0);
    write_text("membership", "5:memory:/\n4:cpu,cpuacct:/\n");
    write_text("cpu/cpu.cfs_quota_us", "200000\n");
    write_text("cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(tw_cgroup_processors("membership", "."), 2);
}

static int cleared;

static void count_clearing(__attribute__((unused)) void *self) {
    cleared++;
}

static bool holds(tw_cache *cache, int number) {
    void *object = tw_cache_find(cache, &(tw_key){{{&number, sizeof number}}});
    tw_release(object);
    return object;
}

static void add(tw_cache *cache, int number, int64_t bytes) {
    void *object = tw_object_create(sizeof(tw_object), count_clearing);
    tw_cache_add(cache, &(tw_key){{{&number, sizeof number}}}, object, bytes, 1000);
    tw_release(object);
}

TEST(a_team_that_loses_its_cores_is_rested) {
    tw_account_team(2, 0, 1, 0.01);
    assert_false(tw_should_work_alone(1));
    double now = 10, rest = 0;
    for (int retry = 0; retry < 40; retry++) {
        tw_account_team(2, now, now + 0.02, 0.02);
        now += 0.02;
        for (rest = 0; tw_should_work_alone(now + rest);)
            rest += 0.01;
        assert_true(rest > 0 && rest < (retry < 3 ? 0.12 : 1.02));
        now += rest;
    }
    assert_true(rest > 0.98);
    tw_account_team(2, now + 5, now + 5.02, 0.02); /* a later hiccup starts afresh */
    assert_false(tw_should_work_alone(now + 5.2));
    assert_true(tw_is_contended());
    tw_account_team(2, now + 6, now + 6.02, 0); /* a short time without loss clears it */
    assert_false(tw_is_contended());
}

TEST(a_cache_forgets_the_least_recently_used) {
    tw_cache cache = {0};
    for (int i = 0; i <= TW_CACHE_ENTRIES; i++) {
        add(&cache, i, 1);
        assert_true(holds(&cache, 0));
    }
    assert_true(cleared == 1 && !holds(&cache, 1));
    add(&cache, -1, 1001);
    assert_true(cleared == 2 && !holds(&cache, -1));
    add(&cache, -2, 999);
    assert_true(holds(&cache, -2) && holds(&cache, 0) && !holds(&cache, TW_CACHE_ENTRIES));
    tw_cache_clear(&cache);
    assert_int_equal(cleared, TW_CACHE_ENTRIES + 3);
}

TEST(an_older_callers_options_keep_the_newer_defaults) {
    tw_epilogue options = TW_EPILOGUE_INIT,
                older = {offsetof(tw_epilogue, min), 2, 3, NULL, 7, .max = 7};
    OK(tw_take_options(&options, &older, "epilogue"));
    assert_true(options.beta == 3 && options.min == -INFINITY);
    older.size = 0;
    REFUSED(tw_take_options(&options, &older, "epilogue"), TW_ERROR_VALUE, "epilogue");
}

enum { TEAM = 3, FLUSHES = 1, ROUNDS_UP = 2 };

/* A product with a subnormal result, and a sum that must be rounded, show the thread's mode. */
static void observe_mode(void *modes, int thread, __attribute__((unused)) int team) {
    volatile float tiny = FLT_MIN, one = 1;
    ((int *)modes)[thread] = (tiny / 2 == 0) * FLUSHES + (one + tiny > 1) * ROUNDS_UP;
}

TEST(workers_borrow_the_callers_floating_point_mode) {
    int during[TEAM], after[TEAM], expected = FLUSHES | ROUNDS_UP;
    OK(tw_team_run(TEAM, observe_mode, during)); /* new threads would inherit the mode */
    femode_t usual;
    fegetmode(&usual);
    fesetround(FE_UPWARD);
#if defined __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); /* FTZ and DAZ */
#elif defined __aarch64__
    uint64_t fpcr;
    __asm__ volatile("mrs %0, fpcr\n orr %0, %0, #1 << 24\n msr fpcr, %0" : "=r"(fpcr)); /* FZ */
#else
    expected = ROUNDS_UP;
#endif
    const tw_status status = tw_team_run(TEAM, observe_mode, during);
    fesetmode(&usual);
    OK(status);
#pragma omp parallel num_threads(TEAM)
    observe_mode(after, omp_get_thread_num(), TEAM);
    for (int thread = 0; thread < TEAM; thread++) {
        assert_int_equal(during[thread], expected);
        assert_int_equal(after[thread], 0);
    }
}

static int stop_at_third(void *calls) {
    *(int *)tw_thread_scratch(sizeof(int)) = 0; /* as a call from the hook would */
    return ++*(int *)calls == 3;
}

static void poll_until_stopped(__attribute__((unused)) void *context,
                               __attribute__((unused)) int thread,
                               __attribute__((unused)) int team) {
    while (tw_poll() == TW_OK)
        continue;
}

TEST(a_hook_stops_the_whole_team_and_no_later_call) {
    int calls = 0, *scratch = tw_thread_scratch(sizeof(int));
    *scratch = 7;
    tw_set_interrupt_hook(stop_at_third, &calls, 0);
    REFUSED(tw_team_run(TEAM, poll_until_stopped, NULL), TW_ERROR_INTERRUPTED, "interrupted");
    OK(tw_poll());
    assert_true(calls == 4 && *scratch == 7 && scratch == tw_thread_scratch(sizeof(int)));

    tw_set_interrupt_hook(stop_at_third, &calls, 1e6);
    for (int i = 0; i < 10; i++)
        OK(tw_poll());
    tw_set_interrupt_hook(NULL, NULL, 0);
    assert_int_equal(calls, 5);
}

int test_base(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_quota_counts),
        cmocka_unit_test(a_cache_forgets_the_least_recently_used),
        cmocka_unit_test(a_team_that_loses_its_cores_is_rested),
        cmocka_unit_test(an_older_callers_options_keep_the_newer_defaults),
        cmocka_unit_test(workers_borrow_the_callers_floating_point_mode),
        cmocka_unit_test(a_hook_stops_the_whole_team_and_no_later_call)};
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
