/* The foundations: quotas, caches and options that grow. */
#include <sys/stat.h>

#include "base/cache.h"
#include "base/cgroup.h"
#include "base/object.h"
#include "base/status.h"
#include "folder.h"
#include "support.h"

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

TEST(a_cache_forgets_the_least_recently_used) {
    tw_cache cache = {0};
    int keys[TW_CACHE_SLOTS + 1];
    for (int i = 0; i <= TW_CACHE_SLOTS; i++) {
        keys[i] = i;
        void *object = tw_object_create(sizeof(tw_object), count_clearing);
        tw_cache_add(&cache, &keys[i], sizeof(int), object);
        tw_release(object);
        object = tw_cache_find(&cache, &keys[0], sizeof(int));
        assert_non_null(object);
        tw_release(object);
    }
    assert_int_equal(cleared, 1);
    assert_null(tw_cache_find(&cache, &keys[1], sizeof(int)));
    tw_cache_clear(&cache);
    assert_int_equal(cleared, TW_CACHE_SLOTS + 1);
}

TEST(an_older_callers_options_keep_the_newer_defaults) {
    tw_epilogue options = TW_EPILOGUE_INIT, older = {offsetof(tw_epilogue, min), 2, 3, NULL, 7, 7};
    OK(tw_take_options(&options, &older, "epilogue"));
    assert_true(options.beta == 3 && options.min == -INFINITY);
    older.size = 0;
    REFUSED(tw_take_options(&options, &older, "epilogue"), TW_ERROR_VALUE, "epilogue");
}

int test_base(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_quota_counts),
        cmocka_unit_test(a_cache_forgets_the_least_recently_used),
        cmocka_unit_test(an_older_callers_options_keep_the_newer_defaults)};
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
